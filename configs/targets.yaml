# An encoder and a decoder: the target's ids are the labels.
input:
  path: data/instructions.jsonl
  text: {format: "question: {input}"}
  target: output
tokenizer: google-t5/t5-small
layout: {kind: padded, length: 32, target_length: 48}
output: {path: ../out/targets}
