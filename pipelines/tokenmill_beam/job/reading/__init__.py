"""The parts of reading a job file: its paths, and what to say of a mistake."""
