"""Cleaning and mixing records that your own pipeline has made: own_corpus.py CORPUS TOKENIZER OUT."""

import json
import sys

import apache_beam as beam

from tokenmill import load_tokenizer
from tokenmill_beam import Clean, Encode, FromRecords, LayOut, Mix, WriteShards

if __name__ == "__main__":
    corpus, name, out = sys.argv[1:]
    tokenizer = load_tokenizer(name)
    layout = LayOut(tokenizer, kind="packed", length=64)
    with beam.Pipeline("apache_beam.runners.portability.fn_api_runner.FnApiRunner", argv=[]) as pipeline:
        texts = pipeline | beam.io.ReadFromText(corpus) | beam.Map(lambda line: json.loads(line)["text"])
        sums = pipeline | beam.Create(range(5000)) | beam.Map(lambda number: f"{number} + 1 = {number + 1}")
        sources = {
            "texts": texts | "Texts" >> FromRecords() | Clean(min_chars=40, duplicates="near"),
            "sums": sums | "Sums" >> FromRecords(),
        }
        sources | Mix(layout, {"texts": 3, "sums": 1}) | Encode(tokenizer) | layout | WriteShards(out, layout)
