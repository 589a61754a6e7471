import json
import random
from itertools import filterfalse

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from families import SENTENCEPIECE, family
from reference import T5, assert_same_ids, definition, reference, reference_ids
from texts import PROSE, awkward, documents, every_char
from tokenmill import load_tokenizer

pytestmark = pytest.mark.kernels

SPACES = [f"{start}{' ' * count}{end}" for count in range(40) for start in ("", "a\n", "▁") for end in ("", "b", "<s>")]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
MARKING = normalizers.Replace(" ", "▁")


def places(tokenizer, text):
    return [(token.id, token.start, token.end) for token in tokenizer.tokenize(text)]


def assert_same(folder, texts, engine, offsets_of=lambda text: True):
    for literal in (True, False):
        ours = load_tokenizer(folder, special_text="literal" if literal else "parse")
        assert ours.engine.name == engine
        assert_same_ids(ours, texts, reference_ids(folder, texts, literal))
        for text in filter(offsets_of, texts[:150] + SPACES[:40]):
            theirs = reference(folder, literal).encode(text, add_special_tokens=False)
            assert places(ours, text) == [(id_, *at) for id_, at in zip(theirs.ids, theirs.offsets, strict=True)], text
            assert ours.decode(theirs.ids) == reference(folder, False).decode(theirs.ids)


@pytest.mark.parametrize("name", SENTENCEPIECE)
def test_each_spelling_gives_the_reference_s_ids_offsets_and_text(name):
    texts = [*awkward(1, 1500), *SPACES, *every_char(1)[::3], PROSE, "中" * 30_000, "ab" * 50_000, " " * 70_001]
    assert_same(family(name), texts, "compiled SentencePiece BPE")


def test_a_known_sentence():
    assert load_tokenizer(family("mistral")).encode("Hello world") == [1, 22557, 1526]


def dense(seed, count):
    rng = random.Random(seed)
    bits = [*"   ▁\n\tab1.>中é☃", "<s>", "<x>", "<0x41>", "<unk>"]
    return ["".join(rng.choices(bits, k=rng.randrange(70))) for _ in range(count)]


def trained(kind, falls_back):
    """Its tokens cross spaces and every other boundary, so that a wrong cut changes the ids."""
    texts = [text.replace(" ", "▁").replace("☃", "").replace("<", "") for text in dense(0, 400)]
    special = ["<unk>", "<s>"]
    if kind == "BPE":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
        tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=400, special_tokens=special))
    else:
        tokenizer = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(vocab_size=200, special_tokens=special, unk_token="<unk>")
        tokenizer.train_from_iterator(texts, trainer)
    parsed = json.loads(tokenizer.to_str())
    model = parsed["model"]
    model["byte_fallback"] = falls_back
    if falls_back and kind == "BPE":
        model["vocab"] |= {piece: id_ for id_, piece in enumerate(BYTES, len(model["vocab"]))}
    elif falls_back:
        model["vocab"] += [[piece, 0.0] for piece in BYTES]
    return Tokenizer.from_str(json.dumps(parsed))


PIPELINES = {
    "first": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "always, split": (None, pre_tokenizers.Metaspace(prepend_scheme="always", split=True)),
    "never": (None, pre_tokenizers.Metaspace(prepend_scheme="never", split=False)),
    "prepend": (normalizers.Sequence([normalizers.Prepend("▁"), MARKING]), None),
    "split at no space": (MARKING, pre_tokenizers.Split(" ", "merged_with_previous")),
    "squeezed": (
        normalizers.Sequence([normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")]),
        pre_tokenizers.Metaspace(),
    ),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("falls_back", [True, False], ids=["bytes", "unknown"])
@pytest.mark.parametrize("kind", ["BPE", "Unigram"])
def test_any_vocabulary_after_any_pipeline(tmp_path, kind, falls_back, pipeline):
    theirs = trained(kind, falls_back)
    theirs.normalizer, theirs.pre_tokenizer = PIPELINES[pipeline]
    theirs.add_tokens([AddedToken("<x>", normalized=pipeline != "squeezed"), AddedToken("\t\t", normalized=False)])
    theirs.save(str(tmp_path / "tokenizer.json"))
    name = "compiled SentencePiece BPE" if kind == "BPE" else "compiled Unigram"
    # A piece such as <0x41> can't be told from the byte by its id. The library's places slip among unknown characters.
    assert_same(tmp_path, dense(1, 600) + SPACES, name, lambda text: "<" not in text and (falls_back or kind != "BPE"))


@pytest.mark.slow
@pytest.mark.parametrize("falls_back", [True, False], ids=["bytes", "unknown"])
@pytest.mark.parametrize("squeezes", [True, False], ids=["squeezed", "split at white space"])
def test_unigram_after_precompiled_rules(tmp_path, falls_back, squeezes):
    parsed = json.loads(definition(T5))
    if falls_back:
        parsed["model"]["vocab"] += [[piece, 0.0] for piece in BYTES]
        parsed["model"]["byte_fallback"] = True
    if squeezes:
        squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
        parsed["normalizer"] = {"type": "Sequence", "normalizers": [parsed["normalizer"], squeeze]}
        parsed["pre_tokenizer"] = parsed["pre_tokenizer"]["pretokenizers"][1]
    (tmp_path / "tokenizer.json").write_text(json.dumps(parsed))
    ordinary = [*documents(20), PROSE, "☃ ☃☃  Ｆull 😀"]
    texts = list(filterfalse(load_tokenizer(T5).is_disputed, awkward(2, 1000)))
    assert_same(tmp_path, [*ordinary, *texts, "\ufdfa" * 9000], "compiled Unigram", lambda text: text in ordinary)


def test_what_is_not_compiled_is_named(tmp_path):
    theirs = trained("BPE", falls_back=True)
    theirs.normalizer = normalizers.Sequence([normalizers.Lowercase(), MARKING])
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours = load_tokenizer(tmp_path)
    assert ours.engine.name.endswith("(not compiled because of its Lowercase normalizer)")
    assert ours.encode("A b") == theirs.encode("A b").ids
