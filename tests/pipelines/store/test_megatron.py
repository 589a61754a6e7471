"""Megatron's own dataset builder, given the arguments on the card."""

import contextlib
import json
import os
import re
import resource
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest

from jobs import call
from reference import XLMR, reference_ids
from texts import documents
from tokenmill import load_tokenizer
from tokenmill_beam.report.card import write_card

pytestmark = pytest.mark.torch
TEXTS = documents(24, longest=12)
OUTPUT = {"format": "megatron", "shard_size": 600}
LENGTH = 16


def arguments_in(card, **variables):
    """Each flag with its words, as the shell passes them."""
    [arguments] = re.findall(r"```sh\n(.*?)```", card, re.DOTALL)
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    words = subprocess.check_output(f"printf '%s\\n' {arguments}", shell=True, env=environment, text=True)
    return {flag: rest for flag, *rest in map(str.split, words.split("--")[1:])}


def card_of(mill):
    return (mill.out / "README.md").read_text()


def documents_of(words):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    return [shard[index].tolist() for shard in map(IndexedDataset, words[1::2]) for index in range(len(shard))]


def build(arguments, sizes, cache=None):
    """The datasets to train, validate and test on, as Megatron's training script asks for them."""
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

    per_split = [get_blend_from_list(arguments.get(f"{name}-data-path")) for name in ("train", "valid", "test")]
    config = GPTDatasetConfig(
        random_seed=1,
        path_to_cache=cache,
        sequence_length=LENGTH,
        blend=get_blend_from_list(arguments.get("data-path")),
        blend_per_split=per_split if any(per_split) else None,
        split=arguments.get("split", [None])[0],
        tokenizer=SimpleNamespace(eod=2, vocab_size=500, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()


def test_every_document_is_trained_on_in_each_of_several_epochs(mill):
    mill.write(TEXTS)
    mill.write(["zq"], "b.jsonl")
    manifest = mill.run(output=OUTPUT | {"shard_size": 100})
    assert min(shard.tokens for shard in manifest.shards) < LENGTH
    samples = 4 * manifest.tokens // LENGTH
    train, valid, test = build(arguments_in(card_of(mill), OUT=mill.out), [samples, 10, 10])
    assert (valid, test) == (None, None)
    assert len(train) >= samples
    seen = Counter(id_ for index in range(len(train)) for id_ in train[index]["tokens"].tolist())
    corpus = Counter(id_ for ids in mill.expected([*TEXTS, "zq"]) for id_ in ids)
    assert all(seen[id_] >= 2 * count for id_, count in corpus.items())


def test_held_out_splits_get_their_own_flags(mill):
    mill.write(TEXTS)
    job = mill.job(output=OUTPUT | {"splits": {"dev": 0.2, "test": 0.2}})
    summary = " ".join(call("run", job).split())
    arguments = arguments_in(card_of(mill), OUT=mill.out)
    assert list(arguments) == ["train-data-path", "valid-data-path", "test-data-path"]
    assert f"--valid-data-path {arguments['valid-data-path'][0]} " in summary
    assert all("/dev/" in prefix for prefix in arguments["valid-data-path"][1::2])
    found = [ids for words in arguments.values() for ids in documents_of(words)]
    assert sorted(found) == sorted([*ids, 2] for ids in mill.expected(TEXTS))
    assert all(len(dataset) >= 90 for dataset in build(arguments, [90] * 3))


@pytest.mark.parametrize(("tokenizer", "kind"), [(None, "uint16"), (XLMR, "int32")])
def test_ids_have_the_narrowest_type_and_each_document_is_a_sequence(mill, tokenizer, kind):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    mill.write([*TEXTS, ""])
    manifest = mill.run(tokenizer=tokenizer, output={"format": "megatron"})
    shard = IndexedDataset(arguments_in(card_of(mill), OUT=mill.out)["data-path"][1])
    assert shard[0].dtype.name == kind
    assert shard.document_indices.tolist() == list(range(len(TEXTS) + 1))
    expected = reference_ids(XLMR, TEXTS) if tokenizer else [[*ids, 2] for ids in mill.expected(TEXTS)]
    assert [shard[index].tolist() for index in range(len(shard))] == expected
    assert manifest.dropped == 1


def test_more_shards_than_megatron_takes_are_merged_first(mill, monkeypatch):
    mill.write(TEXTS)
    manifest = mill.run(output=OUTPUT | {"shard_size": 200})
    monkeypatch.setattr("tokenmill_beam.report.trainers.megatron._MOST_PREFIXES", len(manifest.shards) - 1)
    monkeypatch.setattr("tokenmill_beam.report.trainers.megatron._MOST_MERGED_PREFIXES", 2)
    monkeypatch.setenv("MERGED", str(mill.folder))
    card = write_card(manifest, load_tokenizer(mill.tokenizer)).decode()
    with contextlib.chdir(mill.out):
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    arguments = arguments_in(card)
    assert sum(map(int, arguments["data-path"][::2])) == manifest.tokens
    assert len(arguments["data-path"][1::2]) == 2
    assert documents_of(arguments["data-path"]) == [[*ids, 2] for ids in mill.expected(TEXTS)]
    assert len(build(arguments, [200, 0, 0])[0]) >= 200


@pytest.mark.parametrize(
    ("splits", "flags", "left_out"),
    [
        (["test"], {"test-data-path": "test"}, None),
        (["test_sft", "train_sft"], {"train-data-path": "train_sft", "test-data-path": "test_sft"}, None),
        (["de", "en"], {"data-path": "de"}, "en"),
        (["train", "spare"], {"train-data-path": "train", "valid-data-path": "spare"}, None),
        (["train", "spare", "val"], {"train-data-path": "train", "valid-data-path": "val"}, "spare"),
    ],
)
def test_splits_of_any_name_get_a_role_or_a_mention(mill, splits, flags, left_out):
    mill.write(TEXTS)
    manifest = mill.run(output={"format": "megatron"})
    shards = [manifest.shards[0].model_copy(update={"split": name, "path": f"{name}/a.bin"}) for name in splits]
    card = write_card(manifest.model_copy(update={"shards": shards}), load_tokenizer(mill.tokenizer)).decode()
    arguments = arguments_in(card, OUT="")
    assert {flag: words[1].split("/")[1] for flag, words in arguments.items() if flag != "split"} == flags
    assert re.findall(r"leaves out `(\w+)`", card) == ([left_out] if left_out else [])


def test_the_argument_files_name_what_the_card_does(mill):
    mill.write(TEXTS)
    mill.run(output=OUTPUT | {"splits": {"dev": 0.2}, "trainer": "megatron"})
    arguments = arguments_in(card_of(mill).replace("$OUT/", ""))
    assert arguments["tokenizer-model"] == ["tokenizer"]
    assert (mill.out / "data-args.txt").read_text().split() == arguments["train-data-path"]
    by_role = json.loads((mill.out / "data-args.json").read_text())
    assert by_role == {role: arguments.get(f"{role}-data-path") for role in ("train", "valid", "test")}


@pytest.mark.slow
def test_the_most_shards_by_default_open_under_the_usual_limit(mill, monkeypatch):
    monkeypatch.setattr("tokenmill_beam.sources.planning.corpus.default_shard_size", lambda files: 300)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    mill.write(documents(900, longest=12))
    manifest = mill.run(output={"format": "megatron"})
    assert sum(len(file.parts) for file in manifest.origins) > 170
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        for _ in ("building the indices", "reading them from the cache"):
            train = build(arguments_in(card_of(mill), OUT=mill.out), [2000, 0, 0], str(mill.folder / "indices"))[0]
            assert all(len(train[index]["tokens"]) == LENGTH for index in range(2000))
            del train
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
