# Encode what cleaned.yaml wrote, with its splits.
input: ../out/cleaned
tokenizer: openai-community/gpt2
layout: {kind: packed, length: 128}
output: {path: ../out/encoded, shuffle_seed: 1}
