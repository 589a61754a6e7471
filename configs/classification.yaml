# Text classification: the verdicts become classes, numbered in the order of their names.
input: {path: data/reviews.csv, label: verdict}
tokenizer: google-bert/bert-base-uncased
layout: {kind: padded, length: 32, overflow: truncate}
output: {path: ../out/classification}
