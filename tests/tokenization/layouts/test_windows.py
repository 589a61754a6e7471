import random

import pytest

from reference import BERT, GPT2, ROBERTA, XLMR, reference
from texts import PROSE, documents
from tokenmill import DataError, SettingError, Windower, best_scores, load_tokenizer
from tokenmill.kernels.arrays import Ragged
from tokenmill.layouts.protocol import LayoutCounts
from tokenmill.layouts.windows import WindowLayout
from tokenmill.shapes.encoded import Encoded

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
WINDOWS = {"kind": "windows", "length": 32}


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (0, [(0, 0)]),
        (10, [(0, 10)]),
        (11, [(0, 10), (1, 11)]),
        (18, [(0, 10), (8, 18)]),
        (25, [(0, 10), (8, 18), (15, 25)]),
    ],
)
def test_the_worked_values(size, expected):
    windows = Windower(load_tokenizer(BERT), 14).cut("a", "b " * size)
    assert [(window.token_start, window.token_end) for window in windows] == expected


@pytest.mark.parametrize("name", [BERT, XLMR, ROBERTA])
def test_each_row_is_the_library_s_template_around_the_same_slices(name):
    rng, ours, theirs = random.Random(name), load_tokenizer(name), reference(name)
    for _ in range(40):
        length, overlap = rng.randrange(8, 80), rng.randrange(30)
        cap = rng.randrange(3, length // 2 + 1)
        pairs = [
            [" ".join(rng.choices([*PROSE.split(), "</s>", "[SEP]"], k=rng.randrange(n))) for n in (9, 60)]
            for _ in range(3)
        ]
        queries, texts = (
            Ragged.of([ours.encode(text, add_special_tokens=False) for text in side])
            for side in zip(*pairs, strict=True)
        )
        layout = WindowLayout(ours.template, length, cap, overlap, ours.pad_id)
        [rows] = layout.add(Encoded(texts, second=queries), LayoutCounts())
        assert rows.documents.tolist() == sorted(rows.documents)
        covered = [set() for _ in pairs]
        for index, pair in enumerate(rows.documents):
            row = {column: values[index].as_py() for column, values in rows.columns.items()}
            query, document = (theirs.encode(text, add_special_tokens=False) for text in pairs[pair])
            query.truncate(cap - 2)
            document.truncate(row["token_end"])
            document.truncate(row["token_end"] - row["token_start"], direction="left")
            expected = theirs.post_process(query, document)
            expected.pad(length, pad_id=ours.pad_id)
            assert (row["input_ids"], row["attention_mask"]) == (expected.ids, expected.attention_mask)
            assert len(row["input_ids"]) == length
            assert row.get("token_type_ids") == (expected.type_ids if name == BERT else None)
            assert (row["window"], row["window_count"]) == (
                (rows.documents[:index] == pair).sum(),
                (rows.documents == pair).sum(),
            )
            covered[pair] |= set(range(row["token_start"], row["token_end"]))
        assert covered == [set(range(size)) for size in texts.lengths]


@pytest.mark.parametrize("pad", [True, False])
def test_a_job_cuts_the_windows_that_python_does(mill, pad):
    pairs = [*zip(documents(40, 1, 12), documents(40, 2), strict=True), ("", ""), ("[SEP]", "[CLS]")]
    mill.write([{"query": query, "document": document, "tags": ["a"]} for query, document in pairs])
    manifest = mill.run(
        tokenizer=BERT, input={"keep": ["tags"]}, layout=WINDOWS | {"pad": pad}, output={"shard_size": 3000}
    )
    windower = Windower(load_tokenizer(BERT), 32)
    windows = [window for pair in pairs for window in windower.cut(*pair)]
    assert list(mill.rows()[0]) == [*windower.batch([]), "window", "window_count", "token_start", "token_end", "tags"]
    assert mill.ids() == (windower.batch(windows)["input_ids"].tolist() if pad else [one.input_ids for one in windows])
    assert mill.ids()[-1].count(102) == 2
    capped = sum(len(reference(BERT).encode(query).ids) > 16 for query, _ in pairs)
    assert (manifest.statistics["pairs"], manifest.statistics["capped_queries"]) == (42, capped)


def test_a_list_of_documents_gives_each_row_its_own_element(mill):
    records = [
        {"query": "q", "document": ["a", "b " * 40], "label": [0, 1], "id": "x"},
        {"query": "q", "document": [], "label": [], "id": "none"},
        {"query": "q", "document": ["c"], "label": None, "id": "y"},
        {"query": "q", "document": ["a", "b"], "label": [1], "id": "bad"},
        {"query": "q", "document": ["a", None], "label": [1, 0], "id": "bad"},
    ]
    mill.write(records)
    with pytest.raises(DataError, match="line 4: 'label' has 1 elements for 2 documents"):
        mill.run(tokenizer=BERT, input={"keep": ["label", "id"]}, layout=WINDOWS)
    manifest = mill.run(tokenizer=BERT, input={"keep": ["label", "id"], "on_bad_record": "skip"}, layout=WINDOWS)
    found = [(row["id"], row["document_index"], row["window"], row["label"]) for row in mill.rows()]
    assert found == [("x", 0, 0, 0), ("x", 1, 0, 1), ("x", 1, 1, 1), ("y", 0, 0, None)]
    assert (manifest.documents, manifest.dropped, manifest.rejected) == (5, 1, 2)


@pytest.mark.parametrize(
    ("tokenizer", "layout", "message"),
    [
        (BERT, {"query_cap": 2}, r"layout\.query_cap: .*least that works is 3"),
        (BERT, {"query_cap": 20}, r"layout\.length: .*least that works is 40"),
        (ROBERTA, {"length": 5}, r"layout\.length: .*least that works is 6"),
        (GPT2, {}, "separator between two texts"),
        ({"kind": "chess"}, {}, "separator between two texts"),
    ],
)
def test_impossible_windows_are_refused_before_data_is_read(mill, tokenizer, layout, message):
    with pytest.raises(SettingError, match=message):
        mill.run(tokenizer=tokenizer, layout=WINDOWS | layout)


def test_best_scores():
    assert best_scores([[1], [5], [2], [-3], [4]], [0, 1, 2, 0, 0]).tolist() == [5, -3, 4]
    with pytest.raises(SettingError, match="adjacent"):
        best_scores([1, 2], [1, 0])


@pytest.mark.torch
def test_a_real_reranker_finds_an_answer_past_its_length(mill):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, own = AutoModelForSequenceClassification.from_pretrained(RERANKER), AutoTokenizer.from_pretrained(RERANKER)
    query = "How many people live in Berlin?"
    filler = "The garden was watered on Sunday and the hedge was cut. " * 50
    texts = ["Many people like to live near a river.", filler + "Berlin has a population of 3.5 million people."]
    mill.write([{"query": query, "document": texts}])
    mill.run(tokenizer=RERANKER, layout={"kind": "windows", "length": 512})
    rows = mill.rows()
    with torch.no_grad():
        scores = model(**{name: torch.tensor([row[name] for row in rows]) for name in own.model_input_names}).logits
        truncated = model(**own([query] * 2, texts, truncation=True, padding=True, return_tensors="pt")).logits[:, 0]
    best = best_scores(scores.numpy(), [row["window"] for row in rows])
    assert best[0] == pytest.approx(truncated[0].item(), abs=1e-4)
    assert (best.argmax(), truncated.argmax().item()) == (1, 0)
