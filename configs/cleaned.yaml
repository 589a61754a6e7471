# Clean once, and write what is left as text. encoded.yaml makes ids of it, for any tokenizer.
input: {path: data/crawl.jsonl, text: content}
clean:
  - repeated_lines: 10
  - redact: [email, ip]
    min_chars: 50
    duplicates: near
layout: records
output: {path: ../out/cleaned, splits: {validation: 0.1}}
