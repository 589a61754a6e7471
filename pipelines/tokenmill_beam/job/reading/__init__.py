"""The parts of reading a job file: its YAML, its paths, and what to say of a mistake."""
