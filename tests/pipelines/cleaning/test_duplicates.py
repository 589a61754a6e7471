import gzip
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from conversations import say, source_of, with_template
from jobs import call, clean_run, hashes, jsonl, parquet
from likeness import edited, jaccard, made_up, real_texts
from reference import BERT
from texts import documents
from tokenmill_beam.cleaning.duplicates import matching
from tokenmill_beam.stages import exchange

pytestmark = pytest.mark.slow
NEAR = {"duplicates": "near"}


def removed_lines(mill):
    return {row["line"]: row["matched_line"] for row in mill.removed()}


@pytest.mark.sample
def test_the_first_copy_stays_and_each_other_names_it(mill):
    rng = random.Random(0)
    texts = rng.choices([*documents(150), "", " ", "a", "A"], k=600)
    mill.write(texts[:300])
    mill.write(gzip.compress(jsonl(texts[300:450])), "b.jsonl.gz")
    mill.write(parquet({"text": texts[450:]}), "c.parquet")
    places = [
        (name, line + 1)
        for name, count in (("a.jsonl", 300), ("b.jsonl.gz", 150), ("c.parquet", 150))
        for line in range(count)
    ]
    paths = [f"corpus/{name}" for name in ("a.jsonl", "b.jsonl.gz", "c.parquet")]
    manifest = mill.run(input={"path": paths}, clean={"duplicates": "exact"}, output={"shard_size": 9000})
    assert mill.texts() == list(dict.fromkeys(texts))
    expected = [
        (*place, "duplicate", *places[texts.index(text)], 1.0)
        for place, text in zip(places, texts, strict=True)
        if place != places[texts.index(text)]
    ]
    names = ("file", "line", "reason", "matched_file", "matched_line", "similarity")
    assert [tuple(map(row.get, names)) for row in mill.removed()] == expected
    assert (manifest.documents, manifest.removed, manifest.removed_by) == (
        600,
        len(expected),
        {"duplicate": len(expected)},
    )


@pytest.mark.kernels
def test_planted_copies_go_or_stay_as_their_exact_similarity_says(mill):
    texts = real_texts(1500)
    copies = [edited(text, (1, 2, 12, 14)[index % 4], index) for index, text in enumerate(texts)]
    mill.write([*texts, *copies])
    mill.run(clean=NEAR)
    removed = removed_lines(mill)
    fates = [
        (jaccard(text, copy), removed.get(1501 + index) == 1 + index)
        for index, (text, copy) in enumerate(zip(texts, copies, strict=True))
    ]
    alike = [went for similarity, went in fates if similarity >= 0.9]
    unlike = [went for similarity, went in fates if similarity <= 0.6]
    assert min(len(alike), len(unlike)) > 400
    assert sum(alike) >= 0.99 * len(alike)
    assert sum(unlike) <= 0.001 * len(unlike)
    assert len(removed) == sum(went for _, went in fates)


@pytest.mark.parametrize(("similarity", "gone"), [(0.5, 3), (0.8, 2), (0.97, 1), (1, 1)])
@pytest.mark.sample
def test_the_threshold(mill, similarity, gone):
    text = " ".join(made_up(random.Random(0), 400))
    mill.write([text, text.upper(), edited(text, 5, 1), edited(text, 19, 2), edited(text, 80, 3)])
    assert mill.run(clean=NEAR | {"similarity": similarity}).removed == gone


@pytest.mark.parametrize("step", [1, 3, 8])
def test_a_chain_of_similar_pages_does_not_collapse(mill, step):
    found = made_up(random.Random(step), 200 + 200 * step)
    pages = [" ".join(found[start : start + 200]) for start in range(0, 200 * step, step)]
    mill.write(pages)
    mill.run(clean=NEAR)
    removed = removed_lines(mill)
    assert removed.keys().isdisjoint(removed.values())
    assert all(kept < line and jaccard(pages[line - 1], pages[kept - 1]) > 0.65 for line, kept in removed.items())
    kept = mill.texts()
    assert len(kept) > 200 * step / 45
    assert max(map(jaccard, kept, kept[1:])) < 0.92


