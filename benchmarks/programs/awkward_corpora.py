"""Corpora of unusual shapes: awkward_corpora.py SHAPE PATH CORPUS [SIZE]."""

import csv
import json
import random
import sys
from pathlib import Path

import pyarrow as pa

from peers import texts_of


def one_stream(path, files):
    with pa.output_stream(path, compression="zstd") as stream:
        for file in files:
            stream.write(file.read_bytes())


def as_jsonl(path, files, in_lines):
    path.mkdir()
    with open(path / "a.jsonl", "w") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records_of(files, in_lines))


def as_json(path, files, in_lines):
    path.mkdir()
    (path / "a.json").write_text(json.dumps(records_of(files, in_lines), indent=1, ensure_ascii=False))


def as_csv(path, files, in_lines):
    path.mkdir()
    with open(path / "a.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text"])
        writer.writeheader()
        writer.writerows(records_of(files, in_lines))


def records_of(files, in_lines):
    """A record for each document, or for each of its lines."""
    texts = (text for file in files for text in texts_of(file))
    if in_lines:
        texts = (line for text in texts for line in text.split("\n") if line.strip())
    return [{"id": str(number), "text": text} for number, text in enumerate(texts)]


def one_document(path, files, size):
    text = "\n".join(text for file in files for text in texts_of(file)).encode()
    path.mkdir()
    (path / "a.jsonl").write_text(json.dumps({"text": (text * 3)[:size].decode(errors="ignore")}, ensure_ascii=False))


def one_character(path, files, size):
    path.mkdir()
    (path / "a.txt").write_text("a" * size)


def in_tenths(path, files):
    path.mkdir()
    for file in files:
        tenths = (text[len(text) * n // 10 : len(text) * (n + 1) // 10] for text in texts_of(file) for n in range(10))
        records = ({"id": f"{file.stem}-{number}", "text": text} for number, text in enumerate(tenths))
        (path / file.name).write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def one_page(path, files, size, own_words=0):
    page = " ".join(max(texts_of(files[0]), key=len).split()[:60])
    rng = random.Random(0)
    path.mkdir()
    endings = (" ".join(f"{rng.getrandbits(32):x}" for _ in range(own_words)) for _ in range(size))
    write_texts(path / "a.jsonl", (f"{page} {ending}" for ending in endings))


def one_template(path, files, size):
    """Any two are alike, but not enough to be copies."""
    one_page(path, files, size, own_words=20)


def first_bytes(path, files, size):
    """In short records, so that tiny shards are not empty."""
    text = "".join(text for file in files[:4] for text in texts_of(file)).encode()[:size].decode(errors="ignore")
    path.mkdir()
    write_texts(path / "a.jsonl", (text[start : start + 150] for start in range(0, len(text), 150)))


def bad_records(path, files, size):
    path.mkdir()
    (path / "a.jsonl").write_text('{"text": "good"}\n' + '{"text": null, "why": "a bad record"}\n' * size)


def distinct_words(path, files, size):
    path.mkdir()
    lines = (" ".join(f"w{number:x}" for number in range(start, start + 100)) for start in range(0, size, 100))
    write_texts(path / "a.jsonl", lines)


def write_texts(path, texts):
    with open(path, "w") as file:
        file.writelines(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)


def tiny_files(path, files, size):
    path.mkdir()
    for number in range(size):
        (path / f"{number:06}.jsonl").write_text(f'{{"text": "This is file number {number}."}}\n')


if __name__ == "__main__":
    shape, target, corpus, *sizes = sys.argv[1:]
    globals()[shape](Path(target), sorted(Path(corpus).iterdir()), *map(int, sizes))
