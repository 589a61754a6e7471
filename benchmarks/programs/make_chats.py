"""The prose corpus as conversations, as plain documents and as agents' traces, and tokenizers: make_chats.py PROSE OUT.

A conversation has one to eight exchanges. Half have a system message, and three answers in ten have reasoning.
A trace's steps call one of four tools. All have reasoning in a regular one, and half do in an irregular one.
"""

import json
import random
import sys
from itertools import cycle
from pathlib import Path

from peers import texts_of

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from conversations import WEATHER, say, source_of, with_template
from families import family

FAMILIES = {"qwen3": "qwen2", "llama3_1": "llama3", "gptoss": "llama4"}
ARGUMENTS = {"search": ["query"], "read": ["path", "line"], "write": ["path", "text"], "run": ["command"]}
STEPS_IN_A_FILE = 5000
TRACED_FILES = 4


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def passages(text, rng):
    """Stretches of a text, of 500 characters on average. One in ten ends in a line break."""
    start = 0
    while start < len(text):
        end = start + 10 + round(rng.expovariate(1 / 490))
        yield (text[start:end].strip() or "Yes.") + "\n" * (rng.random() < 0.1)
        start = end


def conversations(texts, rng):
    for first in texts:
        messages = [say("system", first)] if rng.random() < 0.5 else []
        for _ in range(rng.randint(1, 8)):
            reasoning = {"reasoning_content": next(texts, "So.")} if rng.random() < 0.3 else {}
            messages += [say("user", next(texts, "Why?")), say("assistant", next(texts, "Because."), **reasoning)]
        yield messages


def step(texts, rng, number, is_regular):
    name = rng.choice(list(ARGUMENTS))
    arguments = {key: rng.randrange(999) if key == "line" else next(texts)[:80] for key in ARGUMENTS[name]}
    call = {"type": "function", "id": f"call{number:05}", "function": {"name": name, "arguments": arguments}}
    beside = {"reasoning_content": next(texts)} if is_regular or rng.random() < 0.5 else {}
    return [say("assistant", "", tool_calls=[call]) | beside, say("tool", next(texts), tool_call_id=call["id"])]


def traces(steps, calls):
    for first in range(0, len(steps), calls):
        messages = [message for one in steps[first : first + calls] for message in one]
        yield {"messages": [say("user", f"Do task {first}."), *messages, say("assistant", "Done.")], "tools": [WEATHER]}


def said(messages):
    return "\n".join(text for message in messages for key, text in message.items() if key != "role")


def main(prose, folder):
    rng = random.Random(0)
    for place, file in enumerate(sorted(prose.iterdir())):
        text = " ".join(texts_of(file))
        chats = list(conversations(passages(text, rng), rng))
        write(folder / "messages" / file.name, ({"messages": chat} for chat in chats))
        write(folder / "plain" / file.name, ({"text": said(chat)} for chat in chats))
        for kind in ("regular", "irregular") if place < TRACED_FILES else ():
            texts = cycle(passages(text, rng))
            steps = [step(texts, rng, number, kind == "regular") for number in range(STEPS_IN_A_FILE)]
            for calls in (10, 200):
                write(folder / f"{kind}-{calls}" / file.name, traces(steps, calls))
    for template, name in FAMILIES.items():
        with_template(family(name), folder / template, source_of(template))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