def test_a_crowd_at_the_edge_of_the_threshold_leaves_few(mill):
    """Some of the crowd go for the first text and some don't, and those still go for each other."""
    first = " ".join(made_up(random.Random(0), 400))
    for edits in (7, 8, 9, 10):
        second = edited(first, edits, 0)
        mill.write([first, *(edited(second, 1, seed) for seed in range(1, 1500))])
        assert mill.run(clean=NEAR, overwrite=True).rows <= 4


def test_short_texts_are_compared_exactly(mill):
    texts = [
        "",
        "!",
        "?",
        "yes",
        "no",
        "Yes",
        "one two three four",
        "one two three four.",
        "水火木金",
        "😀 " * 9,
        "🙂 " * 9,
    ]
    mill.write([*texts, *texts, "one two three four five", "One, two, three, four, five!"])
    manifest = mill.run(clean=NEAR)
    assert mill.texts() == [*texts, "one two three four five"]
    assert manifest.removed_by == {"duplicate": len(texts), "near_duplicate": 1}


def test_chinese_without_spaces(mill):
    rng = random.Random(0)
    texts = ["".join(chr(rng.randrange(0x4E00, 0x5000)) for _ in range(400)) for _ in range(40)]
    mill.write(
        [
            *texts,
            *(f"{text[:200]}水{text[200:]}" for text in texts[:20]),
            *(text[:150] + text[:149:-1] for text in texts[20:]),
        ]
    )
    mill.run(clean=NEAR)
    assert removed_lines(mill) == {41 + index: 1 + index for index in range(20)}


@pytest.mark.parametrize("own_words", [0, 20])
def test_copies_of_a_page_or_a_template_are_each_compared_a_few_times(mill, monkeypatch, own_words):
    rng = random.Random(0)
    template = made_up(rng, 50)
    texts = [" ".join(template + made_up(rng, own_words)) for _ in range(4000)]
    mill.write([*texts, texts[2000] + " and"])
    made = Counter()
    pairs_in = matching._pairs_in

    def counting(keys):
        later, earlier = pairs_in(keys)
        made["pairs"] += len(later)
        return later, earlier

    monkeypatch.setattr(matching, "_pairs_in", counting)
    assert mill.run(clean=NEAR).rows == (4000 if own_words else 1)
    assert 0 < made["pairs"] < 4000 * 36


def test_no_size_of_the_work_and_no_number_of_workers_changes_what_goes(mill, monkeypatch):
    rng = random.Random(0)
    mill.write([edited(rng.choice(real_texts(30)), rng.randrange(6), rng.randrange(3)) for _ in range(400)])
    expected = clean_run(mill, clean=NEAR)
    monkeypatch.setattr(matching, "_RECORDS_IN_A_GROUP", 37)
    monkeypatch.setattr(matching, "_KEYS_IN_A_PARTITION", 500)
    monkeypatch.setattr(exchange, "_MOST_SLICES", 3)
    mill.run(clean=NEAR, runner={"workers": 3})
    assert hashes(mill.out) == expected
    rows, removed = mill.rows(), mill.removed()
    mill.run(clean=NEAR, output={"shard_size": 20_000}, overwrite=True)
    assert (mill.rows(), mill.removed()) == (rows, removed)


@pytest.mark.sample
def test_other_splits_stay_whole_and_train_loses_what_they_hold(mill):
    texts = real_texts(4)
    mill.write([texts[0], texts[0], "a", texts[1]], "test.jsonl")
    mill.write([texts[2], edited(texts[1], 1, 0), texts[0], "b", texts[3]], "train.jsonl")
    mill.run(clean=NEAR | {"min_chars": 5}, output={"shuffle_seed": 1})
    assert mill.texts("test") == [texts[0], texts[0], "a", texts[1]]
    assert sorted(mill.texts()) == sorted(texts[2:])
    found = [(row["line"], row["matched_file"], row["matched_line"]) for row in mill.removed()]
    assert found == [(2, "test.jsonl", 4), (3, "test.jsonl", 1), (4, None, None)]


