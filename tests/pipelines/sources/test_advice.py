"""What names say of splits, and the paths that a refusal advises."""

import re

import pytest

from jobs import planned
from tokenmill import SettingError
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.planning.splits import check_shuffle
from tokenmill_beam.settings.yaml_values import read_yaml
from tokenmill_beam.sources.finding.given_splits import split_in
from tokenmill_beam.sources.finding.search import find_files


def write(mill, names):
    for name in names:
        mill.write([name], name)


def splits(mill, path=None, **settings):
    files = find_files(InputSettings(path=path or str(mill.corpus), **settings)).files
    return {file.url.removeprefix(f"{mill.corpus}/"): file.split for file in files}


def advised(refusal):
    return [read_yaml(path)[0] for path in re.findall(r"^  path: (.*)", str(refusal.value), re.MULTILINE)]


def followed(mill, message, path=None, **settings):
    """What each path that the refusal advises would read."""
    with pytest.raises(SettingError, match=message) as refusal:
        splits(mill, path)
    return [splits(mill, path, **settings) for path in advised(refusal)]


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "trainset.jsonl eng.train myTrainData.csv dev/train.txt"),
        ("validation", "devset.jsonl heldout.txt held-out.txt HoldOut.txt eng.testa newsdev2016.txt"),
        ("test", "testset.jsonl eng.testb devtest.txt newstest2014.txt TEST_1.txt"),
        (None, "latest.txt contest.txt device.txt DEVICE.txt testament.txt values.txt constraint.txt"),
    ],
)
def test_the_words_that_name_a_split(split, names):
    assert {name: split_in(name) for name in names.split()} == dict.fromkeys(names.split(), split)


@pytest.mark.parametrize("folder", ["train_test_split", "training", "dev"])
def test_a_file_s_own_name_comes_before_its_folder_s(mill, folder):
    expected = {f"{folder}/train.jsonl": "train", f"{folder}/test.jsonl": "test"}
    write(mill, expected)
    assert splits(mill) == expected
    assert followed(mill, "several splits", f"{mill.corpus}/**/*.jsonl")[0] == expected


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "train_dev.jsonl"],
        ["train/a.jsonl", "train/test.jsonl", "dev/a.jsonl"],
        ["test/a.jsonl", "test/train.jsonl"],
    ],
)
def test_names_that_contradict_each_other_are_refused(mill, names):
    write(mill, names)
    apart, together = followed(mill, "several splits")
    assert len(set(apart.values())) == len(names)
    assert together == dict.fromkeys(names, "train")


def test_the_folders_in_which_listed_paths_differ_name_splits(mill):
    expected = {"train/a/x.jsonl": "train", "test/a/x.jsonl": "test"}
    write(mill, expected)
    assert followed(mill, "several splits", [f"{mill.corpus}/train/a", f"{mill.corpus}/test/a"])[0] == expected


def test_the_map_is_whole_where_no_one_pattern_takes_a_split(mill):
    train = [*(f"{letter}.jsonl" for letter in "abcde"), *(f"x/part-{n}.jsonl" for n in range(9))]
    write(mill, [*train, "test.jsonl"])
    assert followed(mill, "several splits")[0] == dict.fromkeys(train, "train") | {"test.jsonl": "test"}


@pytest.mark.parametrize("count", [1, 5])
def test_both_ways_past_a_file_that_may_be_data_read_what_they_say(mill, count):
    data = {f"{n}{ending}" for n in range(count) for ending in ("a.jsonl", "b.jsonl.gz")}
    write(mill, [*data, "x.idx", "run.sh"])
    with_it, without_it = followed(mill, r"x\.idx, which may be data", format="jsonl")
    assert (with_it.keys(), without_it.keys()) == ({*data, "x.idx"}, data)


def test_a_file_is_not_read_beside_the_shards_that_were_made_of_it(mill):
    write(mill, ["train.jsonl", "data/train-00000-of-00001.parquet"])
    assert followed(mill, "same records$") == []
    assert followed(mill, "read twice", f"{mill.corpus}/**/*") == []
    assert list(splits(mill, format="jsonl")) == ["train.jsonl"]


def test_a_missing_or_empty_shard_is_named(mill):
    names = ["a-00000-of-00003.jsonl", "a-00002-of-00003.jsonl", "b-001-of-002.jsonl", "b-002-of-002.jsonl"]
    write(mill, names)
    assert followed(mill, "a-00001-of-00003 is missing") == [dict.fromkeys(names, "train")]
    mill.write(b"", "a-00001-of-00003.jsonl")
    assert followed(mill, r"a-00001-of-00003\.jsonl is empty") == [dict.fromkeys(names, "train")]
    write(mill, ["a-00001-of-00003.jsonl"])
    assert len(splits(mill)) == 5


def test_configs_are_told_by_their_shape_and_partitions_are_none(mill):
    expected = {f"{config}/{split}.jsonl": split for config in ("raw", "v1") for split in ("train", "test")}
    write(mill, expected)
    assert followed(mill, r"configs \(raw, v1\)") == [{"raw/train.jsonl": "train", "raw/test.jsonl": "test"}, expected]
    for config in ("raw", "v1"):
        (mill.corpus / config).rename(mill.corpus / f"kind={config}")
    assert len(splits(mill)) == 4


def test_configs_are_told_by_the_card_if_several_are_there(mill):
    card = "---\nconfigs:\n- config_name: a\n  data_files:\n  - split: train\n    path: a/train-*\n"
    mill.write(f"{card}- config_name: b\n  data_dir: b\n---\n# Mills".encode(), "README.md")
    write(mill, ["a/train-1.jsonl"])
    assert len(splits(mill)) == 1
    write(mill, ["b/train-1.jsonl"])
    assert list(map(len, followed(mill, r"configs \(a, b\)"))) == [1, 2]


@pytest.mark.parametrize("is_map", [False, True])
def test_a_seed_needs_a_split_named_train(mill, is_map):
    names = {split: f"{split}-00000-of-00001.jsonl" for split in ("test_sft", "train_sft")}
    write(mill, names.values())
    path = {split: f"{mill.corpus}/{name}" for split, name in names.items()} if is_map else str(mill.corpus)
    corpus = planned(path=path)
    check_shuffle(None, corpus)
    with pytest.raises(SettingError, match=r"output\.shuffle_seed") as refusal:
        check_shuffle(0, corpus)
    assert splits(mill, *advised(refusal)) == {names["train_sft"]: "train", names["test_sft"]: "test_sft"}


def test_two_files_of_one_size_that_swap_their_splits_are_another_input(mill):
    mill.write(["z"], "a.jsonl")
    mill.write(["q"], "b.jsonl")
    for _ in range(2):
        mill.run(input={"path": {"train": "corpus/a.jsonl", "test": "corpus/b.jsonl"}})
    swapped = {"path": {"train": "corpus/b.jsonl", "test": "corpus/a.jsonl"}}
    with pytest.raises(SettingError, match=r"a\.jsonl was in train"):
        mill.run(input=swapped)
    mill.run(input=swapped, overwrite=True)
    assert (mill.texts(), mill.texts("test")) == (["q"], ["z"])
