# Megatron's .bin and .idx files. The summary and the card give the arguments that name them.
input: {path: data/mills.jsonl}
tokenizer: openai-community/gpt2
output: {path: ../out/megatron, format: megatron}
