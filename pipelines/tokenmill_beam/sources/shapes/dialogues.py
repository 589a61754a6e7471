"""Composing records with an answer to learn: conversations, and prompts with their completions."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat import Refused, meaning
from tokenmill.chat.composer import ChatSpec, Composed, compose_each
from tokenmill.chat.conversation import ASSISTANT, Conversation
from tokenmill.chat.encoder import Marked
from tokenmill.chat.reading.messages import read_completion, read_conversation
from tokenmill.kernels.spans import strings
from tokenmill_beam.records.batch import (
    ANSWERS,
    COMPLETION,
    DIALOGUE,
    EDGES,
    FORM,
    FUNCTIONS,
    INSTRUCTIONS,
    LAST_ANSWER,
    LOSS_MASK,
    MEANING,
    MESSAGES,
    OPENING,
    OPTIONS,
    PROMPT,
    SYSTEM,
    TEXT,
    TOOLS,
)
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.formats.loose import as_python
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.reading.documents import Offload
from tokenmill_beam.store.counters import Counters

_LOST_REASONING = "To train without it, set input.on_lost_reasoning: drop. Or choose another tokenizer.chat_template."
_KEY_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,39}")
_MOST_KEYS_NAMED = 32


@dataclass(frozen=True)
class JoinedTexts:
    """The text is the prompt and then the completion, with nothing between."""

    is_cleaned: bool = False

    @property
    def types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys((TEXT, PROMPT, *([ANSWERS] if self.is_cleaned else [])), pa.large_string())

    def compose(self, columns: Columns, bad: dict[int, str], counters: Counters, offload: Offload) -> Columns:
        for index in pc.indices_nonzero(pc.equal(columns[COMPLETION], "")).to_pylist():
            bad.setdefault(index, "its completion is empty")
        whole = pc.binary_join_element_wise(columns[PROMPT], columns[COMPLETION], strings([""])[0])
        return {TEXT: whole, PROMPT: columns[PROMPT], ANSWERS: columns[COMPLETION]}


@dataclass(frozen=True)
class RenderedChats:
    """The text is what the chat template prints."""

    spec: ChatSpec | None
    """None to leave the text empty, for a look at what is said."""
    plain: frozenset[str] = frozenset()
    """Which of the prompt and the completion are a text that stands for one message."""
    is_cleaned: bool = False

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {TEXT: pa.large_string(), EDGES: pa.list_(pa.int32())} | dict.fromkeys(self._said, pa.large_string())

    def compose(self, columns: Columns, bad: dict[int, str], counters: Counters, offload: Offload) -> Columns:
        records = list(zip(*map(as_python, columns.values()), strict=True))
        conversations = {}
        for index, record in enumerate(records):
            try:
                if index not in bad:
                    conversations[index] = self._read(dict(zip(columns, record, strict=True)))
            except Refused as refusal:
                bad[index] = _reason(refusal)
            except RecursionError:
                bad[index] = "it nests too deeply"

        documents: list[list[bytes]] = [[b""]] * len(records)
        for index, result in self._rendered(conversations, offload):
            if isinstance(result, Composed):
                documents[index] = result.pieces
                _count(result, counters)
            else:
                bad[index] = _reason(result)
        texts, edges = Marked.of(documents)
        good = [None if index in bad else conversations[index] for index in range(len(records))]
        said = {name: _column(describe, good) for name, describe in self._said.items()}
        return {TEXT: texts, EDGES: edges.to_arrow()} | said

    @property
    def _said(self) -> dict[str, Callable[[Conversation], str]]:
        """The columns that are made of a conversation without its template."""
        said: dict[str, Callable[[Conversation], str]] = {
            OPENING: meaning.opening,
            INSTRUCTIONS: meaning.instructions,
            DIALOGUE: meaning.dialogue,
            ANSWERS: meaning.answers,
            LAST_ANSWER: meaning.last_answer,
            FORM: meaning.form,
            MEANING: meaning.whole,
        }
        return said if self.is_cleaned else {OPENING: meaning.opening}

    def _rendered(
        self, conversations: dict[int, Conversation], offload: Offload
    ) -> Iterable[tuple[int, Composed | Refused]]:
        if self.spec is None:
            return ()
        size = sum(len(message["content"]) for one in conversations.values() for message in one.messages)
        return zip(conversations, offload(size, compose_each, self.spec, [*conversations.values()]), strict=True)

    def _read(self, record: dict[str, Any]) -> Conversation:
        tools = record.get(TOOLS) or record.get(FUNCTIONS)
        others = (tools, record.get(OPTIONS), record.get(SYSTEM), record.get(LOSS_MASK))
        if MESSAGES in record:
            return read_conversation(record[MESSAGES], *others)
        prompt = [{"role": "user", "content": record[PROMPT]}] if PROMPT in self.plain else record[PROMPT]
        answer = (
            [{"role": ASSISTANT, "content": record[COMPLETION]}] if COMPLETION in self.plain else record[COMPLETION]
        )
        return read_completion(prompt, answer, *others)


def _reason(refusal: Refused) -> Reason:
    reason = Reason.of(refusal.reason, str(refusal))
    reason.remedy = _LOST_REASONING if refusal.setting else None
    return reason


def _column(describe: Callable[[Conversation], str], conversations: list[Conversation | None]) -> pa.Array:
    """JSON within a text may hold the escape of a lone surrogate."""
    return strings(describe(one).encode(errors="replace").decode() if one else "" for one in conversations)


def _count(composed: Composed, counters: Counters) -> None:
    """Only a key that looks like a name is counted, since the output may hold no other text of a record."""
    if composed.has_special_text:
        counters.special_text += 1
    counters.left_out.update(composed.left_out)
    if len(counters.unread_keys) < _MOST_KEYS_NAMED:
        counters.unread_keys.update(sorted(filter(_KEY_NAME.fullmatch, composed.unread_keys)))
