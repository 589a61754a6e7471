"""The parts of reading a job file: its keys, its paths, and what to say of a mistake."""
