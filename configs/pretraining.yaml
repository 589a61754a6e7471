# Pretraining rows from two sources: filtered, without copies or exam questions, mixed by tokens, shuffled and packed.
input:
  sources:
    web:
      path: data/crawl.jsonl
      text: content
      weight: 0.4
      clean:
        where: {language: [en, fr], score: {min: 3}}
        steps: steps.py:strip_menus
    books: {path: data/mills.jsonl, weight: 0.6}
  tokens: 1.5k
  max_epochs: 4
clean:
  min_chars: 50
  duplicates: near
  exclude: [{path: data/exam.jsonl, text: question}]
tokenizer: openai-community/gpt2
layout: {kind: packed, length: 256, packing: best_fit}
output:
  path: ../out/pretraining
  splits: {validation: 0.1}
