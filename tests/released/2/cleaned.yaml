input: texts
clean: {min_chars: 10, duplicates: near, exclude: exam.jsonl}
tokenizer: {kind: bpe, max_size: 280, special_tokens: [<|endoftext|>, <|open|>, <|stop|>]}
layout: {kind: packed, length: 128}
output: {path: cleaned, shuffle_seed: 1, splits: {test: 0.3}}
