"""The list of a job's stages, and running them."""
