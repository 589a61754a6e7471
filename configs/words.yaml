# Count a vocabulary of lower-case words that occur at least twice, and encode with it.
input: {path: data/mills.jsonl}
tokenizer: {kind: words, normalize: [casefold, strip_accents], min_freq: 2}
output: {path: ../out/words}
