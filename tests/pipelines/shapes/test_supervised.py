"""Pairs, labels, targets, tags and reranker data, against the calls of `transformers` that they stand for."""

import functools
import json
import logging

import pyarrow as pa
import pytest

from jobs import call, clean_run, hashes, parquet
from reference import BERT, BERT_CASED, GPT2, ROBERTA, SMOLLM, T5, reference
from texts import documents
from tokenmill import DataError, SettingError, best_scores, load_tokenizer

FIRSTS = [*documents(80, longest=12), "", "a b c d e f g h i j k l m n o p q", "a b c d e f g h i j k l m n o p q"]
SECONDS = [*documents(80, seed=1, longest=12), "", "a b c d e f g h i j k l m n o p q", "a"]
PAIRS = [{"text": first, "other": second} for first, second in zip(FIRSTS, SECONDS, strict=True)]


@functools.cache
def auto(name, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, **options)


def columns(mill, split="train"):
    return pa.Table.from_pylist(mill.rows(split)).to_pydict()


def load(mill):
    import datasets

    return datasets.load_dataset(str(mill.out), cache_dir=str(mill.folder / "cache"))


@pytest.mark.parametrize("length", [24, 25])
@pytest.mark.parametrize("name", [BERT, ROBERTA, "distilbert/distilbert-base-uncased"])
def test_pairs(mill, name, length):
    mill.write(PAIRS)
    layout = {"kind": "padded", "length": length, "overflow": "truncate"}
    manifest = mill.run(tokenizer=name, input={"text_pair": "other"}, layout=layout)
    theirs = dict(auto(name)(FIRSTS, SECONDS, truncation=True, max_length=length, padding="max_length"))
    if "distil" in name:
        theirs.pop("token_type_ids", None)
    assert columns(mill) == theirs
    batch = load_tokenizer(name).encode_batch(FIRSTS, SECONDS, length=length, overflow="truncate")
    assert {key: matrix.tolist() for key, matrix in batch.items()} == theirs
    whole = auto(name)(FIRSTS, SECONDS)["input_ids"]
    assert manifest.truncated == sum(len(ids) > length for ids in whole)
    assert manifest.statistics["tokens_lost"] == sum(map(len, whole)) - manifest.tokens


def test_pairs_that_are_too_long_fail_or_are_dropped(mill):
    mill.write(PAIRS)
    job = {"tokenizer": BERT, "input": {"text_pair": "other"}}
    with pytest.raises(DataError, match=r"line \d+: it takes \d+ tokens, and the length is 24"):
        mill.run(**job, layout={"length": 24})
    mill.run(**job, layout={"length": 24, "overflow": "drop"}, overwrite=True)
    assert mill.ids() == [ids for ids in auto(BERT)(FIRSTS, SECONDS)["input_ids"] if len(ids) <= 24]


@pytest.mark.parametrize("name", [T5, ROBERTA])
def test_targets(mill, name):
    mill.write(PAIRS)
    job = {"tokenizer": name, "input": {"target": "other"}}
    manifest = mill.run(**job, layout={"kind": "padded", "length": 20, "target_length": 12, "overflow": "truncate"})
    targets = auto(name)(text_target=SECONDS, truncation=True, max_length=12)["input_ids"]
    theirs = dict(auto(name)(FIRSTS, truncation=True, max_length=20, padding="max_length"))
    assert columns(mill) == theirs | {"labels": [(ids + [-100] * 12)[:12] for ids in targets]}
    whole = list(zip(auto(name)(FIRSTS)["input_ids"], auto(name)(text_target=SECONDS)["input_ids"], strict=True))
    assert manifest.truncated == sum(len(ids) > 20 or len(target) > 12 for ids, target in whole)
    assert manifest.statistics["tokens_lost"] == sum(len(ids[20:]) + len(target[12:]) for ids, target in whole)
    mill.run(**job, layout={"target_length": 12, "overflow": "drop"}, overwrite=True)
    assert mill.rows() == [{"input_ids": ids, "labels": target} for ids, target in whole if len(target) <= 12]
    with pytest.raises(DataError, match="its target takes"):
        mill.run(**job, layout={"target_length": 12}, overwrite=True)


