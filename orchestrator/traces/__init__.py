"""Finished runs, read again from their traces."""
