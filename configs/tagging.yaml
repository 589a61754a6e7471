# Tagged words: each word's tag is the label of its first token.
input: {path: data/places.jsonl, words: words, tags: tags}
tokenizer: google-bert/bert-base-cased
layout: {length: 128}
output: {path: ../out/tagging}