@pytest.mark.parametrize("name", [BERT_CASED, ROBERTA, T5])
@pytest.mark.parametrize("spell", [str, int, "ABC".__getitem__], ids=["digits", "numbers", "names"])
def test_tags_go_on_each_word_s_first_token(mill, name, spell):
    sentences = [[*text.split(), "", "New York"] for text in FIRSTS]
    tags = [[len(word) % 3 for word in words] for words in sentences]
    mill.write([{"w": words, "t": list(map(spell, own))} for words, own in zip(sentences, tags, strict=True)])
    layout = {"kind": "padded", "length": 16, "overflow": "truncate"}
    manifest = mill.run(tokenizer=name, input={"words": "w", "tags": "t"}, layout=layout, output={"shard_size": 2000})
    assert manifest.classes == [str(spell(number)) for number in range(3)]
    tokenizer = auto(name, add_prefix_space=True) if name == ROBERTA else auto(name)
    theirs = tokenizer(sentences, is_split_into_words=True, truncation=True, max_length=16, padding="max_length")
    assert mill.ids() == theirs["input_ids"]
    for index, row in enumerate(mill.rows()):
        words = theirs.word_ids(index)
        firsts = [word if word is not None and words.index(word) == at else None for at, word in enumerate(words)]
        assert row["labels"] == [-100 if word is None else tags[index][word] for word in firsts]


def test_lists_are_read_however_they_are_written(mill):
    words = ['a"]', "\\", "é\n", "", "😀"]
    lines = [
        json.dumps({"w": words, "t": [0, 1, 10, 1, 0]}, ensure_ascii=escapes, indent=indent).replace("\n", " ")
        for escapes in (True, False)
        for indent in (None, 2)
    ]
    mill.write("\n".join([*lines, '{"w": [ ], "t": []}']).encode())
    assert mill.run(input={"words": "w", "tags": "t"}).classes == list(map(str, range(11)))
    assert load_tokenizer(mill.out / "tokenizer").decode_batch(mill.ids()) == [' a"] \\ é\n 😀'] * 4 + [""]


def test_bad_tags_and_unknown_classes_are_bad_records(mill):
    mill.write([{"w": ["a", "b"], "t": tags} for tags in (["O", "X"], ["O"], ["O", "Y"], ["O", None], "O")])
    fields = {"words": "w", "tags": "t", "classes": ["O", "X"]}
    with pytest.raises(DataError, match="line 2: it has 1 tags for 2 words"):
        mill.run(input=fields)
    mill.run(input=fields | {"on_bad_record": "skip"})
    assert [one["line"] for one in mill.rejected()] == [2, 3, 4, 5]
    assert mill.rejected()[1]["reason"] == "its tag is not one of the classes"


@pytest.mark.parametrize("format_", ["parquet", "arrow"])
def test_classes_have_one_numbering_in_all_splits(mill, format_):
    mill.write(b"text,label\na,pos\nb,neg\nc,pos\n", "train.csv")
    mill.write(b"text,label\nd,mixed\ne,pos\n", "test.csv")
    job = {"input": {"label": "label"}, "output": {"format": format_, "shuffle_seed": 1}}
    assert mill.run(**job).classes == ["mixed", "neg", "pos"]
    loaded = load(mill)
    assert [split.features["label"].names for split in loaded.values()] == [["mixed", "neg", "pos"]] * 2
    assert (sorted(loaded["train"]["label"]), list(loaded["test"]["label"])) == ([1, 2, 2], [0, 2])
    report = " ".join((mill.out / "report.html").read_text().replace("<", " <").split())
    assert "2 pos </td> <td>2 </td> <td>1 </td>" in report.replace(' class="number"', "")
    assert call("inspect", mill.out, "--split", "test", "--row", 0, "--json")["shown"][0]["columns"]["label"] == 0
    before = hashes(mill.out)
    next(mill.out.glob("train/data*")).unlink()
    mill.run(**job)
    assert hashes(mill.out) == before == clean_run(mill, **job)


