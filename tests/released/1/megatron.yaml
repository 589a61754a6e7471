input: {path: corpus}
tokenizer: {kind: bpe, max_size: 280}
layout: {}
output: {path: megatron, shard_size: 2kB, format: megatron}
