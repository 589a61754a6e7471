"""A shortcut round Jinja: conversations of the same form are one skeleton, with other texts in its gaps.

That holds only while the template does no more than print a text. So a text that it might look at goes to Jinja, a
skeleton must first agree with Jinja on awkward texts, and its first use and every so many after are compared too.
"""

import functools
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tokenmill.chat import Refused
from tokenmill.chat.composer import ChatSpec, Composed, compose_each, composer_for
from tokenmill.chat.markup import ALIAS
from tokenmill.chat.messages import Conversation
from tokenmill.chat.rendering.splices import Fragments
from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.errors import DataError
from tokenmill.kernels.spans import TEXT, Spans

_CHECKED_EVERY = 128
_MOST_SKELETONS = 4096
_SHORTEST_GUARD = 3
"""A shorter constant is in most texts, so the probes try it instead."""
_USUAL_LIMIT = 256
"""Where Jinja's filters cut or wrap a text unless they are told."""
_LONGEST_PROBE = 1 << 20
_GAP_START, _GAP_END = "\U0010fe00\U0010fe01"
_GAP = re.compile(rf"{_GAP_START}(\d+){_GAP_END}".encode())
_AWKWARD = f"Mixed CASE é中\U0001f600 \n\n\t \r\n {string.punctuation} 0 \\n {{{{ x }}}} %s"
_PROBED_ROLES = ("system", "user", "assistant", "user", "assistant")

Offload = Callable[..., list[Composed | Refused]]
"""It is given a size in bytes, a function and its arguments, and may make the call in another process."""


class _Form(NamedTuple):
    roles: tuple[str, ...]
    margins: tuple[tuple[int, str, str], ...]
    """For each text that has any: its index, and the white space before and after it."""
    untrained: frozenset[int]
    prompt_size: int | None

    def filled(self, texts: Sequence[str]) -> Conversation:
        contents = list(texts)
        for index, before, after in self.margins:
            contents[index] = before + contents[index] + after
        messages = [{"role": role, "content": content} for role, content in zip(self.roles, contents, strict=True)]
        return Conversation(messages, self.untrained, prompt_size=self.prompt_size)

    def with_gaps(self) -> Conversation:
        return self.filled([f"{_GAP_START}{index}{_GAP_END}" for index in range(len(self.roles))])


@dataclass(slots=True)
class _Skeleton:
    pieces: list[list[Any]]
    """For each piece: bytes, and between each two of them the index of a text."""
    openings: tuple[bytes, ...] = ()
    """A text that begins with one of these may go on with the generation prompt, which is not trained on."""
    is_unchecked: bool = True

    def between_gaps(self) -> list[str]:
        joined = "".join(_GAP_START.join(part.decode() for part in parts[::2]) for parts in self.pieces)
        return joined.replace(ALIAS, "").split(_GAP_START)

    def takes(self, texts: Sequence[bytes]) -> bool:
        return not self.openings or not any(text.startswith(self.openings) for text in texts)

    def filled(self, texts: Sequence[bytes]) -> Composed:
        pieces = []
        for parts in self.pieces:
            parts = parts.copy()
            parts[1::2] = [texts[index] for index in parts[1::2]]
            pieces.append(b"".join(parts))
        return Composed(pieces)


