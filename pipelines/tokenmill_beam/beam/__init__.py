"""The Beam transforms, which wrap steps. No other folder of this package imports Beam."""
