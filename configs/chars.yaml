# A character vocabulary, with long documents continued in further rows, as Arrow for load_from_disk.
input: {path: data/mills.jsonl}
tokenizer: {kind: chars}
layout: {kind: padded, length: 64, overflow: split}
output: {path: ../out/chars, format: arrow}
