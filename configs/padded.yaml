# Fine-tuning rows: GPT-2's tokenizer, rows of 64 ids with a mask and labels, and each record's id beside them.
input:
  path: data/mills.jsonl
  keep: [id]
tokenizer: openai-community/gpt2
layout: {kind: padded, length: 64, overflow: truncate, append_eos: true, labels: true}
output: {path: ../out/padded}