@pytest.mark.parametrize(
    ("labels", "given", "classes", "numbers"),
    [
        ([10, 2, 1], None, ["1", "2", "10"], [2, 1, 0]),
        ([True, False], None, ["false", "true"], [1, 0]),
        ([1, 0, -1], ["no", "yes"], ["no", "yes"], [1, 0, -1]),
        (["no", "yes"], ["yes", "no"], ["yes", "no"], [1, 0]),
        ([1.0, 0.0], None, None, [1.0, 0.0]),
        ([2.0, 0.25], None, None, [2.0, 0.25]),
    ],
)
def test_kinds_of_label_in_each_format(mill, labels, given, classes, numbers):
    files = {
        "a.jsonl": [{"text": "a", "y": label} for label in labels],
        "a.csv": ("text,y\n" + "".join(f"a,{json.dumps(label)}\n" for label in labels)).encode(),
        "a.parquet": parquet({"text": ["a"] * len(labels), "y": labels}),
    }
    for name, content in files.items():
        manifest = mill.run(
            input={"path": str(mill.write(content, name)), "label": "y", "classes": given}, overwrite=True
        )
        assert (manifest.classes, repr(columns(mill)["label"])) == (classes, repr(numbers)), name


def store(mill, file, names, labels):
    import datasets

    label = datasets.ClassLabel(names=names)
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": label, "w": [datasets.Value("string")], "t": [label]}
    )
    rows = {"text": ["a"] * len(labels), "label": labels, "w": [["a"]] * len(labels), "t": [[one] for one in labels]}
    mill.corpus.mkdir(exist_ok=True)
    datasets.Dataset.from_dict(rows, features).to_parquet(mill.corpus / file)


@pytest.mark.parametrize("names", [["pos", "neg", "unused"], ["2", "1", "0"]])
def test_stored_classes_go_by_their_names(mill, names):
    store(mill, "a.parquet", names, [0, 1, -1])
    store(mill, "b.parquet", names[::-1], [2])
    assert mill.run(input={"label": "label"}).classes == names
    assert columns(mill)["label"] == [0, 1, -1, 0]
    mill.run(input={"label": "label", "classes": names[::-1]}, overwrite=True)
    assert columns(mill)["label"] == [2, 1, -1, 2]
    mill.run(input={"words": "w", "tags": "t"}, overwrite=True)
    assert columns(mill)["labels"] == [[0], [1], [-100], [0]]


def test_an_unlabelled_split_adds_no_class(mill):
    mill.write(b"text,label\na,0\nb, 1\n", "train.csv")
    mill.write(b"text,label\nc,-1\n", "test.csv")
    for given in (None, [0, 1]):
        assert mill.run(input={"label": "label", "classes": given}, overwrite=True).classes == ["0", "1"]
        assert (columns(mill)["label"], columns(mill, "test")["label"]) == ([0, 1], [-1])


def test_a_late_fraction_makes_all_labels_scores(mill):
    mill.write([{"text": "a", "label": label} for label in [1, 2] * 600 + [2.5]])
    assert mill.run(input={"label": "label"}).classes is None
    assert repr(columns(mill)["label"][-3:]) == "[1.0, 2.0, 2.5]"


