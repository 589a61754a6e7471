"""From a conversation to its text, in pieces that are trained on or not."""

import datetime
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Composed, Conversation
from tokenmill.chat.markup import ALIAS, Markup, all_text, unused_chars
from tokenmill.chat.rendering.audit import Audit
from tokenmill.chat.rendering.splices import Splices
from tokenmill.chat.rendering.stops import StopTokens
from tokenmill.chat.rendering.tags import UNCLEAR, Span, with_tags
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.rendering.turns import Scene, TurnFinder, is_caller_with_text
from tokenmill.chat.skeletons.stencils import Stencils
from tokenmill.chat.units import Units

TrainOn = Literal["assistant", "last", "all"]
Turns = dict[int, list[Span]]
"""The spans of some answers, by their indices."""


@dataclass(frozen=True)
class ChatSpec:
    """All that decides a conversation's text. It is small, and takes no tokenizer."""

    template: str
    template_for_tools: str
    variables: str
    """The template's variables, as JSON so that the spec can be hashed."""
    date: datetime.date
    train_on: TrainOn
    special_tokens: frozenset[str]
    added_tokens: frozenset[str]
    """All added tokens, with the special ones."""
    parses_special_text: bool
    may_lose_reasoning: bool
    appended: str = ""
    """The token that follows a last answer, for a template that has none to stop with."""
    ending: Literal["stop", "as printed", "generation prompt"] = "stop"
    """With `stop`, a last answer that the template leaves open gets the stop of the earlier ones."""


class Composer:
    def __init__(self, spec: ChatSpec, has_tools: bool) -> None:
        self._spec = spec
        variables = json.loads(spec.variables)
        source = spec.template_for_tools if has_tools else spec.template
        self._template = ChatTemplate(source, variables, spec.date, has_tools)
        units = Units(spec.added_tokens)
        self.stop_tokens = StopTokens(self._template, units, variables.get("eos_token"))
        self.constants = self._template.constants
        self._finder = TurnFinder(self._template, units, self.stop_tokens)
        meaningful = [
            text for text in self.constants.sought if not any(stop in text for stop in self.stop_tokens.stops)
        ]
        self._markup = Markup(spec.special_tokens, meaningful)
        self._splices = Splices(self._template, spec.special_tokens)
        prefilled = self.stop_tokens.header.removeprefix(self.stop_tokens.stored_header).split()
        self._opens_turn = spec.ending == "generation prompt"
        self._stencils = Stencils(self._template, self._rendered, spec.special_tokens, prefilled, self._opens_turn)

    def compose(self, conversation: Conversation) -> Composed:
        conversation = self._template.fitted(conversation)
        return self._stencils.fill(conversation) or self._rendered(conversation)

    def unread_keys(self, conversation: Conversation) -> frozenset[str]:
        """The keys of a record that neither we nor the template read."""
        options = (conversation.options or {}).keys() - self.constants.variables
        return (conversation.other_keys - self.constants.names) | options

    def _rendered(self, conversation: Conversation) -> Composed:
        data = _checked_text(conversation)
        unused = unused_chars(data)
        breaker = next(unused)
        sign = next(unused)
        has_special_text = self._markup.is_in(data)
        as_read = conversation
        if has_special_text and not self._spec.parses_special_text:
            conversation = self._markup.broken(conversation, breaker)

        text = self._template.render(conversation)
        if not self._spec.parses_special_text:
            self._splices.check(conversation, text)
        if self._opens_turn:
            text = self._template.render(conversation, opens_turn=True)
        elif self._spec.ending == "stop":
            text += self.stop_tokens.unprinted_stop(conversation)
        audit = Audit(self._template, self.stop_tokens, conversation, text, data, sign)
        left_out = audit.left_out(self._spec.may_lose_reasoning)

        trained = [Span(0, len(text))]
        if self._spec.train_on != "all":
            turns = self._checked_turns(conversation, text, sign, audit)
            trained = _without_untrained_parts(turns, as_read, text, breaker)
        if self._spec.appended and conversation.messages[-1]["role"] == ASSISTANT:
            end = len(text)
            text += self._spec.appended
            trained += [Span(end, len(text))] if trained and not text[trained[-1].end : end].strip() else []
        edges = [0, *(edge for span in trained for edge in span), len(text)]
        pieces = [self._markup.aliased(text[start:end], breaker).encode() for start, end in pairwise(edges)]
        return Composed(pieces, left_out, has_special_text)

    def _checked_turns(self, conversation: Conversation, text: str, sign: str, audit: Audit) -> Turns:
        """The spans of the answers to train on, from the first way of finding them that passes the audit."""
        last = conversation.answer_indices[-1:]
        wanted = [index for index in conversation.trainable_indices if self._spec.train_on != "last" or index in last]
        scene = self._finder.scene(with_tags(conversation, sign), text, sign)
        fault = UNCLEAR
        for found in self._candidates(conversation, text, sign, scene, audit):
            turns = {index: found[index] for index in wanted}
            if not (fault := audit.fault_in(turns, scene.whole.enclosed if scene else None) or ""):
                return turns
        raise Refused(fault)

    def _candidates(
        self, conversation: Conversation, text: str, sign: str, scene: Scene | None, audit: Audit
    ) -> Iterator[Turns]:
        """The ways to find the answers. The template's `generation` blocks come first, if each plainly has one."""
        indices = conversation.answer_indices
        # A caller's text may be printed in the next answer's block.
        if self._template.has_marks and not any(map(is_caller_with_text, conversation.messages)):
            blocks = self._finder.marked(conversation, text, sign)
            if len(blocks) == len(indices):
                yield {index: [block] for index, block in zip(indices, blocks, strict=True)}
        if scene:
            yield self._finder.find(scene, audit.later_stops)
        else:
            yield {index: [self._finder.by_prefixes(conversation, index, text)] for index in indices}


