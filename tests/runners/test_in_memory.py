"""Python without YAML."""

import apache_beam as beam
import pyarrow as pa
import pytest

from conversations import plain, source_of, with_template
from reference import BERT
from texts import documents
from tokenmill import SettingError, load_tokenizer
from tokenmill_beam import Encode, FromRecords, LayOut, ReadDocuments, WriteShards
from tokenmill_run import run_job

TEXTS = documents(40, longest=8)
RECORDS = [{"text": text, "other": text[:9], "y": "ab"[len(text) % 2]} for text in TEXTS]
RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"


@pytest.mark.parametrize("kind", ["list", "table", "dataset", "frame"])
def test_a_dict_with_data_in_memory(mill, kind):
    import datasets

    backwards = datasets.Dataset.from_list(RECORDS[::-1]).select(range(39, -1, -1))
    data = {
        "list": RECORDS,
        "table": pa.Table.from_pylist(RECORDS),
        "dataset": backwards,
        "frame": backwards.to_pandas(),
    }[kind]
    job = {"tokenizer": mill.tokenizer, "output": mill.out}
    assert not run_job(job, data=data).was_complete
    assert mill.ids() == mill.expected(TEXTS)
    assert run_job(job | {"input": data}).was_complete
    assert run_job(job | {"input": {"path": data}}).was_complete
    with pytest.raises(SettingError, match="overwrite"):
        run_job(job, data=RECORDS[1:])


def test_a_dict_of_columns_is_no_map_of_splits(mill):
    run_job({"tokenizer": mill.tokenizer, "output": mill.out}, data={"text": TEXTS, "title": TEXTS})
    assert mill.ids() == mill.expected(TEXTS)


def test_a_dataset_s_splits_and_classes_are_kept(mill):
    import datasets

    rows = datasets.Dataset.from_list(RECORDS).cast_column("y", datasets.ClassLabel(names=["b", "a"]))
    job = {"input": {"label": "y"}, "tokenizer": mill.tokenizer, "output": mill.out}
    manifest = run_job(job, data=rows.train_test_split(0.25, shuffle=False)).manifest
    assert manifest.classes == ["b", "a"]
    assert [row["label"] for row in mill.rows() + mill.rows("test")] == list(rows["y"])


@pytest.mark.torch
def test_a_batch_serves_dataset_map_and_a_model():
    import datasets
    import torch
    from transformers import AutoTokenizer, BertConfig, BertModel

    tokenizer = load_tokenizer(BERT)
    mapped = datasets.Dataset.from_list(RECORDS).map(
        lambda rows: tokenizer.encode_batch(rows["text"], rows["other"]), batched=True
    )
    theirs = AutoTokenizer.from_pretrained(BERT)(TEXTS, list(mapped["other"]), padding=True, return_tensors="pt")
    assert {name: list(mapped[name]) for name in theirs} == {name: one.tolist() for name, one in theirs.items()}
    model = BertModel(BertConfig(hidden_size=12, intermediate_size=8, num_hidden_layers=1)).eval()
    batch = {name: torch.tensor(one) for name, one in tokenizer.encode_batch(TEXTS, mapped["other"]).items()}
    assert torch.equal(model(**batch).last_hidden_state, model(**theirs).last_hidden_state)


@pytest.mark.parametrize(
    "fields",
    [
        {"text_pair": "other", "label": "y", "classes": ["a", "b"]},
        {"target": "other"},
        {"words": "w", "tags": "t", "classes": ["a", "b"]},
        {"prompt": "other", "completion": "text"},
        {"messages": "chat"},
    ],
    ids=lambda fields: next(iter(fields)),
)
@pytest.mark.parametrize("source", ["file", "records"])
def test_the_transforms_give_a_job_s_rows(mill, fields, source):
    mill.tokenizer = with_template(mill.tokenizer, mill.folder / "chat", source_of("qwen2_5"))
    more = [{"w": one["text"].split(), "t": [one["y"]] * len(one["text"].split())} for one in RECORDS]
    records = [one | other | {"chat": chat} for one, other, chat in zip(RECORDS, more, plain(40), strict=True)]
    path = mill.write(records)
    mill.run(input=fields, output={"splits": {"test": 0.3}})
    expected = [sorted(map(str, mill.rows(split))) for split in ("train", "test")]
    tokenizer = load_tokenizer(mill.tokenizer, for_words="words" in fields)
    options = fields | {"splits": {"test": 0.3}} | ({"tokenizer": tokenizer} if "messages" in fields else {})
    read = ReadDocuments(path, **options) if source == "file" else FromRecords(**options)
    layout = LayOut(tokenizer, shape=read.shape)
    with beam.Pipeline(RUNNER, argv=[]) as pipeline:
        begun = pipeline if source == "file" else pipeline | beam.Create(records)
        begun | read | Encode(tokenizer) | layout | WriteShards(mill.out, layout, overwrite=True)
    assert [sorted(map(str, mill.rows(split))) for split in ("train", "test")] == expected


def test_transforms_say_what_they_lack(mill):
    tokenizer = load_tokenizer(mill.tokenizer)
    with (
        pytest.raises(Exception, match=r"got a dict\. Put FromRecords before it"),
        beam.Pipeline(RUNNER, argv=[]) as pipeline,
    ):
        pipeline | beam.Create(RECORDS) | Encode(tokenizer)
    with pytest.raises(Exception, match="Give it `shape=`"), beam.Pipeline(RUNNER, argv=[]) as pipeline:
        pipeline | beam.Create(RECORDS) | FromRecords(text_pair="other") | Encode(tokenizer) | LayOut(tokenizer)
    with pytest.raises(SettingError, match="`classes=`"):
        ReadDocuments(mill.write(RECORDS), label="y")
