import pickle
from collections import Counter

import pyarrow.parquet as pq
import pytest
import regex

from jobs import cli, hashes
from reference import assert_same_ids, reference_ids
from texts import PROSE, awkward, documents, every_char
from tokenmill import CountedTokenizer, DataError, SettingError, Vocabulary, load_tokenizer
from tokenmill.kernels.spans import strings

RESERVED = ["<pad>", "<unk>", "<bos>", "<eos>"]
WORDS = r"[\p{L}\p{M}\p{N}'’-]+|\S"
TEXTS = [*documents(300), PROSE, "<eos> <eos>"]


def by_counter(texts, pattern, most=None, least=1):
    counts = Counter(match[0] for text in texts for match in regex.finditer(pattern, text) if match[0])
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0].encode()))
    kept = [(token, count) for token, count in ranked if count >= least and token not in RESERVED]
    return ([(token, 0) for token in RESERVED] + kept)[:most]


def test_the_worked_values():
    tokenizer = CountedTokenizer(max_size=7)
    assert tokenizer.encode_batch(["b a b c a d"]).input_ids.tolist() == [[5, 4, 5, 6, 4, 1]]
    assert tokenizer.vocabulary.tokens == [*RESERVED, "a", "b", "c"]
    assert tokenizer.encode_batch(["d a"]).input_ids.tolist() == [[1, 4]]
    text = "It's well-known, café!"
    tokenizer = CountedTokenizer(wrap=True).fit([text])
    assert [token.token for token in tokenizer.tokenize(text)] == ["It's", "well-known", ",", "café", "!"]
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=False) == "<bos> It's well-known , café ! <eos>"


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"kind": "words"}, WORDS),
        ({"kind": "words", "max_size": 50, "min_freq": 2}, WORDS),
        ({"kind": "chars", "min_freq": 40}, r"(?s)."),
        ({"kind": "regex", "pattern": r"(\S)(\S*)|", "max_size": 300}, r"\S+"),
    ],
)
def test_a_job_counts_as_a_counter_does_for_any_workers_and_splits(mill, settings, pattern):
    mill.write(TEXTS)
    manifest = mill.run(tokenizer=settings, output={"shard_size": 4000}, runner={"workers": 3})
    expected = by_counter(TEXTS, pattern, settings.get("max_size"), settings.get("min_freq", 1))
    table = pq.read_table(mill.out / "tokenizer/vocabulary.parquet").to_pylist()
    assert table == [{"id": id_, "token": token, "count": count} for id_, (token, count) in enumerate(expected)]
    ids = {token: id_ for id_, (token, _) in enumerate(expected) if id_ > 3}
    rows = [[ids.get(token, 1) for token in regex.findall(pattern, text)] for text in TEXTS]
    assert mill.ids() == rows
    assert manifest.statistics.get("unknown", 0) == sum(row.count(1) for row in rows)
    assert manifest.tokenizer.learned["distinct_tokens"] == len(
        {t for text in TEXTS for t in regex.findall(pattern, text)}
    )
    mill.run(tokenizer=settings, output={"path": "other"}, runner={"workers": 1})
    assert hashes(mill.out / "tokenizer") == hashes(mill.folder / "other/tokenizer")
    mill.run(tokenizer="other/tokenizer", overwrite=True)
    assert mill.ids() == rows


def test_work_that_holds_the_gil_gives_the_same_rows_from_helper_processes(mill):
    texts = documents(1500)
    mill.write(texts)
    mill.run(tokenizer={"kind": "regex", "pattern": r"\w+", "normalize": "casefold"}, runner={"workers": 2})
    ids = {token: id_ for id_, (token, _) in enumerate(by_counter(map(str.casefold, texts), r"\w+"))}
    assert mill.ids() == [[ids[token] for token in regex.findall(r"\w+", text.casefold())] for text in texts]


@pytest.mark.kernels
@pytest.mark.parametrize("special_text", ["literal", "parse"])
@pytest.mark.parametrize(
    "options",
    [{"kind": "words", "wrap": True}, {"kind": "chars"}, {"kind": "chars", "normalize": "collapse_whitespace"}],
)
def test_an_exported_vocabulary_gives_our_ids_for_all_of_unicode(tmp_path, options, special_text):
    texts = awkward(1, 1500) + every_char(1)[::7]
    ours = CountedTokenizer(**options, special_text=special_text).fit(texts[::2])
    ours.save(tmp_path)
    expected = reference_ids(tmp_path, texts, special_text == "literal")
    assert_same_ids(ours, texts, expected)
    assert_same_ids(load_tokenizer(tmp_path, special_text=special_text), texts, expected)
    assert [[token.id for token in ours.tokenize(text)] for text in texts[:200]] == [
        ours.encode(text, add_special_tokens=False) for text in texts[:200]
    ]


