# Sentence pairs with a score: both texts in the pair template, with token_type_ids.
input: {path: data/similar.jsonl, text: first, text_pair: second, label: score}
tokenizer: google-bert/bert-base-uncased
layout: {length: 128, overflow: truncate}
output: {path: ../out/pairs}
