"""Parse the statements of a job file, run them, and show their results."""
