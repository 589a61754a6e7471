"""The Beam transforms: the public ones, and the one that runs a stage. No other folder here imports Beam."""
