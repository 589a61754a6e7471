"""Trained BPE and Unigram, extending a tokenizer, and comparing some."""

import importlib.util
import json
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import regex
import tokenizers

import families
from conversations import ANSWER, ASK, source_of
from jobs import call, hashes
from reference import GPT2, reference_ids
from texts import PROSE, awkward, documents
from tokenmill import DataError, SettingError, load_tokenizer
from tokenmill.engines.byte_level import ALPHABET
from tokenmill.kernels.spans import strings
from tokenmill.learning import ranking
from tokenmill.learning.subwords.pieces import sample_of, weights_in
from tokenmill.learning.subwords.recipe import PATTERNS
from tokenmill.loading import loader
from tokenmill_beam.encoding.tokenizer_choice import recipe_of
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_run.launch import build_tokenizer

TEXTS = [*documents(300), PROSE, "It's 1234567 O'Clock.\r\n\r\n  HTTPServer/path\n" * 3]
UNSEEN = [" ".join(documents(300, seed=1)), *awkward(5, 200)]


def foreign(seed, count, letters="აბგდევზთიკლმნოპ"):
    """Texts of a made-up language, whose words are the same for any seed."""
    words = ["".join(random.Random(number).choices(letters, k=2 + number % 6)) for number in range(300)]
    rng = random.Random(seed)
    return [" ".join(rng.choices(words, [1 / rank for rank in range(1, 301)], k=30)) + "." for _ in range(count)]


def trained(mill, name="out", workers=2, shard_size=None, input=None, **settings):
    sections = {"input": input or {}, "output": {"path": name, "shard_size": shard_size}}
    job = mill.job(tokenizer=settings, runner={"workers": workers}, **sections)
    return loader.shared(build_tokenizer(JobFile(job), overwrite=True)[1])


def assert_same_everywhere(folder, texts):
    from transformers import AutoTokenizer

    ours = load_tokenizer(folder, special_text="parse")
    assert "compiled" in ours.engine.name
    ids = list(map(ours.encode, texts))
    assert ids == [one.ids for one in tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode_batch(texts)]
    assert ids == AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]


def train_by_hand(texts, pattern, most, least):
    pieces = Counter(tuple(piece.encode()) for text in texts for piece in regex.findall(pattern, text))
    tokens, merges = list(ALPHABET), []
    while len(merges) < most:
        pairs = Counter()
        for piece, count in pieces.items():
            for pair in pairwise(piece):
                pairs[pair] += count
        best = min(pairs, key=lambda pair: (-pairs[pair], pair), default=None)
        if best is None or pairs[best] < least:
            break
        old, new = "".join(map(chr, best)), chr(len(tokens))
        pieces = {tuple(map(ord, "".join(map(chr, piece)).replace(old, new))): n for piece, n in pieces.items()}
        merges.append([tokens[best[0]], tokens[best[1]]])
        tokens.append("".join(merges[-1]))
    return merges


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "pattern"), list(enumerate([*PATTERNS, r"\S+|\s+"])))
def test_training_makes_the_merges_of_the_definition(seed, pattern):
    rng = random.Random(seed)
    texts = [*TEXTS[-2:], *("".join(rng.choices("aaabB1 é\n.", k=300)) for _ in range(8))]
    recipe = recipe_of(TokenizerSettings(kind="bpe", pattern=pattern, max_size=257 + 150, min_freq=seed + 1))
    files = recipe.learn(ranking.top_of(recipe.count(strings(texts)), recipe.best))
    wanted = train_by_hand(texts, PATTERNS.get(pattern, pattern), 150, seed + 1)
    assert json.loads(files["tokenizer.json"])["model"]["merges"] == wanted


def test_the_named_patterns_are_those_of_their_makers():
    theirs = {
        "llama3": families.llama3_pattern(),
        "qwen2": families.qwen2_pattern(),
        "o200k": families.llama4_pattern(),
    }
    assert {name: PATTERNS[name] for name in theirs} == theirs


@pytest.mark.parametrize("pattern", PATTERNS)
def test_bpe_compresses_as_well_as_the_library_s_and_does_not_depend_on_workers(mill, pattern):
    mill.write(TEXTS)
    settings = {"kind": "bpe", "max_size": 450, "special_tokens": ["[PAD]", "[EOS]"], "pattern": pattern}
    ours = trained(mill, shard_size=5000, **settings)
    assert ours.spec.files == trained(mill, "other", workers=1, **settings).spec.files
    assert (ours.size, ours.pad_id, ours.eos_id) == (450, 0, 1)
    assert_same_everywhere(mill.out / "tokenizer", UNSEEN)
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    theirs.pre_tokenizer = tokenizers.Tokenizer.from_file(str(mill.out / "tokenizer/tokenizer.json")).pre_tokenizer
    options = {"special_tokens": ["[PAD]", "[EOS]"], "initial_alphabet": list(ALPHABET), "show_progress": False}
    theirs.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(vocab_size=450, min_frequency=2, **options))
    assert len(ours.encode(UNSEEN[0])) <= 1.005 * len(theirs.encode(UNSEEN[0]).ids)


