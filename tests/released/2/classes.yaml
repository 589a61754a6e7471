input: {path: labels, label: label}
tokenizer: {kind: chars}
output: classes
