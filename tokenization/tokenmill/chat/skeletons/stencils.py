"""The render of each form, as a stencil that takes the texts of any conversation of that form."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

from tokenmill.chat import Refused
from tokenmill.chat.conversation import REASONING_KEYS, Composed, Conversation, reasoning_of
from tokenmill.chat.markup import ALIAS
from tokenmill.chat.reading.messages import ROLES
from tokenmill.chat.rendering.passages import THINKING_TAGS
from tokenmill.chat.rendering.template import ChatTemplate
from tokenmill.chat.skeletons import Unmodelled, placeholders
from tokenmill.chat.skeletons.forms import Form, outline, skeleton_of
from tokenmill.chat.skeletons.placeholders import HIDDEN, PLACEHOLDER
from tokenmill.chat.skeletons.recorder import Derivation, Recorder
from tokenmill.chat.units import any_of
from tokenmill.errors import SettingError

_BETWEEN_PIECES = b"\xff"
"""No UTF-8 has this byte."""
_MOST_MESSAGES_KEPT = 1 << 17
_MOST_REPEATS = 8
"""How often a template may print one text. More would get round the sandbox's limit on what it builds."""


class _Frame(NamedTuple):
    """A composed skeleton, in the form in which it is filled."""

    format: bytes
    special_tokens: list[bytes]
    composed: Composed


class _Stencil(NamedTuple):
    frame: _Frame
    printed: list[int]
    """The number of each text in the frame."""
    derivations: list[Derivation]
    sought: Collection[str]
    escapes: bool
    """Whether it makes JSON of a text, which may then hold something that the text does not."""

    def finds_any(self, texts: list[str]) -> bool:
        return any(map("\0".join(texts).__contains__, self.sought))


class Stencils:
    """The stencils of one template. Whether a conversation gets one depends on that conversation alone."""

    def __init__(
        self,
        template: ChatTemplate,
        compose: Callable[[Conversation], Composed],
        special_tokens: Collection[str],
        prefilled: Collection[str],
        opens_turn: bool,
    ) -> None:
        """`compose` takes the long way. The generation prompt has `prefilled`, which answers are compared with."""
        self._template = template
        self._compose = compose
        self._special = re.compile(any_of(special_tokens).encode())
        self._always_sought = {ALIAS[0], *prefilled}
        self._opens_turn = opens_turn
        self._keys = template.constants.names | {"role", "content", "tool_calls", *REASONING_KEYS, *ROLES}
        sought = (text for text in template.constants.sought if len(text.strip()) > 2)
        self._cuts = re.compile(f"({any_of({*sought, *prefilled, *THINKING_TAGS})})")
        self._stencils: dict[Form, _Stencil | None] = {}
        self._frames: dict[tuple[Any, ...], _Frame] = {}
        self._messages_kept = 0
        self._recording = threading.Lock()

    def fill(self, conversation: Conversation) -> Composed | None:
        """The composed conversation, or None if it has to take the long way.

        Where its texts hold something that the template seeks, such as `</think>`, that becomes a part of its form.
        """
        if conversation.untrained_parts:
            return None
        try:
            for cuts in (None, self._cuts):
                form, texts = outline(conversation, self._keys, cuts)
                stencil = self._stencils.get(form) or self._learn(form, conversation, len(texts))
                if stencil is None:
                    return None
                if not stencil.finds_any(texts):
                    return self._filled(stencil, texts)
        except (Unmodelled, UnicodeEncodeError, RecursionError, TypeError):  # The last is for what JSON can't hold.
            pass
        return None

    def _filled(self, stencil: _Stencil, texts: list[str]) -> Composed | None:
        for source, derive in stencil.derivations:
            texts.append(derive(texts[source]))
        if stencil.escapes and stencil.finds_any(texts):
            return None
        format_, special_tokens, composed = stencil.frame
        filled = format_ % tuple([texts[number].encode() for number in stencil.printed])
        if self._special.findall(filled) != special_tokens:
            return None
        return Composed(filled.split(_BETWEEN_PIECES), *composed[1:])

    def _learn(self, form: Form, example: Conversation, texts: int) -> _Stencil | None:
        with self._recording:
            if form not in self._stencils:
                self._messages_kept += len(form.messages) + len(form.settings) // 64
                if self._messages_kept > _MOST_MESSAGES_KEPT:
                    self._stencils, self._frames, self._messages_kept = {}, {}, 0
                try:
                    self._stencils[form] = self._recorded(form, skeleton_of(form, example), texts)
                except (Unmodelled, Refused, SettingError):
                    self._stencils[form] = None
            return self._stencils[form]

    def _recorded(self, form: Form, skeleton: Conversation, texts: int) -> _Stencil:
        if self._recorder is None:
            raise Unmodelled
        recorder, template = self._recorder
        recorder.begin(texts)
        messages = [message | {HIDDEN: HIDDEN} for message in skeleton.messages]
        text = template.render(skeleton._replace(messages=messages), self._opens_turn)
        placeholders.holds_texts(text)
        printed = list(map(placeholders.number_of, PLACEHOLDER.findall(text)))
        derivations = recorder.derivations
        origins = list(range(texts))
        for source, _ in derivations:
            origins.append(origins[source])
        sources = [origins[number] for number in printed]
        if max(Counter(sources).values(), default=0) > _MOST_REPEATS:
            raise Unmodelled
        literals = PLACEHOLDER.split(text)
        key = (*literals, *_without_lost_reasoning(form, skeleton, sources))
        if key not in self._frames:
            self._frames[key] = self._frame(self._compose(skeleton), literals)
        escapes = any(how == "escape" for _, how, _ in recorder.derived)
        return _Stencil(self._frames[key], printed, derivations, tuple(recorder.sought | self._always_sought), escapes)

    def _frame(self, composed: Composed, literals: list[str]) -> _Frame:
        """The frame of a composed skeleton, which has to be what was recorded, but for any stop at its end."""
        pieces = [placeholders.with_objects_as_texts(piece.decode()) for piece in composed.pieces]
        *own, last = PLACEHOLDER.split("".join(pieces).replace(ALIAS, ""))
        if own != literals[:-1] or not last.startswith(literals[-1]):
            raise Unmodelled
        format_ = _BETWEEN_PIECES.join(PLACEHOLDER.sub("%s", piece.replace("%", "%%")).encode() for piece in pieces)
        special_tokens = self._special.findall(format_ % ((_BETWEEN_PIECES,) * len(own)))
        return _Frame(format_, special_tokens, composed._replace(pieces=[]))

    @cached_property
    def _recorder(self) -> tuple[Recorder, ChatTemplate] | None:
        try:
            if placeholders.depends_on_texts(self._template.fixed_texts):
                return None
            recorder = Recorder(self._template.date, self._keys)
            return recorder, self._template.compiled_in(recorder)
        except Unmodelled:
            return None


def _without_lost_reasoning(form: Form, skeleton: Conversation, printed: list[int]) -> tuple[Any, ...]:
    """What decides a form's mask. Forms are many, and most differ only in the reasoning that a template drops."""
    names = {placeholders.for_text(number): number for number in printed}
    shown = tuple(one for one in form.reasoning if reasoning_of(skeleton.messages[one[0]]) in names)
    lost = frozenset(("tool_calls" in skeleton.messages[one[0]], *one[1:]) for one in {*form.reasoning} - {*shown})
    ranks = {number: rank for rank, number in enumerate(sorted(names.values()))}
    return form._replace(reasoning=shown), lost, tuple(map(ranks.__getitem__, printed))
