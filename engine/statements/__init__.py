"""Reading the statements of a job file, running them, and showing their results."""
