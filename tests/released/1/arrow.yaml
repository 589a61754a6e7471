input: {path: corpus}
tokenizer: {kind: chars}
layout: {kind: packed, length: 128}
output: {path: arrow, shard_size: 2kB, format: arrow, shuffle_seed: 1, splits: {test: 0.3}}
