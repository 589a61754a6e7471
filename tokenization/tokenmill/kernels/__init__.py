"""Building blocks that the compiled engines share."""
