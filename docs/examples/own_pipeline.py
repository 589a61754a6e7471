"""Tokenmill's transforms with a filter of your own in the middle: own_pipeline.py CORPUS TOKENIZER OUT."""

import sys

import apache_beam as beam

from tokenmill import load_tokenizer
from tokenmill_beam import Batch, Encode, LayOut, ReadDocuments, WriteShards


def about_wheels(batch: Batch) -> Batch:
    return batch.filter("wheel" in text for text in batch.texts.to_pylist())


if __name__ == "__main__":
    corpus, name, out = sys.argv[1:]
    tokenizer = load_tokenizer(name)
    layout = LayOut(tokenizer, kind="padded", length=64, overflow="truncate")
    with beam.Pipeline("apache_beam.runners.portability.fn_api_runner.FnApiRunner", argv=[]) as pipeline:
        (
            pipeline
            | ReadDocuments(corpus, keep=["id"])
            | beam.Map(about_wheels)
            | Encode(tokenizer)
            | layout
            | WriteShards(out, layout)
        )