def test_nfc_applies_to_counting_and_to_encoding(mill):
    mill.write(["cafe\u0301", "caf\u00e9"])
    tokenizer = trained(mill, kind="bpe", normalize="nfc", max_size=300)
    assert [len(tokenizer.encode(text)) for text in ("cafe\u0301", "caf\u00e9")] == [1, 1]
    assert_same_everywhere(mill.out / "tokenizer", ["cafe\u0301 noir"])


def test_a_sample_is_the_same_in_steps_keeps_the_frequent_and_stands_for_the_rare():
    counts = np.array([1000] * 50 + [1] * 20_000)
    table = pa.table({"token": strings(f"{number:08}" for number in range(len(counts))), "count": counts})
    sample = sample_of(table, 16_000)
    in_steps = sample_of(pa.concat_tables(sample_of(table[at : at + 7000], 16_000) for at in (0, 7000, 14_000)), 16_000)
    assert in_steps.sort_by("token") == sample.sort_by("token")
    assert len(sample) == 2000
    assert sample["count"].to_pylist().count(1000) == 50
    assert weights_in(sample, 16_000).sum() == pytest.approx(counts.sum(), rel=0.02)


def test_too_many_pieces_are_sampled_alike_by_any_workers(mill):
    mill.write(foreign(0, 300))
    settings = {"kind": "bpe", "max_size": 400, "max_pieces": 2500}
    sampled = trained(mill, shard_size=9000, **settings)
    assert sampled.spec.files == trained(mill, "other", workers=1, **settings).spec.files
    assert "a sample of" in call("vocab", mill.job(tokenizer=settings, output={"path": "third"}))
    whole = trained(mill, "whole", kind="bpe", max_size=400)
    unseen = " ".join(foreign(1, 50))
    assert len(whole.encode(unseen)) < len(sampled.encode(unseen)) < 1.1 * len(whole.encode(unseen))


def test_a_weighted_source_counts_as_if_it_were_repeated(mill):
    small, large = ["ab ab ac ac"], ["xy xy xy xz"] * 10
    mill.write(small, "small.jsonl")
    mill.write(large, "large.jsonl")
    sources = {
        name: {"path": f"corpus/{name}.jsonl", "weight": weight} for name, weight in (("small", 2), ("large", 1))
    }
    trained(mill, input={"path": None, "sources": sources}, kind="bpe", max_size=263, weighted=True)
    merges = json.loads((mill.out / "tokenizer/tokenizer.json").read_text())["model"]["merges"]
    assert merges == train_by_hand(small * 20 + large, PATTERNS["gpt2"], 6, 2)
    assert merges != train_by_hand(small + large, PATTERNS["gpt2"], 6, 2)


@pytest.mark.parametrize("name", ["tiny", "mistral", pytest.param("llama3", marks=pytest.mark.slow)])
def test_extending_moves_no_id_reaches_every_new_token_and_never_costs_one(mill, name):
    base = str(mill.tokenizer if name == "tiny" else families.family(name))
    mill.write([*foreign(0, 200), PROSE])
    mill.run(tokenizer={"kind": "bpe", "extend": base, "add": 200})
    folder = mill.out / "tokenizer"
    old, new = (tokenizers.Tokenizer.from_file(f"{one}/tokenizer.json") for one in (base, folder))
    assert old.get_vocab().items() <= new.get_vocab().items()
    added = pq.read_table(folder / "new_tokens.parquet").to_pylist()
    first = max(old.get_vocab().values()) + 1
    assert [one["id"] for one in added] == list(range(first, first + 200))
    for one in added:
        assert [token.id for token in new.model.tokenize(one["token"])] == [one["id"]]
        assert [token.id for token in old.model.tokenize(one["token"])] == one["old_ids"]
    texts = [*foreign(1, 20), *UNSEEN]
    before, after = (np.array(list(map(len, reference_ids(one, texts)))) for one in (base, folder))
    assert (after <= before).all()
    assert after[:20].sum() < 0.5 * before[:20].sum()
    assert_same_everywhere(folder, texts)
    assert "resize_token_embeddings" in (mill.out / "README.md").read_text()


