"""Unigram, as SentencePiece models have it."""