@pytest.mark.parametrize("kind", ["words", "chars", "bpe"])
def test_auto_tokenizer_gives_the_job_s_ids(mill, kind):
    from transformers import AutoTokenizer

    texts = [*TEXTS, "a <|endoftext|> b", *awkward(2, 50)]
    mill.write(texts)
    manifest = mill.run(tokenizer={"kind": kind, "max_size": 400})
    theirs = AutoTokenizer.from_pretrained(mill.out / "tokenizer")
    as_text = {"split_special_tokens": True} if kind == "bpe" else {}
    assert theirs(texts, **as_text)["input_ids"] == mill.ids() == reference_ids(mill.out / "tokenizer", texts)
    assert theirs.eos_token_id == manifest.tokenizer.eos_id == (0 if kind == "bpe" else 3)


def test_no_tokenizer_json_is_written_where_it_could_differ(tmp_path):
    CountedTokenizer(normalize="lowercase").fit(["ΟΔΟΣ"]).save(tmp_path)
    assert not (tmp_path / "tokenizer.json").exists()
    assert load_tokenizer(tmp_path).encode("οδος") == [4]


@pytest.mark.parametrize(
    ("normalize", "text", "expected"),
    [
        (["casefold"], "Straße Ab", [("strasse", "Straße"), ("ab", "Ab")]),
        (["strip_accents", "lowercase"], "Cafe\u0301 É 한", [("cafe", "Cafe\u0301"), ("e", "É"), ("한", "한")]),
        (["collapse_whitespace", "nfkc"], "ﬁn \n\t ①!", [("fin", "ﬁn"), ("1", "①"), ("!", "!")]),
        ([lambda text: text.replace("&amp;", "&")], "a &amp; b", [("a", "a"), ("&", "&"), ("b", "b")]),
    ],
)
def test_offsets_point_into_the_original_text(normalize, text, expected):
    tokens = CountedTokenizer(normalize=normalize).fit([text]).tokenize(text)
    assert [(token.token, text[token.start : token.end]) for token in tokens] == expected


