"""Single calls from Python, in times those of `tokenizers`: calls.py CORPUS TOKENIZER_FOLDER.

Both get the same texts, as varied as the corpus, and have seen them once before the round that counts.
"""

import json
import sys
import time
from pathlib import Path

import tokenizers

import tokenmill
from peers import texts_of

LONG_CHARS = 20_000
ROUNDS = 7


def samples(corpus):
    text = "\n".join(list(texts_of(min(Path(corpus).iterdir())))[::50])
    words = text.split()
    return {
        "three words": [" ".join(words[start : start + 3]) for start in range(0, 30_000, 100)],
        "20 kB": [text[start : start + LONG_CHARS] for start in range(0, 5 * LONG_CHARS, LONG_CHARS)],
    }


def seconds(call, arguments):
    started = time.perf_counter()
    for argument in arguments:
        call(argument)
    return time.perf_counter() - started


def ratio(ours, theirs, arguments):
    rounds = [(seconds(ours, arguments), seconds(theirs, arguments)) for _ in range(ROUNDS)]
    our_times, their_times = zip(*rounds, strict=True)
    return round(min(our_times) / min(their_times), 2)


def main(corpus, folder):
    ours = tokenmill.load_tokenizer(folder)
    theirs = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json")))

    def their_tokens(text):
        found = theirs.encode(text, add_special_tokens=False)
        return found.ids, found.tokens, found.offsets

    ratios = {}
    for name, texts in samples(corpus).items():
        ratios[f"encode, {name}"] = ratio(ours.encode, lambda text: theirs.encode(text).ids, texts)
        ratios[f"tokenize, {name}"] = ratio(ours.tokenize, their_tokens, texts)
        ratios[f"decode, {name}"] = ratio(ours.decode, theirs.decode, list(map(ours.encode, texts)))
    print(json.dumps(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
