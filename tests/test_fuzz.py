"""Seeded fuzzing of our own parsers and kernels."""

import base64
import contextlib
import copy
import json
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest

from fuzzing import ROUNDS, mutated
from jobs import parts_of, planned
from reference import BERT, T5, definition
from texts import PROSE, awkward
from tokenmill import CountedTokenizer, DataError, SettingError, TokenmillError, chess_tokenizer, load_tokenizer
from tokenmill.kernels.arrays import offsets_of
from tokenmill.kernels.spans import string_array, with_slack
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.report.row_view import batches_of
from tokenmill_beam.sources.formats import Block, ReadSpec, conll
from tokenmill_beam.sources.formats.json import lines as json_lines

pytestmark = [pytest.mark.fuzz, pytest.mark.kernels]


def test_the_json_scanner_agrees_with_the_standard_library(rng):
    def value(depth):
        plain = [rng.choice(texts), -1.5e-7, 0, 10, True, False, None, float("-inf")]
        nested = [lambda: [value(depth + 1) for _ in range(rng.randrange(3))], lambda: record(depth + 1)]
        return rng.choice(nested)() if depth < 3 and rng.random() < 0.3 else rng.choice(plain)

    def record(depth):
        return {key: value(depth) for key in rng.sample(["text", "te", "texts", "é", ""], rng.randrange(5))}

    texts = awkward(rng.random(), 200, 6)
    lines = [
        json.dumps(record(0) | {"text": rng.choice(texts)}, ensure_ascii=rng.random() < 0.5).encode()
        for _ in range(5000 * ROUNDS)
    ]
    lines = [line for original in lines if (line := mutated(rng, original).replace(b"\n", b"")).strip(b" \t\r")]
    lines = [line for line in lines if b"}\r{" not in line]  # That refuses the whole file.
    content = b"\n".join(lines) + b"\n"
    reading = ReadSpec(InputSettings(path="a"), {"text": pa.large_string()})
    columns, _, bad = json_lines.parse(Block(with_slack(content), len(content), 1, len(lines)), reading)
    for index, (line, found) in enumerate(zip(lines, columns["text"].to_pylist(), strict=True)):
        try:
            expected = json.loads(line.decode("utf-8-sig", "surrogateescape"))["text"].encode().decode()
        except (ValueError, LookupError, TypeError, AttributeError):
            expected = None
        assert (None if index in bad else found) == expected, line


