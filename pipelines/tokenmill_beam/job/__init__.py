"""The job: its schema, and reading it from a job file."""