def test_unigram_gives_back_any_text_and_does_not_depend_on_workers(mill):
    mill.write([*foreign(0, 300), PROSE, *["only\n\t\tfrom"] * 99])
    settings = {"kind": "unigram", "max_size": 500, "special_tokens": ["<s>", "</s>"]}
    ours = trained(mill, shard_size=9000, **settings)
    assert ours.spec.files == trained(mill, "other", workers=1, **settings).spec.files
    assert (ours.size, ours.bos_id, ours.eos_id) == (500, 0, 1)
    texts = [*foreign(1, 20), "  two\tspaces\n\n<0x41> 語"]
    assert ours.decode_batch(list(map(ours.encode, texts))) == texts
    assert list(map(ours.id_to_token, ours.encode("only\n\t\tfrom"))) == ["only", "\n\t", "\t", "from"]
    assert len(ours.encode(texts[0])) < 2 * len(texts[0].split())
    assert_same_everywhere(mill.out / "tokenizer", [*texts, *UNSEEN])


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_trained_tokenizer_has_the_job_s_chat_template_and_encodes_its_conversations(mill, kind):
    from transformers import AutoTokenizer

    (mill.folder / "chat.jinja").write_text(source_of("qwen3"))
    mill.write([{"messages": [ASK, ANSWER]}] * 5)
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    settings = {"kind": kind, "max_size": 330, "special_tokens": special, "chat_template": "chat.jinja"}
    mill.run(input={"messages": "messages"}, tokenizer=settings)
    theirs = AutoTokenizer.from_pretrained(mill.out / "tokenizer")
    assert mill.ids()[0] == theirs.apply_chat_template([ASK, ANSWER], return_dict=True)["input_ids"]
    assert theirs.eos_token == "<|im_end|>"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"pattern": "lama3"}, "tokenizer.pattern.*'llama3'"),
        ({"pattern": "llama-3"}, "tokenizer.pattern.*'llama3'"),
        ({"pattern": "qwen2.5"}, "tokenizer.pattern.*'qwen2'"),
        ({"extend": GPT2, "add": 5, "special_tokens": ["hello"]}, "could also be learned from text"),
        ({"extend": GPT2, "add": 5, "special_tokens": ["_pad"]}, "could also be learned from text"),
        ({"extend": GPT2, "add": 5, "pattern": "llama3"}, "tokenizer.pattern"),
        ({"pattern": r"(\w)\1|."}, "tokenizer.pattern.*can't be compiled"),
        ({"pattern": "(a"}, "tokenizer.pattern"),
        ({"normalize": "nfkc"}, "can only be nfc"),
        ({"weighted": True}, "needs input.sources"),
        ({"add": 5}, "tokenizer.extend: is required"),
        ({"extend": "google-bert/bert-base-uncased", "add": 5}, "tokenizer.extend.*only BPE"),
        ({"kind": "unigram"}, r"pip install.*sentencepiece"),
    ],
)
def test_what_can_t_be_trained_is_refused_before_any_work(mill, monkeypatch, settings, complaint):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: name != "sentencepiece" and find(name, *more))
    mill.write(TEXTS[:5])
    with pytest.raises(SettingError, match=complaint):
        mill.run(tokenizer={"kind": "bpe"} | settings)
    assert not mill.out.exists()


def test_more_new_tokens_than_the_corpus_gives_stop_the_job_before_it_encodes(mill):
    mill.write(foreign(0, 3))
    settings = {"kind": "bpe", "extend": str(mill.tokenizer)}
    with pytest.raises(SettingError, match="the input is too small"):
        mill.run(tokenizer=settings | {"add": 5000})
    with pytest.raises(DataError, match=r"tokenizer.add is 300, and the corpus only gives \d+"):
        mill.run(tokenizer=settings | {"add": 300})
    assert not (mill.out / "train").exists()
    assert "the corpus only gives" in call("plan", mill.job(tokenizer=settings | {"add": 300}), status=1)


def test_pieces_that_are_all_too_long_stop_the_job(mill):
    mill.write([text * 20 for text in foreign(0, 9)])
    with pytest.raises(DataError, match="every piece is too long"):
        mill.run(tokenizer={"kind": "bpe", "pattern": r"[\s\S]+", "max_pieces": 1024})


def test_unigram_learns_from_a_word_of_any_length(mill):
    mill.write(["abc" * 2000])
    assert len(trained(mill, kind="unigram", max_size=300).encode("abc" * 20)) < 20


