input: {path: corpus}
tokenizer: {kind: words, max_size: 100}
layout: {}
output: {path: vocabulary, shard_size: 2kB}
