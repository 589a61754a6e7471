# Reranker rows: each query with every window of each of its documents, and that document's label.
input:
  path: data/questions.jsonl
  document: documents
  keep: [id, labels]
tokenizer: cross-encoder/ms-marco-MiniLM-L6-v2
layout: {kind: windows, length: 48, overlap: 8}
output: {path: ../out/windows}
