# A vocabulary of the 200 commonest matches of a pattern.
input: {path: data/mills.jsonl}
tokenizer: {kind: regex, pattern: '\p{L}{1,4}|\S', max_size: 200}
output: {path: ../out/regex}
