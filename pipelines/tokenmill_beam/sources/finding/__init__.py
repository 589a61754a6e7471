"""From `input.path` to the files to read. Every file there is read, is known to be no data, or is named."""
