"""A job that has every stage."""

import gzip

from jobs import jsonl
from likeness import edited, real_texts

STEP = "def lower(batch):\n    return batch.with_texts(text.lower() for text in batch.texts.to_pylist())\n"


def recipe(mill, corpus="corpus", count=40, shard_size=15_000):
    """Writes the job's files, and gives its sections. `corpus` is where it is to read those of `mill.corpus`."""
    texts = real_texts(count)
    web = [*texts[: count // 2], "short", *(edited(text, 1, 0) for text in texts[::5]), texts[3]]
    mill.write(web, "web.jsonl")
    mill.write(gzip.compress(jsonl(texts[count // 2 :]), compresslevel=0), "books.jsonl.gz")
    (mill.folder / "exam.txt").write_text(texts[1][:300])
    (mill.folder / "steps.py").write_text(STEP)
    sources = {
        "web": {"path": f"{corpus}/web.jsonl", "weight": 1},
        "books": {"path": f"{corpus}/books.jsonl.gz", "weight": 3},
    }
    return {
        "input": {"path": None, "sources": sources, "tokens": 700 * count, "max_epochs": 4},
        "clean": {"min_tokens": 9, "steps": "steps.py:lower", "exclude": "exam.txt", "duplicates": "near"},
        "layout": {"kind": "packed", "length": 64},
        "output": {"shard_size": shard_size, "splits": {"validation": 0.2}},
    }
