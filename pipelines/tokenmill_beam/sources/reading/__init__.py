"""From a task to its records: its blocks, its parts, and parsing."""
