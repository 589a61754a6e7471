# Training a reranker: windows with the label 1 for relevant documents, and 0 for the others.
input: {path: data/judged.jsonl, positives: relevant, negatives: others, keep: [id]}
tokenizer: cross-encoder/ms-marco-MiniLM-L6-v2
layout: {kind: windows, length: 128}
output: {path: ../out/judged}
