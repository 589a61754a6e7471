# Source files for a code model: each begins with its path, and half are cut for fill-in-the-middle.
input: {path: data/sources/*.c, format: text, text_unit: file}
clean: {duplicates: exact}
tokenizer:
  path: openai-community/gpt2
  add_tokens: ["<|file_sep|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
layout:
  kind: packed
  length: 128
  packing: best_fit
  template: "<|file_sep|>{path}\n{text}"
  fim: {rate: 0.5, tokens: ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]}
output: {path: ../out/code, shuffle_seed: 1}
