"""Conversations of many kinds, and tokenizers for the chat templates that TRL ships."""

import json
import random
import re
from collections import defaultdict
from itertools import count
from pathlib import Path

from texts import PROSE

TEMPLATES = next(Path(__file__).parents[1].glob(".venv/lib/python*/site-packages/trl/chat_templates"))
"""They are only read, so an environment without TRL can use them too."""

_MARKUP = re.compile(
    r"<[|｜][^<>\s\"'{}]+[|｜]?>|<[a-z_]+\|>|</?s>|<(?:start|end)_of_\w+>|<(?:bos|eos)>|\[/?[A-Z_]{3,}\]"
)
_NOT_SPECIAL = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
_BUILT_FROM_ROLES = ("<|user|>", "<|assistant|>", "<|system|>", "<|tool|>")

WEATHER = {
    "type": "function",
    "function": {
        "name": "river_level",
        "description": "The height of a river.",
        "parameters": {
            "type": "object",
            "properties": {"river": {"type": "string", "description": "Its name."}},
            "required": ["river"],
        },
    },
}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*rivers, content=""):
    calls = [
        {
            "type": "function",
            "id": f"call0000{index}",
            "function": {"name": "river_level", "arguments": {"river": river}},
        }
        for index, river in enumerate(rivers)
    ]
    return say("assistant", content, tool_calls=calls)


def result(content, index=0):
    return say("tool", content, name="river_level", tool_call_id=f"call0000{index}")


ASK = say("user", "How high is the river?")
ANSWER = say("assistant", "Two metres at the weir.")
AGAIN = say("user", "And the mill race?")
LATER = say("assistant", "About half of that.")
KINDS = {
    "one turn": [ASK, ANSWER],
    "two turns": [ASK, ANSWER, AGAIN, LATER],
    "system": [say("system", "You keep a mill."), ASK, ANSWER, AGAIN, LATER],
    "ends on user": [ASK, ANSWER, AGAIN],
    "repeats": [say("user", "yes"), say("assistant", "yes"), say("user", "yes"), say("assistant", "yes")],
    "margins": [say("user", " How high?\n"), say("assistant", "\nTwo metres. \n"), AGAIN, say("assistant", " Half. ")],
    "empty question": [say("user", ""), ANSWER, AGAIN, LATER],
    "other scripts": [
        say("user", "川の高さは?"),
        say("assistant", "Два метра 🌊"),
        AGAIN,
        say("assistant", "<b>é</b>"),
    ],
    "inline reasoning": [ASK, ANSWER, AGAIN, say("assistant", "<think>\nHalve it.\n</think>\n\nOne metre.")],
    "reasoning": [ASK, ANSWER | {"reasoning_content": "Look."}, AGAIN, LATER | {"reasoning_content": "Halve it."}],
    "call": [ASK, calling("Avon")],
    "call and result": [ASK, calling("Avon"), result("2.0 m"), ANSWER],
    "two calls": [ASK, calling("Avon", "Wye"), result("2.0 m"), result("3.5 m", 1), ANSWER, AGAIN, LATER],
    "text and call": [ASK, calling("Avon", content="I will look."), result('{"metres": 2}'), ANSWER],
}


def tools_for(messages):
    return [WEATHER] if any("tool_calls" in message for message in messages) else None


def plain(size, seed=0, longest=30):
    """Conversations of one to three exchanges, some with a system message."""
    rng = random.Random(seed)
    words = PROSE.split()

    def text():
        return " ".join(rng.choices(words, k=rng.randrange(1, longest)))

    def conversation(index):
        messages = [say("system", text())] if rng.random() < 0.3 else []
        for _ in range(rng.randrange(1, 4)):
            messages += [say("user", f"n{index} {text()}"), say("assistant", text())]
        return messages

    return [conversation(index) for index in range(size)]


def generated(rng):
    """A conversation whose words tell who wrote them: u, s and t for the others, and a, r and c for the assistant."""
    numbers = count()
    said = defaultdict(list)

    def text(who):
        if said[who] and rng.random() < 0.25:
            return rng.choice(said[who])
        words = " ".join(f"Q{who}{next(numbers)}Q" for _ in range(rng.randint(1, 3)))
        said[who].append(rng.choice(["{}", "{}", " {}\n", '"{}" é\n\n<b>', "{} </s>"]).format(words))
        return said[who][-1]

    def answer(**more):
        form = rng.choice(["plain", "plain", "field", "inline", "empty field", "parts"])
        content = "" if more and rng.random() < 0.7 else text("a")
        if form == "inline":
            content = f"<think>\n{text('r')}\n</think>\n\n{content}"
        if form == "parts":
            content = [{"type": "text", "text": part} for part in ("", content)]
        reasoning = {"field": {"reasoning_content": text("r")}, "empty field": {"reasoning_content": ""}}
        return say("assistant", content, **reasoning.get(form, {}), **more)

    messages = [say("system", text("s"))] if rng.random() < 0.3 else []
    for _ in range(rng.randint(1, 3)):
        messages.append(say("user", "" if rng.random() < 0.1 else text("u")))
        if rng.random() < 0.3:
            rivers = [f"Qc{next(numbers)}Q"] * rng.randint(1, 2)
            messages.append(answer(tool_calls=calling(*rivers)["tool_calls"]))
            messages += (result(rng.choice(["", text("t"), text("t")]), index) for index in range(len(rivers)))
        messages.append(answer())
    return messages[: -1 if rng.random() < 0.2 and len(messages) > 3 else None]


def source_of(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


def with_template(base, folder, source):
    """A copy of a tokenizer that has the template, and its markup as special tokens."""
    from tokenizers import AddedToken, Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(base, "tokenizer.json")))
    tokenizer.add_special_tokens(sorted({*_MARKUP.findall(source), *_BUILT_FROM_ROLES}))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in _NOT_SPECIAL])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(source)
    return folder


def answers(tokenizer, row):
    """The text of each stretch that is trained on."""
    marks = "".join("-" if label == -100 else "+" for label in row["labels"])
    starts = [at for at in range(len(marks)) if marks[at] == "+" and marks[at - 1 : at] != "+"]
    stretches = (row["labels"][start : (marks + "-").index("-", start)] for start in starts)
    return [tokenizer.decode(ids, skip_special_tokens=False) for ids in stretches]


def trained(tokenizer, messages, **options):
    return answers(tokenizer, tokenizer.encode_chat(messages, **options))
