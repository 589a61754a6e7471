input: {path: answers, prompt: prompt, completion: completion}
tokenizer: bpe
output: {path: completions, format: arrow, splits: {test: 0.4}}
