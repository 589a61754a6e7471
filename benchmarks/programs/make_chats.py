"""The prose corpus as conversations, the same text as plain documents, and a tokenizer: make_chats.py PROSE FOLDER.

Each conversation has six messages of 500 characters. The tokenizer is Qwen 2's, with Qwen 3's chat template.
"""

import json
import sys
from pathlib import Path

from peers import texts_of

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from conversations import say, source_of, with_template
from families import family

MESSAGE_CHARS = 500
ROLES = ("user", "assistant") * 3


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def main(prose, folder):
    for file in sorted(prose.iterdir()):
        text = " ".join(texts_of(file))
        contents = [text[start : start + MESSAGE_CHARS].strip() for start in range(0, len(text), MESSAGE_CHARS)]
        groups = list(zip(*[iter(contents)] * len(ROLES), strict=False))
        write(folder / "messages" / file.name, ({"messages": list(map(say, ROLES, group))} for group in groups))
        write(folder / "plain" / file.name, ({"text": "\n".join(group)} for group in groups))
    with_template(family("qwen2"), folder / "tokenizer", source_of("qwen3"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