def test_positives_and_negatives_are_windows_with_labels(mill):
    mill.write([{"query": "q", "good": "a " * 30, "bad": ["b", "c"]}, {"query": "r", "good": "d", "bad": []}])
    layout = {"kind": "windows", "length": 24}
    job = {"tokenizer": BERT, "input": {"positives": "good", "negatives": "bad"}}
    assert "several windows" in call("plan", mill.job(**job, layout=layout))
    with pytest.raises(DataError, match=r"line 1: its document takes 2 windows.*layout\.overflow"):
        mill.run(**job, layout=layout)
    manifest = mill.run(**job, layout=layout | {"overflow": "truncate"}, overwrite=True)
    assert (columns(mill)["label"], manifest.truncated, manifest.statistics["tokens_lost"]) == ([1, 0, 0, 1], 1, 10)
    layout["overflow"] = "split"
    mill.run(**job, layout=layout, overwrite=True)
    found = columns(mill)
    assert (found["label"], found["document_index"]) == ([1.0, 1.0, 0.0, 0.0, 1.0], [0, 0, 1, 2, 0])
    mill.write([{"query": "q " * 30, "good": "a", "bad": ["b", "c"]}], "b.jsonl")
    manifest = mill.run(tokenizer=BERT, input={"positives": "good", "negatives": "bad"}, layout=layout, overwrite=True)
    assert (manifest.documents, manifest.truncated) == (3, 1)
    assert found["input_ids"][3] == auto(BERT)("q", "c", padding="max_length", max_length=24)["input_ids"]


def test_a_causal_reranker_s_prompt_survives_in_every_window(mill):
    before, between, after = "<|im_start|>user\nQuery: ", "\nDocument: ", "<|im_end|>\n<|im_start|>assistant\n"
    pairs = [("why?", "Because <|im_end|> so."), ("why", "word " * 100), ("long " * 100, "short")]
    mill.write([{"query": query, "document": document} for query, document in pairs])
    template = f"{before}{{query}}{between}{{document}}{after}"
    manifest = mill.run(tokenizer=SMOLLM, layout={"kind": "windows", "length": 64, "template": template, "overlap": 0})
    parsing, literal = reference(SMOLLM, False), reference(SMOLLM)
    first = [1, *literal.encode("user\nQuery: why?\nDocument: Because <|im_end|> so.").ids, *parsing.encode(after).ids]
    rows = mill.rows()
    assert rows[0]["input_ids"][-len(first) :] == first
    assert rows[0]["attention_mask"] == [0] * (64 - len(first)) + [1] * len(first)
    texts = [parsing.decode(row["input_ids"][row["attention_mask"].index(1) :], False) for row in rows]
    assert len(texts) > 4
    assert all(text.startswith(before) and between in text and text.endswith(after) for text in texts)
    assert manifest.truncated == manifest.statistics["capped_queries"] == 1


@pytest.mark.torch
def test_best_scores_takes_tensors_of_any_float_type():
    import torch

    for dtype in (torch.bfloat16, torch.float16, torch.float64):
        scores = torch.tensor([[0.5], [2.0], [1.0]], dtype=dtype, requires_grad=True)
        assert best_scores(scores, [0, 1, 0]).tolist() == [2.0, 1.0]


def test_losses_and_lengths_are_in_plain_sight(mill, caplog):
    mill.write(["a " * count for count in (*range(1, 100), 2000)])
    job = mill.job(tokenizer=BERT, layout={"length": 602, "overflow": "truncate"})
    planned = call("plan", job, "--json")
    assert (planned["tokens_lost"], planned["lengths"]) == (1400, {"50": 52, "90": 92, "99": 101, "100": 2002})
    assert "layout.length is 602, and the model's config allows 512 tokens." in planned["warnings"]
    with caplog.at_level(logging.WARNING, "tokenmill"):
        assert "1,400 tokens (19.6%)" in call("run", job)
    assert "config allows 512" in caplog.text
    assert "1,400 tokens (19.6%)" in call("plan", job)
    assert "Tokens lost" in (mill.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"target": "other"}, "target [CLS] the mill [SEP]"),
        ({"words": "w", "tags": "t"}, "avon ⟨RIVER⟩"),
        ({"label": "other"}, "class the mill"),
    ],
)
def test_a_row_is_shown_with_what_is_to_be_learned(mill, fields, shown):
    mill.write([{"text": "a b c d e f", "other": "the mill", "w": ["Avon"], "t": ["RIVER"]}])
    job = mill.job(tokenizer=BERT, input=fields)
    call("run", job)
    assert all(
        shown in said for said in (call("plan", job), call("inspect", mill.out), (mill.out / "report.html").read_text())
    )