def test_a_record_is_no_copy_of_one_that_a_filter_took(mill):
    mill.write([{"text": "same", "ok": False}, {"text": "same", "ok": True}, {"text": "same", "ok": True}])
    mill.run(clean={"duplicates": "exact", "where": {"ok": True}})
    assert [(row["line"], row["reason"], row["matched_line"]) for row in mill.removed()] == [
        (1, "where.ok", None),
        (3, "duplicate", 2),
    ]


def test_all_of_a_record_s_texts_count(mill):
    mill.write([{"text": one, "other": other} for one, other in [("a", "b"), ("a", "c"), ("ab", ""), ("a", "b")]])
    for key in ("text_pair", "target"):
        mill.run(input={key: "other"}, tokenizer=BERT, clean=NEAR, overwrite=True)
        assert removed_lines(mill) == {4: 1}


def test_conversations_are_compared_without_their_template(mill):
    template = "{{ '" + " ".join(made_up(random.Random(0), 300)) + "' }}" + source_of("smollm2")
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", template)
    first, second = real_texts(2)
    chats = [("Why?", first), ("Why?", second), ("But why?", first), ("Hi", "Hello"), ("Hi", "Bye"), ("Hi", "Hello")]
    mill.write([{"messages": [say("user", question), say("assistant", answer)]} for question, answer in chats])
    mill.run(input={"messages": "messages"}, clean=NEAR)
    assert removed_lines(mill) == {3: 1, 6: 4}


def test_a_long_shared_part_does_not_make_records_copies(mill):
    shared, *others = real_texts(4, length=400)
    questions = [text[:80] for text in others] + [others[0][:80].upper()]
    mill.write([{"query": question, "document": shared} for question in questions])
    mill.run(tokenizer=BERT, layout={"kind": "windows", "length": 128}, clean=NEAR)
    assert removed_lines(mill) == {4: 1}
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("smollm2"))
    chats = [[say("system", shared), say("user", question), say("assistant", "Yes")] for question in questions]
    mill.write([{"messages": chat} for chat in chats])
    mill.run(input={"messages": "messages"}, clean=NEAR, overwrite=True)
    assert removed_lines(mill) == {4: 1}


def test_a_vocabulary_is_counted_on_what_stays(mill):
    mill.write(["rare word", "common", "common too", *["noise"] * 9])
    manifest = mill.run(tokenizer={"kind": "words"}, clean={"duplicates": "exact"})
    assert manifest.tokenizer.learned["counted_tokens"] == 6


def test_the_summary_and_the_report_show_where_a_pair_differs(mill):
    text = " ".join(made_up(random.Random(0), 300))
    mill.write([f"{text} <b>old\x1b ending", "other", f"{text} <i>new ending"])
    said = call("run", mill.job(clean=NEAR))
    assert "1 by near_duplicate" in said
    assert "a.jsonl, line 1 and a.jsonl, line 3: similarity 0.9" in said
    assert "<b>old\\x1b ending" in said
    assert "<i>new ending" in said
    page = Path(re.search(r"\S+private-report.html", said)[0]).read_text()
    assert "<mark>old\\x1b </mark>" in page
    assert "<i>new" not in page


def test_a_lost_list_or_shard_is_made_again(mill):
    mill.write(documents(100) * 2)
    job = {"clean": NEAR, "output": {"shard_size": 6000}}
    shard = mill.run(**job).shards[1].path
    expected = hashes(mill.out)
    for name in ("removed.parquet", shard, "report.html", "ledger.json.gz"):
        (mill.out / name).unlink()
        call("verify", mill.out, status=1)
        mill.run(**job)
        assert hashes(mill.out) == expected, name
