"""Learning subwords: BPE, new or on top of a pretrained one, and Unigram. Each begins as a blank tokenizer."""
