"""Running a chat template, and finding out by probes what it does with a conversation."""
