import gzip
import signal

import pytest

from jobs import clean_run, hashes, jsonl, start_and_wait
from reference import BERT
from texts import documents
from tokenmill import DataError

TEXTS = documents(400)
GOLDEN, MASK = 0x9E3779B97F4A7C15, (1 << 64) - 1


def mix(value):
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK
    return value ^ value >> 31


def documented_order(seed, count):
    return sorted(range(count), key=lambda n: mix(mix(seed) + (n + 1) * GOLDEN & MASK))


def documented_fraction(text):
    data = text.encode()
    state = (len(data) + 1) * GOLDEN & MASK
    for start in range(0, len(data) + 1, 8):
        state = mix(state ^ int.from_bytes(data[start : start + 8], "little"))
    return state / 2**64


def test_the_generator_is_splitmix64():
    assert mix(GOLDEN) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize(
    ("name", "shard_size", "workers"), [("a.jsonl", 5000, 3), ("a.jsonl.gz", 9000, 2), ("a.jsonl", 10**6, 1)]
)
def test_the_order_depends_on_the_seed_and_the_records_alone(mill, name, shard_size, workers):
    content = jsonl([*({"text": text, "n": n} for n, text in enumerate(TEXTS)), {}])
    mill.write(gzip.compress(content) if name.endswith("gz") else content, name)
    output = {"shuffle_seed": workers, "shard_size": shard_size}
    manifest = mill.run(input={"keep": "n", "on_bad_record": "skip"}, output=output, runner={"workers": workers})
    expected = mill.expected(TEXTS)
    assert mill.rows() == [{"input_ids": expected[n], "n": n} for n in documented_order(workers, len(TEXTS))]
    assert (manifest.documents, [entry["line"] for entry in mill.rejected()]) == (401, [401])
    assert not (mill.out / ".tokenmill").exists()


def test_more_buckets_than_records_and_errors_after_a_shuffle(mill):
    mill.write(["a", "zq" * 90, "b"])
    with pytest.raises(DataError, match=r"a\.jsonl, line 2: it takes"):
        mill.run(layout={"length": 9}, output={"shuffle_seed": 0, "shard_size": 16})
    assert mill.run(output={"shuffle_seed": 0, "shard_size": 16}, overwrite=True).rows == 3


def test_a_pair_s_windows_stay_together_and_a_query_stays_in_one_split(mill):
    mill.write([{"query": f"q {n % 20}", "document": [text, "b"], "n": n} for n, text in enumerate(TEXTS[:100])])
    output = {"shuffle_seed": 5, "shard_size": 4000, "splits": {"test": 0.3}}
    mill.run(tokenizer=BERT, input={"keep": "n"}, layout={"kind": "windows", "length": 32}, output=output)
    for split in ("train", "test"):
        rows = mill.rows(split)
        pairs = [(row["n"], row["document_index"], row["window_count"]) for row in rows if row["window"] == 0]
        assert [(row["n"], row["window"]) for row in rows] == [(n, w) for n, _, count in pairs for w in range(count)]
        mine = [n for n in documented_order(5, 100) if (documented_fraction(f"q {n % 20}") < 0.3) == (split == "test")]
        assert [pair[:2] for pair in pairs] == [(n, index) for n in mine for index in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", [".tokenmill/*/parts/spooled-*", "train/*"])
def test_a_killed_shuffle_resumes_and_leaves_nothing_behind(mill, pattern):
    mill.write(TEXTS * 2)
    job = {"output": {"shuffle_seed": 1, "shard_size": 4000}, "layout": {"kind": "packed", "length": 64}}
    expected = clean_run(mill, **job)
    process = start_and_wait(mill, mill.job(**job), pattern)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    min(mill.out.glob(".tokenmill/*/parts/spooled-*")).write_bytes(b"damaged")
    mill.run(**job)
    assert hashes(mill.out) == expected


def test_splits_follow_the_text_alone(mill):
    import datasets

    mill.write(TEXTS)
    mill.write(TEXTS[:50], "duplicates.jsonl")
    mill.run(input={"keep": "text"}, output={"splits": {"validation": 0.1, "test": 0.2}, "shard_size": 9000})
    loaded = datasets.load_dataset(str(mill.out), cache_dir=str(mill.folder / "cache"))
    for split, low, high in (("test", 0, 0.2), ("validation", 0.2, 0.3), ("train", 0.3, 1)):
        assert list(loaded[split]["text"]) == [
            text for text in TEXTS + TEXTS[:50] if low <= documented_fraction(text) < high
        ]
        assert len(loaded[split]) / 450 == pytest.approx(high - low, abs=0.06)


def test_a_vocabulary_is_counted_on_train_alone(mill):
    words = [f"w{n}" for n in range(50)]
    mill.write(words)
    mill.run(tokenizer={"kind": "words"}, output={"splits": {"validation": 0.3}})
    assert sorted(mill.ids()) == [[id_] for id_ in range(4, 4 + len(mill.ids()))]
    assert mill.ids("validation") == [[1]] * (50 - len(mill.ids()))


def test_an_empty_split_is_an_error(mill):
    mill.write(["a", "b"])
    with pytest.raises(DataError, match="'validation' came out empty"):
        mill.run(output={"splits": {"validation": 1e-6}})
