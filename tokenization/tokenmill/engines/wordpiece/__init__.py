"""WordPiece, with BERT's normalizer and pre-tokenizer."""
