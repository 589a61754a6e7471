"""MB/s of one engine on one core, with cold caches: one_core.py ENGINE CORPUS TOKENIZER_JSON.

Every engine gets the same batches, already in memory in the form that suits it. Of a large corpus, every
fourth file is taken.
"""

import os
import sys
import time
from pathlib import Path

from peers import texts_of

BATCH_CHARS = 4_000_000


def tokenmill_engine(path):
    import tokenmill
    from tokenmill.kernels.spans import strings

    return strings, tokenmill.load_tokenizer(path, add_special_tokens=False).encode_arrow


def tokenizers_engine(path):
    import tokenizers

    tokenizers.set_max_threads(1)
    engine = tokenizers.Tokenizer.from_file(path).compile()
    return list, lambda batch: engine.encode_batch(batch, add_special_tokens=False)


def gigatoken_engine(path):
    import gigatoken

    engine = gigatoken.Tokenizer(path)
    return lambda batch: [text.encode() for text in batch], lambda batch: engine.encode_batch(batch, parallel=False)


def tokie_engine(path):
    import tokie

    engine = tokie.Tokenizer.from_json(path)
    return list, lambda batch: engine.encode_batch(batch, add_special_tokens=False)


def batches_of(files):
    batch, size = [], 0
    for text in (text for file in files for text in texts_of(file)):
        batch.append(text)
        size += len(text)
        if size >= BATCH_CHARS:
            yield batch
            batch, size = [], 0
    yield batch


def main(name, corpus, tokenizer):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    prepare, encode = globals()[f"{name}_engine"](tokenizer)
    files = sorted(Path(corpus).iterdir())
    batches = list(batches_of(files[::4] if len(files) > 8 else files))
    size = sum(len(text.encode()) for batch in batches for text in batch)
    batches = list(map(prepare, batches))
    encode(prepare(["Load the code é."]))
    started = time.perf_counter()
    for batch in batches:
        encode(batch)
    print(size / 1e6 / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
