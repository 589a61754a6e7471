"""What a run does to its output folder: look at it, decide, and apply the decision."""
