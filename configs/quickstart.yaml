# Train a small BPE tokenizer on the sample text, and write padded rows with it. It needs no network.
input: {path: data/mills.jsonl}
tokenizer: {kind: bpe, max_size: 512}
layout: {kind: padded, length: 128, append_eos: true}
output: {path: ../out/quickstart}
