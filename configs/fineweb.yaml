# FineWeb's recipe, from a crawl to packed shards. It needs the extra `web`.
input: {path: data/web.warc, id: url, on_bad_record: skip}
clean:
  - block_urls: data/domains.txt
  - extract: trafilatura
  - language: en
  - rules: fineweb
  - duplicates: near
  - redact: [email, ip]
tokenizer: {kind: bpe, max_size: 500} # So that nothing is downloaded. FineWeb counts with openai-community/gpt2.
layout: {kind: packed, length: 128}
output: ../out/fineweb
