"""Train a tokenizer with Llama 3's pattern, whose own files are gated: llama_style.py FOLDER CORPUS..."""

import sys
from pathlib import Path

from exactness import sample, train

if __name__ == "__main__":
    train("Llama 3", [text for corpus in sys.argv[2:] for text in sample(corpus)], Path(sys.argv[1]), size=64000)
