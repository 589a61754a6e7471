import pytest

from families import family
from reference import BERT, GPT2, T5
from texts import PROSE
from tokenmill import load_tokenizer
from tokenmill.engines.definition import Definition, definition_of
from tokenmill.kernels import table_cache
from tokenmill.kernels.table_cache import TableCache
from tokenmill.loading.pretrained import build

CONTENT = bytes(300_000)


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.storage.cache_folder", lambda: str(tmp_path))
    return tmp_path / "tables"


def test_a_table_is_made_once_for_a_content_and_a_name(tables):
    assert TableCache(CONTENT).get("a", lambda: 1) == 1
    assert TableCache(CONTENT).get("a", lambda: 2) == 1
    assert TableCache(CONTENT).get("b", lambda: 3) == 3
    assert TableCache(CONTENT + b" ").get("a", lambda: 4) == 4


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old.replace(b"old", b"odd")])
def test_a_damaged_table_is_made_again(tables, damage):
    TableCache(CONTENT).get("a", lambda: "old")
    [file] = tables.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert TableCache(CONTENT).get("a", lambda: "new") == "new"


def test_a_cache_that_cannot_be_written_costs_only_time(tables):
    tables.write_text("a file in the folder's place")
    assert [TableCache(CONTENT).get("a", lambda made=made: made) for made in (1, 2)] == [1, 2]


def test_the_cache_is_bounded(tables, monkeypatch):
    monkeypatch.setattr(table_cache, "_MOST_BYTES", 2500)
    for name in "abcd":
        TableCache(CONTENT).get(name, lambda: bytes(1000))
    assert len(list(tables.iterdir())) == 2


@pytest.mark.parametrize("name", [GPT2, BERT, T5, family("mistral")])
def test_a_second_load_does_not_parse_the_file(tables, monkeypatch, name):
    first = load_tokenizer(name)
    definition_of.cache_clear()
    build(first.spec)
    definition_of.cache_clear()
    monkeypatch.setattr(Definition, "whole", None)
    assert build(first.spec).encode(PROSE) == first.encode(PROSE)
