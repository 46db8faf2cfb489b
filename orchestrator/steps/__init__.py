"""Export, runner and run: from inputs to a job, and from its record to what it made."""
