# Pretraining rows: the corpus shuffled, packed without cutting a document that fits, with a part held out.
input: {path: data/mills.jsonl}
tokenizer: openai-community/gpt2
layout: {kind: packed, length: 256, packing: best_fit}
output:
  path: ../out/pretraining
  shuffle_seed: 1
  splits: {validation: 0.2}
