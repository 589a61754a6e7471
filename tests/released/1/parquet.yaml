input: {path: corpus, keep: [id]}
tokenizer: {kind: words, max_size: 100}
layout: {kind: padded, length: 24, overflow: split}
output: {path: parquet, shard_size: 2kB}