def _checked_text(conversation: Conversation) -> str:
    try:
        data = all_text([conversation.messages, conversation.tools, conversation.options])
        data.encode()
    except UnicodeEncodeError:
        raise Refused("it holds a lone surrogate, which is not valid Unicode") from None
    except RecursionError:
        raise Refused("it nests too deeply") from None
    if ALIAS in data:
        raise Refused("it holds the noncharacters U+FDD0 U+FDEF, which mark a template's own tokens")
    return data


def _without_untrained_parts(turns: Turns, conversation: Conversation, text: str, breaker: str) -> list[Span]:
    """All spans in order, less the parts of answers that the record keeps out of the loss."""
    spans = sorted(span for own in turns.values() for span in own)
    for index, start, end in conversation.untrained_parts:
        if index in turns:
            places = _places_of(conversation.messages[index]["content"], turns[index], text, breaker)
            spans = [rest for span in spans for rest in _around(span, Span(places[start], places[end]))]
    return spans


def _places_of(content: str, spans: Sequence[Span], text: str, breaker: str) -> list[int]:
    """Where each character of an answer stands in the text, and then where the answer ends. It may be trimmed."""
    places = [place for span in spans for place in range(*span) if text[place] != breaker]
    printed = "".join(text[place] for place in places)
    places.append(spans[-1].end)
    for shown in (content, content.lstrip(), content.rstrip(), content.strip()):
        if printed.count(shown) == 1:
            first = printed.index(shown)
            trimmed = content.index(shown)
            return [places[first + min(max(at - trimmed, 0), len(shown))] for at in range(len(content) + 1)]
    raise Refused("the parts of an answer that are not to be trained on can't be found in what the template prints")


def _around(span: Span, hole: Span) -> list[Span]:
    rests = (Span(span.start, min(span.end, hole.start)), Span(max(span.start, hole.end), span.end))
    return [rest for rest in rests if rest.start < rest.end]


@functools.lru_cache(maxsize=32)
def composer_for(spec: ChatSpec, has_tools: bool) -> Composer:
    return Composer(spec, has_tools)