def test_unigram_s_trainer_gets_an_even_sample_of_a_large_corpus(mill, monkeypatch):
    import sentencepiece

    seen = Counter()
    train = sentencepiece.SentencePieceTrainer.train

    def counting(sentence_iterator, **options):
        lines = list(sentence_iterator)
        for word, weight in (line.split("\t") for line in lines):
            seen[word.removesuffix("0")] += int(weight)
        train(sentence_iterator=iter(lines), **options)

    monkeypatch.setattr(sentencepiece.SentencePieceTrainer, "train", counting)
    mill.write(["mill"] * 3000 + ["gear"] * 1000)
    ours = trained(mill, kind="unigram", max_size=300, max_pieces=2000)
    assert seen == pytest.approx({"mill": 1125, "gear": 375}, abs=1)  # 6,000 bytes.
    assert len(ours.encode("millgear")) == 2


def test_other_weights_give_another_vocabulary_after_a_budget_was_refused(mill):
    paths = {"home": mill.write(documents(40), "home.jsonl"), "abroad": mill.write(foreign(0, 40), "abroad.jsonl")}

    def job(weight, tokens):
        sources = {name: {"path": path, "weight": weight if name == "home" else 1} for name, path in paths.items()}
        tokenizer = {"kind": "bpe", "max_size": 400, "weighted": True}
        return {"input": {"path": None, "sources": sources, "tokens": tokens}, "tokenizer": tokenizer}

    with pytest.raises(SettingError, match="too many"):
        mill.run(**job(0.01, 10**6))
    with pytest.raises(SettingError, match=r"What differs: .*home\.weight"):
        mill.run(**job(50, 500))
    mill.run(**job(50, 500), overwrite=True)
    mill.run(**job(50, 500), output={"path": "fresh"})
    assert hashes(mill.out / "tokenizer") == hashes(mill.folder / "fresh/tokenizer")


def test_transformers_knows_every_special_token_and_an_extension_gains_the_roles_that_it_lacks(mill):
    from transformers import AutoTokenizer

    mill.write(TEXTS)
    named = ["<|end|>", "<|pad|>", "<|tool|>"]
    for name, keys, eos in (
        ("new", {"max_size": 300}, "<|end|>"),
        ("more", {"extend": GPT2, "add": 3}, "<|endoftext|>"),
    ):
        trained(mill, name, kind="bpe", special_tokens=named, **keys)
        theirs = AutoTokenizer.from_pretrained(mill.folder / name / "tokenizer")
        assert set(named) <= set(theirs.all_special_tokens)
        assert (theirs.eos_token, theirs.pad_token) == (eos, "<|pad|>")


def test_compare_takes_train_alone_and_needs_no_tokenizer_in_the_job(mill):
    mill.write(TEXTS)
    mill.run(output={"splits": {"test": 0.5}})
    arguments = ["compare", mill.job(output={"splits": {"test": 0.5}}), mill.tokenizer, "--set", "tokenizer=null"]
    [result] = call(*arguments, "--json")["results"]
    assert result["tokens"] == sum(map(len, mill.ids()))
    assert "nothing to compare" in call(*arguments, "--set", "clean.min_chars=100000", status=1)


def test_compare_and_the_report_give_each_source_s_bytes_for_each_token(mill):
    texts = {"home": documents(40), "abroad": foreign(0, 40)}
    sources = {name: {"path": str(mill.write(own, f"{name}.jsonl")), "weight": 1} for name, own in texts.items()}
    job = {"input": {"path": None, "sources": sources}, "tokenizer": {"kind": "bpe", "max_size": 400}}
    mill.run(**job)
    names = [str(mill.tokenizer), str(mill.out / "tokenizer")]
    results = call("compare", mill.job(**job), *names, "--json")["results"]
    found = {(one["tokenizer"], one["source"]): one["bytes_per_token"] for one in results}
    assert found == {
        (name, source): len("".join(own).encode()) / sum(map(len, reference_ids(name, own)))
        for name in names
        for source, own in texts.items()
    }
    assert f"{found[names[1], 'abroad']:.2f}" in call("compare", mill.job(**job), *names)
    page = (mill.out / "report.html").read_text()
    curves = regex.findall(r"Bytes for each token, (\w+).*?([\d.]+) at 257, and ([\d.]+) at 400", page, regex.DOTALL)
    assert [(source, first) for source, first, _ in curves] == [("abroad", "1.00"), ("home", "1.00")]
    assert [float(last) for *_, last in curves] == pytest.approx(
        [found[names[1], one] for one in sorted(texts)], rel=0.05
    )
