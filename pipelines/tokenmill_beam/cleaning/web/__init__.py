"""The steps for web text. What they compute is in `tokenmill_beam.web`."""
