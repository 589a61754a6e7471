"""Corpora of unusual shapes: awkward_corpora.py SHAPE PATH CORPUS [SIZE]."""

import json
import sys
from pathlib import Path

import pyarrow as pa

from peers import texts_of


def one_stream(path, files):
    with pa.output_stream(path, compression="zstd") as stream:
        for file in files:
            stream.write(file.read_bytes())


def one_document(path, files, size):
    text = "\n".join(text for file in files for text in texts_of(file)).encode()
    path.mkdir()
    (path / "a.jsonl").write_text(json.dumps({"text": (text * 3)[:size].decode(errors="ignore")}, ensure_ascii=False))


def one_character(path, files, size):
    path.mkdir()
    (path / "a.txt").write_text("a" * size)


def tiny_files(path, files, size):
    path.mkdir()
    for number in range(size):
        (path / f"{number:06}.jsonl").write_text(f'{{"text": "This is file number {number}."}}\n')


if __name__ == "__main__":
    shape, target, corpus, *sizes = sys.argv[1:]
    globals()[shape](Path(target), sorted(Path(corpus).iterdir()), *map(int, sizes))
