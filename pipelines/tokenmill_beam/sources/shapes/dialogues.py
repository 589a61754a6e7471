"""Composing records with an answer to learn: conversations, and prompts with their completions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.chat import Refused
from tokenmill.chat.composer import ChatSpec, Composed
from tokenmill.chat.encoder import Marked
from tokenmill.chat.messages import ASSISTANT, Conversation, read_completion, read_conversation
from tokenmill.chat.skeletons import compose_all
from tokenmill.kernels.spans import strings
from tokenmill_beam.sources.batch import (
    COMPLETION,
    DIALOGUE,
    EDGES,
    FUNCTIONS,
    INSTRUCTIONS,
    MESSAGES,
    OPTIONS,
    PROMPT,
    SYSTEM,
    TEXT,
    TOOLS,
)
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.formats.reasons import Reason
from tokenmill_beam.sources.reading.documents import Offload
from tokenmill_beam.sources.tally import Tally


@dataclass(frozen=True)
class JoinedTexts:
    """The text is the prompt and then the completion, with nothing between."""

    types: ClassVar = {TEXT: pa.large_string(), PROMPT: pa.large_string()}

    def compose(self, columns: Columns, bad: dict[int, str], tally: Tally, offload: Offload) -> Columns:
        whole = pc.binary_join_element_wise(columns[PROMPT], columns[COMPLETION], strings([""])[0])
        return {TEXT: whole, PROMPT: columns[PROMPT]}


@dataclass(frozen=True)
class RenderedChats:
    """The text is what the chat template prints."""

    spec: ChatSpec
    plain: frozenset[str] = frozenset()
    """Which of the prompt and the completion are a text that stands for one message."""
    with_content: bool = False
    """Whether what the messages say is wanted too."""

    @property
    def types(self) -> dict[str, pa.DataType]:
        content = dict.fromkeys((INSTRUCTIONS, DIALOGUE), pa.large_string()) if self.with_content else {}
        return {TEXT: pa.large_string(), EDGES: pa.list_(pa.int32())} | content

    def compose(self, columns: Columns, bad: dict[int, str], tally: Tally, offload: Offload) -> Columns:
        records = zip(*map(_as_python, columns.values()), strict=True)
        conversations = {}
        count = 0
        for index, record in enumerate(records):
            count += 1
            try:
                if index not in bad:
                    conversations[index] = self._read(dict(zip(columns, record, strict=True)))
            except Refused as refusal:
                bad[index] = Reason.of(refusal.reason, str(refusal))
        documents: list[list[bytes]] = [[b""]] * count
        for index, result in zip(
            conversations, compose_all(self.spec, [*conversations.values()], offload), strict=True
        ):
            if isinstance(result, Composed):
                documents[index] = result.pieces
                _count(result, tally)
            else:
                bad[index] = Reason.of(result.reason, str(result))
        texts, edges = Marked.of(documents)
        composed = {TEXT: texts, EDGES: edges.to_arrow()}
        if self.with_content:
            good = [None if index in bad else conversations[index] for index in range(count)]
            composed[INSTRUCTIONS] = _said(good, as_instructions=True)
            composed[DIALOGUE] = _said(good, as_instructions=False)
        return composed

    def _read(self, record: dict[str, Any]) -> Conversation:
        others = (record.get(TOOLS) or record.get(FUNCTIONS), record.get(OPTIONS), record.get(SYSTEM))
        if MESSAGES in record:
            return read_conversation(record[MESSAGES], *others)
        prompt = [{"role": "user", "content": record[PROMPT]}] if PROMPT in self.plain else record[PROMPT]
        answer = (
            [{"role": ASSISTANT, "content": record[COMPLETION]}] if COMPLETION in self.plain else record[COMPLETION]
        )
        return read_completion(prompt, answer, *others)


def _said(conversations: list[Conversation | None], as_instructions: bool) -> pa.Array:
    """What the template drops has not been checked for lone surrogates."""
    texts = (one.said(as_instructions=as_instructions) if one else "" for one in conversations)
    return strings(text.encode(errors="replace").decode() for text in texts)


def _count(composed: Composed, tally: Tally) -> None:
    if composed.has_special_text:
        tally.special_text += 1
    for kind in composed.losses:
        tally.left_out[kind] += 1


def _as_python(column: pa.Array) -> list[Any]:
    """A struct has every key that any row has, so its nulls are taken for keys that the row lacked."""
    values: list[Any] = column.to_pylist()
    return list(map(_without_nulls, values)) if pa.types.is_nested(column.type) else values


def _without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {
            key: item if type(item) is str else _without_nulls(item) for key, item in value.items() if item is not None
        }
    if type(value) is not list:
        return value
    is_a_map = bool(value) and type(value[0]) is tuple
    return _without_nulls(dict(value)) if is_a_map else list(map(_without_nulls, value))
