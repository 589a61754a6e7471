"""The stages of a job, as values: what their tasks are, and what is done with each part. Nothing here knows of Beam."""
