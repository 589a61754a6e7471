"""Pipelines in SentencePiece's manner, where a marker stands for each space: BPE and Unigram."""
