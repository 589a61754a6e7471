"""FineWeb's recipe in datatrove: web_peers.py NAME CORPUS TOKENIZER_JSON OUT."""

import sys
from pathlib import Path

import pycld2
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.pipeline.writers import JsonlWriter

from peers import CORES, minhash_stages, run_stages

SECONDS_FOR_A_PAGE = 600


class Resiliparse(Trafilatura):
    def extract(self, text):
        from resiliparse.extract.html2text import extract_plain_text

        return extract_plain_text(text, main_content=True)


def is_english(document):
    """By CLD2, as in our job. FineWeb's own model would have to be downloaded."""
    try:
        _, code, percent, _ = pycld2.detect(document.text, isPlainText=True)[2][0]
    except pycld2.error:
        return False
    return code == "en" and percent >= 65


def fineweb_filters(removed=lambda number: None):
    return [
        filters.GopherRepetitionFilter(exclusion_writer=removed(0)),
        filters.GopherQualityFilter(exclusion_writer=removed(1)),
        filters.C4QualityFilter(removed(2), filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(removed(3)),
    ]


def rules(files, tokenizer, out, removed=lambda number: None):
    pipeline = [
        JsonlReader(str(files[0].parent)),
        *fineweb_filters(removed),
        JsonlWriter(str(out / "kept"), compression=None),
    ]
    LocalPipelineExecutor(pipeline, tasks=len(files), workers=CORES, logging_dir=str(out / "logs")).run()


def reasons(files, tokenizer, out):
    rules(files, tokenizer, out, lambda number: JsonlWriter(str(out / f"removed-{number}"), compression=None))


def with_trafilatura(files, tokenizer, out, extractor=Trafilatura):
    filtered = str(out / "filtered")
    filtering = [
        WarcReader(str(files[0].parent)),
        extractor(timeout=SECONDS_FOR_A_PAGE, deduplicate=False),
        filters.LambdaFilter(is_english),
        *fineweb_filters(),
        JsonlWriter(filtered, compression=None),
    ]
    encoding = DocumentTokenizer(str(out / "ids"), tokenizer, eos_token="<|endoftext|>", shuffle_documents=False)
    run_stages([(filtering, len(files)), *minhash_stages(JsonlReader(filtered), len(files), encoding, out)], out)


def with_resiliparse(files, tokenizer, out):
    with_trafilatura(files, tokenizer, out, Resiliparse)


if __name__ == "__main__":
    name, corpus, tokenizer_file, folder = sys.argv[1:]
    Path(folder).mkdir()
    globals()[name](sorted(Path(corpus).iterdir()), tokenizer_file, Path(folder))
