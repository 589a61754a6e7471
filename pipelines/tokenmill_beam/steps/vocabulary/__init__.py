"""Counting tokens, and storing the tokenizer that is learned from them."""
