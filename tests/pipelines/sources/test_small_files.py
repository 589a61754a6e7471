"""Many small files are read as one block, and must give what each gives alone."""

import random

import pytest

from jobs import call, edit_unseen, jsonl
from tokenmill import DataError
from tokenmill_beam.sources.reading import small_files

TEXT_BITS = [b"word", b" ", b"\n", b"\n\n", b"\r\n", b"\r", "é".encode(), b"\t"]


def random_file(rng, extension):
    if extension == "txt":
        content = b"".join(rng.choices(TEXT_BITS, k=rng.randrange(1, 12)))
    else:
        lines = [jsonl([f"text {rng.randrange(99)}"]), b"\n", b'{"text": "crlf"}\r\n']
        content = b"".join(rng.choices(lines, k=rng.randrange(1, 4))).removesuffix(rng.choice([b"", b"\n"]))
    return rng.choices([b"", b"\xef\xbb\xbf", b"a\xff\n"], [60, 2, 1])[0] + content


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extension", "unit"), [("jsonl", "line"), ("txt", "line"), ("txt", "paragraph"), ("txt", "file")]
)
def test_rows_and_the_places_of_records_are_those_of_the_usual_reader(mill, monkeypatch, extension, unit):
    rng = random.Random(unit)
    for number in range(300):
        mill.write(random_file(rng, extension), f"part={number // 100}/{number}.{extension}")
    keys = {"text_unit": unit, "keep": ["part"], "on_bad_record": "skip"}
    results = []
    for fewest in (16, 1000):
        monkeypatch.setattr(small_files, "_FEWEST_FILES", fewest)
        monkeypatch.setattr(small_files, "_FILES_IN_A_BLOCK", 20)
        mill.out = mill.folder / str(fewest)
        mill.run(
            input=keys,
            clean={"duplicates": "exact"},
            output={"path": str(fewest)},
        )
        results.append((mill.rows(), mill.rejected(), mill.removed()))
    assert results[0] == results[1]
    assert all(results[0])


def test_faults_name_their_file_and_an_edit_is_noticed(mill):
    paths = [mill.write([f"text {number}"], f"{number:02}.jsonl") for number in range(40)]
    mill.run()
    paths[7].touch()
    assert "already complete" in call("run", mill.job())
    edit_unseen(paths[7], b"text 7", b"text 8")
    assert "07.jsonl changed" in call("run", mill.job(), status=2)
    for content, message in (
        (b'{"text": "cut', "truncated"),
        (b"\x1f\x8b....", "gzip"),
        (b"{}\n", "line 1: it has no"),
    ):
        paths[30].write_bytes(content)
        with pytest.raises(DataError, match=rf"30\.jsonl.*{message}"):
            mill.run(overwrite=True)
