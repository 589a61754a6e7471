"""What people see of a job: its estimate, its rows, its faults, and the files that describe a finished output."""
