"""Runs that are over, read again from their traces."""