def test_a_user_s_own_pre_tokenizer_and_a_growing_vocabulary(tmp_path):
    tokenizer = CountedTokenizer(vocabulary=Vocabulary(["b", "<eos>", "b"]), pre_tokenizer=str.split)
    assert tokenizer.encode("a, b <eos>") == [1, 4, 1]
    assert (tokenizer.vocabulary.add("a,"), tokenizer.vocabulary.extend(["b", "c"])) == (5, [4, 6])
    assert pickle.loads(pickle.dumps(tokenizer)).encode("a, b c") == tokenizer.encode("a, b c") == [5, 4, 6]
    assert (tokenizer.size, tokenizer.token_to_id("c")) == (7, 6)
    tokenizer.save(tmp_path)
    assert Vocabulary.load(tmp_path).tokens == tokenizer.vocabulary.tokens
    with pytest.raises(SettingError, match="Python function"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("options", [{"kind": "words"}, {"kind": "chars"}, {"kind": "regex", "pattern": r"\w+"}])
def test_a_tokenizer_that_has_counted_nothing_says_what_to_do(tmp_path, options):
    unfitted = CountedTokenizer(**options)
    unfitted.save(tmp_path)
    for tokenizer in (
        unfitted,
        pickle.loads(pickle.dumps(unfitted)),
        load_tokenizer(tmp_path),
        CountedTokenizer(**options).fit([""]),
        CountedTokenizer(**options, vocabulary=Vocabulary()),
    ):
        for call, text in [
            (tokenizer.encode, "a"),
            (tokenizer.tokenize, "a"),
            (tokenizer.encode_arrow, strings(["a"])),
            (tokenizer.engine.encode, strings(["a"])),
        ]:
            with pytest.raises(SettingError, match=r"counted nothing.*fit\(texts\)"):
                call(text)
        assert tokenizer.has_special_text(strings(["a <eos>", "b"])).tolist() == [True, False]
    unfitted.encode_batch([""])
    assert unfitted.encode_batch(["a"]).input_ids.tolist() == [[4]]


def test_limits_that_let_no_token_in_are_no_error(mill):
    tokenizer = CountedTokenizer(min_freq=5).fit(["a b"])
    tokenizer.save(mill.folder / "rare")
    assert tokenizer.encode("a") == load_tokenizer(mill.folder / "rare").encode("a") == [1]
    mill.write(["a b"])
    mill.run(tokenizer={"kind": "words", "min_freq": 5})
    assert mill.ids() == [[1, 1]]


def test_line_breaks_are_tokens_in_parquet_but_not_in_a_list(tmp_path):
    tokenizer = CountedTokenizer("chars").fit(["a\r\n\nb"])
    tokenizer.save(tmp_path)
    assert load_tokenizer(tmp_path).encode("a\r\n\nb") == [6, 5, 4, 4, 7]
    with pytest.raises(SettingError, match="line break"):
        tokenizer.vocabulary.save_lines(tmp_path / "list.txt")
    Vocabulary([" ", "é"]).save_lines(tmp_path / "list.txt")
    assert Vocabulary.load(tmp_path / "list.txt").tokens == [*RESERVED, " ", "é"]


def test_a_list_of_tokens_loads_with_a_counted_kind(mill):
    mill.write(["b a c"])
    (mill.folder / "words").write_bytes(b"\xef\xbb\xbfa \r\n<unk>\r\n\r\nb\r\na")
    mill.run(tokenizer={"kind": "words", "path": "words"})
    assert mill.ids() == [[5, 4, 1]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "regex", "pattern": "(a"}, r"tokenizer\.pattern: the pattern '\(a' is not valid"),
        ({"kind": "words", "max_size": 3}, r"tokenizer\.max_size: .* 4"),
        ({"kind": "words", "min_freq": 0}, r"tokenizer\.min_freq: .* 1"),
        ({"kind": "words", "normalize": ["lower"]}, r"Did you mean 'lowercase'"),
        ({"kind": "bpe", "max_size": 256}, r"tokenizer\.max_size: .* 257"),
        ({"kind": "bpe", "special_tokens": ["PAD"]}, r"tokenizer\.special_tokens: .*could also be learned"),
    ],
)
def test_wrong_settings_are_refused_by_name(mill, settings, message):
    with pytest.raises(SettingError, match=message):
        mill.run(tokenizer=settings)


def test_a_pattern_that_runs_away_is_stopped(mill, monkeypatch):
    monkeypatch.setattr("tokenmill.learning.splitters._SECONDS", 0.2)
    mill.write(["fine", "a" * 80 + "!"])
    with pytest.raises(DataError, match=r"a\.jsonl, line 2: tokenizer\.pattern .* ran away"):
        mill.run(tokenizer={"kind": "regex", "pattern": "(a|aa)+$"})


def test_the_vocab_command_builds_what_a_run_then_keeps(mill):
    mill.write(["b a b c a d"])
    said = cli("vocab", mill.job(tokenizer={"kind": "words", "max_size": 7})).stdout
    assert "7 ids from 4 distinct tokens, covering 83.33%" in said
    assert "16.67%" in said
    written = (mill.out / "tokenizer/vocabulary.parquet").stat().st_mtime_ns
    with pytest.raises(SettingError, match="--overwrite"):
        mill.run(tokenizer={"kind": "words"})
    mill.run(tokenizer={"kind": "words", "max_size": 7}, layout={"append_eos": True})
    assert mill.ids() == [[5, 4, 5, 6, 4, 1, 3]]
    assert (mill.out / "tokenizer/vocabulary.parquet").stat().st_mtime_ns == written


@pytest.mark.kernels
def test_a_text_of_more_chunks_than_are_cut_at_once_is_counted_whole():
    texts = [" ".join(f"w{number % 997}" for number in range(count)) for count in (200_000, 5, 70_000)]
    vocabulary = CountedTokenizer("words").fit(texts).vocabulary
    assert dict(zip(vocabulary.tokens[4:], vocabulary.counts[4:], strict=True)) == Counter(" ".join(texts).split())


@pytest.mark.kernels
def test_words_that_evict_each_other_are_counted_exactly(rng):
    words = [f"{number:x}".ljust(number % 20, "z") for number in range(100_000)]
    texts = [" ".join(rng.choices(words, k=50_000)) + " \0 \0\0" + "\0" * 16 for _ in range(4)]
    vocabulary = CountedTokenizer("words").fit(texts).vocabulary
    assert list(zip(vocabulary.tokens, vocabulary.counts, strict=True)) == by_counter(texts, WORDS)
