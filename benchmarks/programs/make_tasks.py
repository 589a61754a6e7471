"""The prose corpus as passages, as pairs of half-passages, and as tagged words: make_tasks.py PROSE FOLDER."""

import json
import sys
from itertools import cycle, islice
from pathlib import Path

from peers import texts_of

WORDS = 100


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def main(prose, folder):
    for file in sorted(prose.iterdir()):
        words = " ".join(texts_of(file)).split()
        passages = [words[start : start + WORDS] for start in range(0, len(words), WORDS)]
        plain = [{"text": " ".join(passage)} for passage in passages]
        halves = ((passage[: WORDS // 2], passage[WORDS // 2 :]) for passage in passages)
        tagged = ({"words": one, "tags": ["NAME" if word.istitle() else "O" for word in one]} for one in passages)
        plain_size = write(folder / "plain" / file.name, plain)
        write(
            folder / "pairs" / file.name, ({"text": " ".join(one), "other": " ".join(other)} for one, other in halves)
        )
        tagged_size = write(folder / "tags" / file.name, tagged)
        write(folder / "plain-as-tags" / file.name, islice(cycle(plain), len(plain) * tagged_size // plain_size))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
