"""From a conversation to its text, in pieces that are trained on or not. Jinja does all of the work here."""

import datetime
import functools
import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.markup import ALIAS, Markup, all_text, unused_chars
from tokenmill.chat.messages import Conversation
from tokenmill.chat.rendering.losses import losses_of
from tokenmill.chat.rendering.splices import Splices
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.rendering.turns import Turn, TurnFinder, is_caller_with_text

TrainOn = Literal["assistant", "last", "all"]


@dataclass(frozen=True)
class ChatSpec:
    """All that decides a conversation's text. It is small, and takes no tokenizer."""

    template: str
    template_for_tools: str
    variables: str
    """As JSON, so that the spec can be hashed."""
    date: datetime.date
    train_on: TrainOn
    special_tokens: frozenset[str]
    added_tokens: frozenset[str]
    """With the special ones."""
    parses_special_text: bool
    takes_shortcuts: bool


class Composed(NamedTuple):
    pieces: list[bytes]
    """The text, with aliases for the template's special tokens. Every second piece is trained on."""
    losses: frozenset[str] = frozenset()
    has_special_text: bool = False


class Composer:
    def __init__(self, source: str, spec: ChatSpec) -> None:
        self._spec = spec
        self._template = ChatTemplate(source, json.loads(spec.variables), spec.date)
        self.finder = TurnFinder(self._template, spec.added_tokens)
        self.constants = self._template.constants
        stops = self.finder.endings.stops
        meaningful = [text for text in self.constants.sought if not any(stop in text for stop in stops)]
        self._markup = Markup(spec.special_tokens, meaningful)
        self._splices = Splices(self._template, spec.special_tokens)

    def compose(self, conversation: Conversation) -> Composed:
        try:
            data = all_text(conversation)
            data.encode()
        except UnicodeEncodeError:
            raise Refused("it holds a lone surrogate, which is not valid Unicode") from None
        except RecursionError:
            raise Refused("it nests too deeply") from None
        if ALIAS in data:
            raise Refused("it holds the noncharacters U+FDD0 U+FDEF, which mark a template's own tokens")
        unused = unused_chars(data)
        breaker = next(unused)
        sign = next(unused)
        has_special_text = self._markup.is_in(data)
        if has_special_text and not self._spec.parses_special_text:
            conversation = self._markup.broken(conversation, breaker)
        text = self._template.render(conversation)
        if not self._spec.parses_special_text:
            self._splices.check(conversation, text)
        trained = self._trained(conversation, text, sign)
        edges = [0, *(edge for turn in trained for edge in turn), len(text)]
        pieces = [self._markup.aliased(text[start:end], breaker).encode() for start, end in pairwise(edges)]
        return Composed(pieces, losses_of(self._template, conversation, text), has_special_text)

    def prompt(self, conversation: Conversation) -> str:
        """The render with the generation prompt."""
        return self._template.render(conversation, opens_turn=True)

    def _trained(self, conversation: Conversation, text: str, sign: str) -> list[Turn]:
        """The stretches to train on."""
        if self._spec.train_on == "all":
            return [Turn(0, len(text))]
        wanted = self._wanted(conversation)
        by_message = None
        if self._template.has_marks and conversation.prompt_size is None:
            blocks = self.finder.marked(conversation, text, sign)
            if wanted == conversation.answer_indices:
                return blocks
            by_message = _one_each(conversation, blocks)
        by_message = by_message or self.finder.find(conversation, text, sign)
        trained = sorted(turn for index in wanted for turn in by_message[index])
        if wanted and wanted[-1] == len(conversation.messages) - 1 and conversation.prompt_size is not None:
            trained[-1] = Turn(trained[-1].start, len(text))  # As in TRL, a completion runs to the very end.
        return trained

    def _wanted(self, conversation: Conversation) -> list[int]:
        """The indices of the messages to train on."""
        indices = conversation.answer_indices[-1:] if self._spec.train_on == "last" else conversation.answer_indices
        first = conversation.prompt_size or 0
        return [index for index in indices if index >= first and index not in conversation.untrained]


def _one_each(conversation: Conversation, blocks: list[Turn]) -> dict[int, list[Turn]] | None:
    """A template's blocks by message, if that is plain. A caller's text may be printed in the next one's block."""
    indices = conversation.answer_indices
    if len(blocks) != len(indices) or any(map(is_caller_with_text, conversation.messages)):
        return None
    return {index: [block] for index, block in zip(indices, blocks, strict=True)}


@functools.lru_cache(maxsize=8)
def composer_for(spec: ChatSpec, has_tools: bool = False) -> Composer:
    return Composer(spec.template_for_tools if has_tools else spec.template, spec)


def compose_each(spec: ChatSpec, conversations: list[Conversation]) -> list[Composed | Refused]:
    results: list[Composed | Refused] = []
    for conversation in conversations:
        try:
            results.append(composer_for(spec, bool(conversation.tools)).compose(conversation))
        except Refused as refusal:
            results.append(Refused(refusal.reason, str(refusal)))  # A copy keeps no frames alive.
    return results
