"""Composing records that are more than one text: conversations, completions, labels and tags."""