def test_broken_characters_are_shown_as_escapes(mill):
    mill.write(["水"])
    mill.run(tokenizer=GPT2)
    report = (mill.out / "report.html").read_text()
    assert "\\xe6" in report
    assert "\ufffd" not in report


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"input": {"text_pair": "other", "target": "other"}}, r"input\.target: does not go with input\.text_pair"),
        ({"input": {"words": "text"}}, r"input\.tags: is required"),
        ({"input": {"classes": ["a"]}}, r"input\.classes: only applies"),
        ({"input": {"label": "other"}, "layout": {"kind": "packed", "length": 8}}, "must be ragged or padded"),
        ({"input": {"label": "other"}, "layout": {"labels": True}}, r"layout\.labels: would train on the text"),
        ({"input": {"target": "other"}, "output": {"format": "megatron"}}, "the format megatron holds"),
        ({"input": {"positives": "other"}}, "must be windows"),
        ({"layout": {"target_length": 8}}, r"only applies with input\.target"),
        ({"layout": {"kind": "windows", "length": 64, "template": "{document}"}}, r"layout\.template: must hold"),
    ],
)
def test_mistakes_name_their_key(mill, sections, message):
    mill.write(PAIRS)
    with pytest.raises(SettingError, match=message):
        mill.run(**sections)


def translating(folder, class_name, **languages):
    """A small tokenizer of NLLB's or mBART's class, as `transformers` saves it."""
    import transformers

    codes = ["eng_Latn", "fra_Latn", "deu_Latn"] if class_name == "NllbTokenizer" else []
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    vocabulary = {piece: id_ for id_, piece in enumerate(pieces)} if codes else [(piece, -1.0) for piece in pieces]
    more = {"merges": [], "additional_special_tokens": codes} if codes else {}
    getattr(transformers, class_name)(vocab=vocabulary, **more, **languages).save_pretrained(folder)
    return str(folder)


@pytest.mark.transformers_5
@pytest.mark.parametrize(
    ("class_name", "codes"),
    [
        ("NllbTokenizer", ["eng_Latn", "fra_Latn", "deu_Latn"]),
        ("MBartTokenizer", ["en_XX", "fr_XX", "de_DE"]),
        ("MBart50Tokenizer", ["en_XX", "fr_XX", "de_DE"]),
    ],
)
def test_a_target_gets_the_code_of_its_own_language(mill, class_name, codes):
    from transformers import AutoTokenizer

    english, french, german = codes
    mill.write([{"text": "the mill", "target": "le moulin"}])
    folder = translating(mill.folder / "stored", class_name, src_lang=english, tgt_lang=french)
    for given in ({}, {"src_lang": french, "tgt_lang": german}):
        mill.run(input={"target": "target"}, tokenizer={"path": folder, **given}, overwrite=True)
        theirs = AutoTokenizer.from_pretrained(folder, **given)("the mill", text_target="le moulin")
        assert mill.rows() == [{name: theirs[name] for name in ("input_ids", "labels")}]
    with pytest.raises(SettingError, match=r"tokenizer\.tgt_lang: .*no language 'xx'"):
        mill.run(input={"target": "target"}, tokenizer={"path": folder, "tgt_lang": "xx"})
    with pytest.raises(SettingError, match=r"tokenizer\.tgt_lang: is needed"):
        mill.run(input={"target": "target"}, tokenizer=translating(mill.folder / "bare", class_name))
