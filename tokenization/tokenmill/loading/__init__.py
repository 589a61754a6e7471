"""From a name, a folder or a file to a tokenizer."""