class Skeletons:
    def __init__(self, spec: ChatSpec) -> None:
        self._spec = spec
        self._composer = composer_for(spec)
        self._known: dict[_Form, _Skeleton | None] = {}
        self._seen: set[_Form] = set()
        constants = self._composer.constants
        self._whole_texts = {text.strip().encode() for text in constants.all_texts}
        self._longest_whole = max(map(len, self._whole_texts), default=0)
        self._long_text = "x" * min(2 * constants.largest_number + _USUAL_LIMIT, _LONGEST_PROBE)
        stops = self._composer.finder.endings.stops
        self._fragments = Fragments(self._composer.finder.units.tokens | spec.special_tokens | stops)
        short = [text for text in constants.sought if len(text) < _SHORTEST_GUARD]
        self._is_usable = all(map(self._is_only_printed, short))
        # A word such as `content` is usually sought among a message's keys, and not in its text.
        words = {text for text in constants.sought if text.isidentifier() and self._is_only_printed(text)}
        guards = {*spec.special_tokens, *stops, ALIAS} | (constants.sought - {*short, *words})
        self._guards = Matcher([AddedToken(0, guard) for guard in sorted(guards)], parse_special=True)

    def fill(self, conversations: Sequence[Conversation]) -> list[Composed | None]:
        """None for each that must go to Jinja."""
        results: list[Composed | None] = [None] * len(conversations)
        plain = [(index, *taken) for index, one in enumerate(conversations) if (taken := self._taken_apart(one))]
        guarded = self._guarded([texts for _, _, texts in plain])
        for number, (index, form, texts) in enumerate(plain):
            if number in guarded:
                continue
            if (skeleton := self._skeleton(form)) and skeleton.takes(texts):
                results[index] = skeleton.filled(texts)
                if skeleton.is_unchecked or number % _CHECKED_EVERY == 0:
                    skeleton.is_unchecked = False
                    self._check(conversations[index], results[index])
        return results

    def _taken_apart(self, conversation: Conversation) -> tuple[_Form, list[bytes]] | None:
        if conversation.tools or conversation.options or not self._is_usable:
            return None
        roles = []
        margins = []
        texts: list[bytes] = []
        for message in conversation.messages:
            content = message["content"]
            core = content.strip()
            if len(message) > 2 or not core:
                return None
            if len(core) < len(content):
                before = len(content) - len(content.lstrip())
                margins.append((len(texts), content[:before], content[before + len(core) :]))
            try:
                text = core.encode()
            except UnicodeEncodeError:
                return None
            if len(text) <= self._longest_whole and text in self._whole_texts:
                return None
            roles.append(message["role"])
            texts.append(text)
        return _Form(tuple(roles), tuple(margins), conversation.untrained, conversation.prompt_size), texts

    def _guarded(self, texts: list[list[bytes]]) -> set[int]:
        """The numbers of the conversations that hold a text which the template seeks, a special token's or a stop."""
        found = self._guards.cut(Spans.of_bytes(list(chain.from_iterable(texts))))
        first_spans = found.bounds[np.cumsum([0, *map(len, texts)])]
        return set((np.searchsorted(first_spans, np.flatnonzero(found.ids != TEXT), side="right") - 1).tolist())

    def _skeleton(self, form: _Form) -> _Skeleton | None:
        """A form that occurs once is not worth the probes."""
        if form not in self._known and len(self._known) < _MOST_SKELETONS:
            if form in self._seen:
                self._known[form] = self._made(form)
            elif len(self._seen) < _MOST_SKELETONS * 16:
                self._seen.add(form)
        return self._known.get(form)

    def _made(self, form: _Form) -> _Skeleton | None:
        skeleton = self._probed(form, ["a", _AWKWARD, self._long_text])
        if skeleton is None or self._fragments.touch(skeleton.between_gaps()):
            return None
        try:
            skeleton.openings = self._openings(form, skeleton)
        except Refused:
            return None
        return skeleton

    def _openings(self, form: _Form, skeleton: _Skeleton) -> tuple[bytes, ...]:
        """The tokens, tags and words of the generation prompts at which a text changes what is trained on."""
        if self._spec.train_on == "all":
            return ()
        finder = self._composer.finder
        conversation = form.with_gaps()
        prompts = [self._composer.prompt(conversation.before(index)) for index in conversation.answer_indices if index]
        leads = {finder.endings.header, *(prompt.rpartition(_GAP_END)[2] for prompt in prompts)}
        units = {unit for lead in leads for unit in finder.units.of(lead) if unit.strip()} - self._spec.special_tokens
        return tuple(unit.encode() for unit in sorted(units) if not self._agrees(form, skeleton, f"{unit} x"))

    def _agrees(self, form: _Form, skeleton: _Skeleton, probe: str) -> bool:
        """Whether Jinja gives the same with the probe for every text."""
        count = len(form.roles)
        try:
            expected = self._composer.compose(form.filled([probe] * count))
        except Refused:
            return False
        return skeleton.filled([probe.encode()] * count).pieces == expected.pieces

    def _probed(self, form: _Form, probes: Sequence[str]) -> _Skeleton | None:
        try:
            composed = self._composer.compose(form.with_gaps())
        except Refused:
            return None
        pieces: list[list[Any]] = [_GAP.split(piece) for piece in composed.pieces]
        for parts in pieces:
            parts[1::2] = map(int, parts[1::2])
        skeleton = _Skeleton(pieces)
        return skeleton if not composed.losses and all(self._agrees(form, skeleton, one) for one in probes) else None

    def _is_only_printed(self, constant: str) -> bool:
        probe = f"{constant}x{constant}y{constant}".strip()
        forms = [_Form(roles, (), frozenset(), None) for roles in (_PROBED_ROLES, _PROBED_ROLES[1:])]
        return all(self._probed(form, [probe]) for form in forms if self._probed(form, []))

    def _check(self, conversation: Conversation, filled: Composed | None) -> None:
        [expected] = compose_each(self._spec, [conversation])
        if filled is None or isinstance(expected, Refused) or expected.pieces != filled.pieces:
            raise DataError(
                "the shortcut for plain conversations and Jinja give different text with this chat template. Please "
                "report this. To use Jinja alone, set tokenizer.engine: reference and add --overwrite."
            )


@functools.lru_cache(maxsize=8)
def _skeletons_for(spec: ChatSpec) -> Skeletons:
    return Skeletons(spec)


def compose_all(spec: ChatSpec, conversations: list[Conversation], offload: Offload) -> list[Composed | Refused]:
    """As `compose_each`, but quicker."""
    filled = _skeletons_for(spec).fill(conversations) if spec.takes_shortcuts else [None] * len(conversations)
    left = [conversation for conversation, done in zip(conversations, filled, strict=True) if done is None]
    size = sum(len(message["content"]) for conversation in left for message in conversation.messages)
    rendered = iter(offload(size, compose_each, spec, left) if left else ())
    return [next(rendered) if done is None else done for done in filled]
