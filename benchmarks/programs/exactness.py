"""Compare Tokenmill with independent answers on samples of real corpora: exactness.py CORPUS...

Prints a line for each comparison, and exits with 1 if any differs.
"""

import random
import sys
from collections import Counter
from pathlib import Path

import regex

import tokenmill
from peers import WORDS, texts_of
from tokenmill.kernels.spans import strings

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import families
import reference

PUBLISHED = [reference.GPT2, reference.ROBERTA, reference.SMOLLM, reference.MODERNBERT]
PUBLISHED += [reference.BERT, reference.BERT_CASED, reference.BERT_MULTILINGUAL, reference.XLMR, reference.T5]
SAMPLE_CHARS, LONGEST = 4_000_000, 20_000


def sample(corpus):
    rng, files = random.Random(0), sorted(Path(corpus).iterdir())
    texts = [text[:LONGEST] for file in rng.sample(files, min(6, len(files))) for text in texts_of(file)]
    return rng.sample(texts, SAMPLE_CHARS * len(texts) // sum(map(len, texts)))


def comparisons(samples):
    for name in (*PUBLISHED, *map(families.family, families.BYTE_LEVEL + families.SENTENCEPIECE)):
        ours = tokenmill.load_tokenizer(name)
        for corpus, texts in samples.items():
            same = ours.encode_arrow(strings(texts)).to_pylist() == reference.reference_ids(name, texts)
            yield f"{Path(name).name} on {corpus}, {ours.engine.name}", same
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
    differing = 0
    for what, same in comparisons({Path(corpus).name: sample(corpus) for corpus in corpora}):
        print(f"  {'same     ' if same else 'DIFFERENT'} {what}", flush=True)
        differing += not same
    sys.exit(bool(differing))


if __name__ == "__main__":
    main(sys.argv[1:])