SAMPLES = {
    "a.jsonl": b'{"text": "a\\n\\u00e9", "n": 1}\n' * 3,
    "a.json": b'[{"text": "a", "n": 1},\n{"text": "b", "n": [2]}]',
    "a.csv": b'n,text\n1,"a ""b""\nc"\n2,d\n',
    "a.txt": PROSE[-80:].encode(),
    "a.pgn": b'[Event "a"]\n[n "1"]\n\n1. e4 {x} e5 (1... d5) 2. Nf3 *\n\n',
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_records_or_one_of_our_errors(tmp_path, rng, name):
    outcomes = set()
    for _ in range(150 * ROUNDS):
        (tmp_path / name).write_bytes(mutated(rng, SAMPLES[name]))
        options = {"text_unit": rng.choice(["line", "paragraph", "file"]), "keep": [] if name == "a.txt" else ["n"]}
        with contextlib.suppress(TokenmillError):
            corpus = planned(rng.choice([16, 1000]), path=str(tmp_path / name), on_bad_record="skip", **options)
            for batch in chain.from_iterable(parts_of(corpus)):
                batch.table.validate(full=True)
                rejections = batch.counters.rejections
                assert len(batch) + sum(len(one.reasons) for one in rejections) == batch.counters.documents
                outcomes.add(len(rejections) > 0)
    assert False in outcomes


def test_a_damaged_conll_file_gives_a_tag_for_each_word(rng):
    sample = b"-DOCSTART- O\n\n# sent_id = 1\nThe DT O\nmill NN B-LOC\n\n#\tO\n\xc3\xa9t\xc3\xa9\tO\n\n"
    reading = ReadSpec(InputSettings(path="a"), dict.fromkeys(("words", "tags"), pa.list_(pa.large_string())))
    for _ in range(300 * ROUNDS):
        content = mutated(rng, sample, b"# \t\r\n=\x00\xff\x85")
        columns, numbers, bad = conll.parse(Block(with_slack(content), len(content), 1, 0), reading)
        lines = content.splitlines()
        for index, (words, tags) in enumerate(zip(*(one.to_pylist() for one in columns.values()), strict=True)):
            assert index in bad or (len(words) == len(tags) and words[0].encode() in lines[numbers[index] - 1])


@pytest.mark.parametrize(
    "keys", [{"format": "megatron"}, {"format": "mds"}, {"format": "litdata"}, {"trainer": "olmo-core"}]
)
def test_a_damaged_shard_gives_rows_or_a_message(mill, rng, keys):
    mill.write(["a", "b c", "d"])
    manifest = mill.run(output=keys)
    [shard] = manifest.shards
    outcomes = set()
    for _ in range(200 * ROUNDS):
        path = mill.out / rng.choice(shard.files).path
        whole = path.read_bytes()
        path.write_bytes(mutated(rng, whole, b"\x00\x01\x7f\x80\xff"))
        try:
            outcomes.add(sum(map(len, batches_of(str(mill.out), manifest, shard, rng.randrange(2)))))
        except DataError:
            outcomes.add("refused")
        path.write_bytes(whole)
    assert outcomes >= {3, "refused"}


def test_a_damaged_job_file_gives_a_job_or_a_message(tmp_path, rng):
    sample = (
        b"input: {path: [a], keep: {b: int8}}\ntokenizer: &t\n  kind: words\nlayout: {length: 5}\noutput:\n  path: o\n"
    )
    refused = 0
    for _ in range(200 * ROUNDS):
        (tmp_path / "job.yaml").write_bytes(mutated(rng, sample, b"{}[]:,&*!?|>'\"#%@~- \t\n\x00"))
        try:
            JobFile(tmp_path / "job.yaml")
        except SettingError:
            refused += 1
    assert 0 < refused < 200 * ROUNDS


def invalid_utf8(rng):
    texts = [mutated(rng, text.encode(), b"\x80\xbf\xc0\xe2\xf0\xf7\xff") for text in awkward(rng.random(), 300)]
    texts += [mutated(rng, b"WPe7e8=Q(x+*) BO-O-O(+)", b"()=-Ox\xf0") for _ in range(300)]
    return string_array(with_slack(b"".join(texts)), offsets_of(list(map(len, texts))))


def test_kernels_stay_in_bounds_on_invalid_utf8(tiny, rng):
    tokenizers = [load_tokenizer(name, special_text="parse") for name in (tiny, BERT, T5)]
    for tokenizer in [
        *tokenizers,
        chess_tokenizer(),
        *(CountedTokenizer(kind).fit([PROSE]) for kind in ("words", "chars")),
    ]:
        for _ in range(ROUNDS):
            ids = tokenizer.engine.encode(invalid_utf8(rng))
            assert 0 <= ids.values.min() <= ids.values.max() < tokenizer.size


def small_definition(kind, tiny):
    content = json.loads(definition({"bpe": tiny, "wordpiece": BERT, "unigram": T5}[kind]))
    vocabulary = content["model"]["vocab"]
    content["model"]["vocab"] = vocabulary[:300] if kind == "unigram" else dict(list(vocabulary.items())[:1200])
    content["added_tokens"] = content["added_tokens"][:3]
    return content


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "unigram"])
def test_a_malformed_tokenizer_is_refused_or_gives_ids_in_range(tmp_path, tiny, rng, kind):
    original, refused = small_definition(kind, tiny), 0
    for _ in range(40 * ROUNDS):
        content = node = copy.deepcopy(original)
        while True:
            key = (
                rng.choice(list(node) + ["model"] * 4 * (node is content))
                if isinstance(node, dict)
                else rng.randrange(len(node))
            )
            if not (node[key] and isinstance(node[key], dict | list) and rng.random() < 0.9):
                break
            node = node[key]
        if key == "precompiled_charsmap":
            units = np.frombuffer(base64.b64decode(node[key]), np.uint8).copy()
            units[[rng.randrange(4, 9000) for _ in range(400)]] = 255
            node[key] = base64.b64encode(units).decode()
        else:
            node[key] = rng.choice([None, -1, 2**31, 2**70, 1e308, "", "\ud800", "a b c", [], {}, True, 7])
        (tmp_path / "tokenizer.json").write_text(json.dumps(content))
        try:
            tokenizer = load_tokenizer(tmp_path, special_text="parse")
            assert all(0 <= id_ < tokenizer.size for id_ in tokenizer.encode(PROSE + "</s> [UNK]"))
        except TokenmillError:
            refused += 1
    assert refused


def test_a_panic_of_the_library_is_one_of_our_errors(tmp_path, tiny):
    content = small_definition("unigram", tiny)
    trie = np.array([8, 0xFFFFF000, 0], "<u4").tobytes()  # Its root points far outside it.
    content["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(trie).decode()}
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    with pytest.raises(TokenmillError, match="can't encode the text: index out of bounds"):
        load_tokenizer(tmp_path, engine="reference").encode(PROSE)
