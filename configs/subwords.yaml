# Train a BPE with Llama 3's pattern, to which a small source matters as much as a large one, and encode with it.
input:
  sources:
    mills: {path: data/mills.jsonl, weight: 1}
    reviews: {path: data/reviews.csv, weight: 1}
tokenizer: {kind: bpe, pattern: llama3, normalize: [nfc], weighted: true, max_size: 600}
output: {path: ../out/subwords}
