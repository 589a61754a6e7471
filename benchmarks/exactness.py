"""Compare Tokenmill with independent answers on samples of real corpora: exactness.py CORPUS...

Prints a line for each comparison, and exits with 1 if any differs.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import regex
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import tokenmill
from peers import WORDS, texts_of
from tokenmill.kernels.spans import strings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import reference
import split_patterns

PUBLISHED = [reference.GPT2, reference.ROBERTA, reference.SMOLLM, reference.MODERNBERT]
PUBLISHED += [reference.BERT, reference.BERT_CASED, reference.BERT_MULTILINGUAL, reference.XLMR, reference.T5]
FAMILIES = {"Llama 3": split_patterns.LLAMA3, "Qwen 2": split_patterns.QWEN2, "o200k": split_patterns.O200K}
SAMPLE_CHARS, LONGEST = 4_000_000, 20_000


def sample(corpus):
    rng, files = random.Random(0), sorted(Path(corpus).iterdir())
    texts = [text[:LONGEST] for file in rng.sample(files, min(6, len(files))) for text in texts_of(file)]
    return rng.sample(texts, SAMPLE_CHARS * len(texts) // sum(map(len, texts)))


def train(family, texts, folder, size=16000):
    tokenizer = Tokenizer(models.BPE(ignore_merges=family != "Qwen 2"))
    tokenizer.normalizer = normalizers.NFC() if family == "Qwen 2" else None
    split = pre_tokenizers.Split(Regex(FAMILIES[family]), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def comparisons(samples, scratch):
    training = [text for texts in samples.values() for text in texts[::2]]
    trained = {family: train(family, training, scratch / family) for family in FAMILIES}
    for name, path in (dict(zip(PUBLISHED, PUBLISHED, strict=True)) | trained).items():
        ours = tokenmill.load_tokenizer(path)
        for corpus, texts in samples.items():
            same = ours.encode_arrow(strings(texts)).to_pylist() == reference.reference_ids(path, texts)
            yield f"{name} on {corpus}, {ours.engine.name}", same
    for kind, pattern in (("words", WORDS), ("chars", "(?s).")):
        for corpus, texts in samples.items():
            ours = tokenmill.CountedTokenizer(kind).fit(texts).vocabulary
            counts = Counter(token for text in texts for token in regex.findall(pattern, text))
            ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0].encode()))
            yield (
                f"{kind} on {corpus}, against a Counter",
                list(zip(ours.tokens, ours.counts, strict=True))[4:] == ranked,
            )


def main(corpora):
    with tempfile.TemporaryDirectory() as scratch:
        differing = 0
        for what, same in comparisons({Path(corpus).name: sample(corpus) for corpus in corpora}, Path(scratch)):
            print(f"  {'same     ' if same else 'DIFFERENT'} {what}", flush=True)
            differing += not same
    sys.exit(bool(differing))


if __name__ == "__main__":
    main(sys.argv[1:])
