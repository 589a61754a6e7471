"""A template and fill-in-the-middle, against `tokenizers` on the text that they should make."""

import apache_beam as beam
import pytest
from tokenizers import Tokenizer

from jobs import call
from texts import documents
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill_beam import Encode, FromRecords, LayOut, WriteShards

MARKERS = ["<PRE>", "<SUF>", "<MID>"]
TEXTS = [f"{text} é中😀 {number}" for number, text in enumerate(documents(300))]
TEMPLATE = "<|sep|>{path}\n{text}"


@pytest.fixture
def mill(mill):
    mill.write([{"text": text, "path": f"src/{number}.c"} for number, text in enumerate(TEXTS)])
    mill.with_markers = {"path": str(mill.tokenizer), "add_tokens": ["<|sep|>", *MARKERS]}
    return mill


def theirs(mill, texts, is_literal=False):
    reference = Tokenizer.from_file(str(mill.out / "tokenizer/tokenizer.json"))
    reference.encode_special_tokens = is_literal
    return [one.ids for one in reference.encode_batch(texts, add_special_tokens=False)]


def with_markers(mill):
    tokenizer = load_tokenizer(mill.out / "tokenizer")
    return [tokenizer.decode(ids, skip_special_tokens=False) for ids in mill.ids()]


@pytest.mark.parametrize("output", [{}, {"shuffle_seed": 1, "shard_size": 5000}])
def test_a_template_s_markup_is_parsed(mill, output):
    mill.run(tokenizer=mill.with_markers, layout={"template": TEMPLATE}, output=output)
    expected = theirs(mill, [f"<|sep|>src/{number}.c\n{text}" for number, text in enumerate(TEXTS)])
    assert sorted(mill.ids()) == sorted(expected)
    assert list(mill.rows()[0]) == ["input_ids"]


def test_a_record_s_fields_stay_text(mill):
    mill.write([{"text": "a <|sep|> b", "path": "<PRE>"}])
    manifest = mill.run(tokenizer=mill.with_markers, layout={"template": TEMPLATE})
    assert mill.ids() == [theirs(mill, ["<|sep|>"])[0] + theirs(mill, ["<PRE>\na <|sep|> b"], is_literal=True)[0]]
    assert manifest.statistics["special_text"] == 1


def test_cleaning_and_splits_never_see_the_template(mill):
    mill.write([{"text": text, "path": f"{number} " * 30} for number, text in enumerate([*TEXTS, "Hi", *TEXTS[:9]])])
    job = {"tokenizer": mill.with_markers, "clean": {"duplicates": "exact", "min_tokens": 4}}
    plain = mill.run(**job, output={"splits": {"test": 0.3}})
    wrapped = mill.run(**job, output={"splits": {"test": 0.3}}, layout={"template": TEMPLATE}, overwrite=True)
    assert wrapped.removed_by == plain.removed_by
    assert wrapped.removed_by["duplicate"] == 9
    assert [shard.rows for shard in wrapped.shards] == [shard.rows for shard in plain.shards]


@pytest.mark.parametrize("count", [2, 40])
def test_text_files_have_their_paths(mill, count):
    files = {f"lib {number % 2}/{number:02}.txt": f"int x{number};\n\nint y;\n" for number in range(count)}
    for name, text in files.items():
        mill.write(text.encode(), f"code/{name}")
    mill.run(
        input={"path": "corpus/code", "text_unit": "file", "keep": "path"}, layout={"template": "# {path}\n{text}"}
    )
    assert mill.texts() == [f"# {name}\n{files[name]}" for name in sorted(files)]
    assert [row["path"] for row in mill.rows()] == sorted(files)


def test_a_record_may_lack_only_an_optional_field(mill):
    mill.write([{"text": "a", "path": "p"}, {"text": "b"}])
    with pytest.raises(DataError, match=r"line 2: it has no value in 'path'.*\{path\?\}"):
        mill.run(layout={"template": "{path}:{text}"})
    mill.run(layout={"template": "{path?}:{text}"}, overwrite=True)
    assert mill.texts() == ["p:a", ":b"]


def test_an_end_token_in_the_template_is_not_added_again(mill):
    tokenizer = load_tokenizer(mill.tokenizer)
    mill.run(layout={"template": "{text}" + tokenizer.id_to_token(tokenizer.eos_id), "append_eos": True})
    assert mill.ids() == [[*ids, tokenizer.eos_id] for ids in mill.expected(TEXTS)]


def test_fill_in_the_middle_cuts_a_share_of_the_texts_anywhere(mill):
    layout = {"template": TEMPLATE, "fim": {"rate": 0.4, "tokens": MARKERS}}
    mill.run(tokenizer=mill.with_markers, layout=layout)
    rows = with_markers(mill)
    assert mill.ids() == theirs(mill, rows)
    shares = []
    for number, (row, text) in enumerate(zip(rows, TEXTS, strict=True)):
        body = row.removeprefix(f"<|sep|>src/{number}.c\n")
        if body != text:
            prefix, _, rest = body.removeprefix("<PRE>").partition("<SUF>")
            suffix, _, middle = rest.partition("<MID>")
            assert body.startswith("<PRE>")
            assert prefix + middle + suffix == text
            shares.append([len(part) / len(text) for part in (prefix, middle, suffix)])
    assert 95 < len(shares) < 145
    assert all(0.26 < sum(own) / len(own) < 0.41 for own in zip(*shares, strict=True))


def test_the_cuts_follow_from_the_text_and_the_seed_alone(mill):
    def cut(seed=None, **output):
        layout = {"fim": {"rate": 1, "tokens": MARKERS, "seed": seed}}
        mill.run(tokenizer=mill.with_markers, layout=layout, output=output, overwrite=True)
        return sorted(with_markers(mill))

    assert cut() == cut(0, shuffle_seed=5, shard_size=3000) != cut(5) == cut(shuffle_seed=5)


def test_plan_shows_a_composed_row(mill):
    found = call("plan", mill.job(tokenizer=mill.with_markers, layout={"template": TEMPLATE}), "--json")
    assert found["first_row"]["text"] == f"<|sep|>src/0.c\n{TEXTS[0]}"


def test_a_pipeline_takes_the_fields_from_its_kept_columns(mill):
    tokenizer = load_tokenizer(mill.tokenizer)
    layout = LayOut(tokenizer, template="{name}: {text}")
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = pipeline | beam.Create([{"text": "a", "name": "b"}]) | FromRecords(keep={"name": "string"})
        records | Encode(tokenizer, layout) | layout | WriteShards(mill.out, layout)
    assert mill.texts() == ["b: a"]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"layout": {"template": "{path}"}}, r"must have \{text\} once"),
        ({"layout": {"template": "{pth}{text}"}}, "layout.template: .*Did you mean 'path'"),
        ({"layout": {"template": "{text} {"}}, "a brace without its partner"),
        ({"layout": {"fim": {"rate": 0.5, "tokens": MARKERS}}}, "list it in tokenizer.add_tokens"),
        ({"layout": {"fim": {"rate": 0.5, "tokens": MARKERS[:2]}}}, "layout.fim.tokens"),
        ({"layout": {"template": "{text}"}, "input": {"text_pair": "path"}}, "only applies to single texts, or when"),
    ],
)
def test_mistakes(mill, job, message):
    with pytest.raises(SettingError, match=message):
        mill.run(**job)
