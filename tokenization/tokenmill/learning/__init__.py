"""Tokenizers that are learned from a corpus: counted vocabularies, and trained BPE."""
