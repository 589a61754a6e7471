"""What is checked and decided about a job before any stage runs."""
