"""What a tokenizer knows about conversations."""

import datetime
import functools
import json
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import Conversation
from tokenmill.engines import Engine
from tokenmill.engines.definition import Definition
from tokenmill.errors import SettingError, suggest
from tokenmill.shapes.encoded import Encoded

# Plain text is spared the import of Jinja.
if TYPE_CHECKING:
    from tokenmill.chat.composer import ChatSpec, TrainOn
    from tokenmill.chat.encoder import MarkedEncoder

DEFAULT = "default"
_FOR_TOOLS = "tool_use"
_OURS = ("messages", "add_generation_prompt")


class Chat:
    """A tokenizer's chat templates, and its encoder of conversations.

    Attributes:
        templates: The source of each, by name.
    """

    def __init__(
        self,
        templates: Mapping[str, str],
        named_tokens: Mapping[str, str],
        definition: Definition,
        make_engine: Callable[[Definition], Engine],
    ) -> None:
        """Hold a tokenizer's templates. `make_engine` gives an engine that leaves special tokens as text."""
        self.templates = templates
        self._named_tokens = named_tokens
        self._definition = definition
        self._special_tokens = frozenset(token.content for token in definition.added if token.special)
        self._added_tokens = frozenset(token.content for token in definition.added)
        self._make_engine = make_engine
        self._encoder: MarkedEncoder | None = None
        self._loading = threading.Lock()

    def spec(
        self,
        *,
        options: Mapping[str, Any],
        date: datetime.date | None,
        train_on: "TrainOn",
        parses_special_text: bool,
        on_lost_reasoning: str,
    ) -> "ChatSpec":
        from tokenmill.chat.composer import ChatSpec

        if train_on not in ("assistant", "last", "all"):
            raise SettingError(f"train_on must be 'assistant', 'last' or 'all', not {train_on!r}")
        if on_lost_reasoning not in ("fail", "drop"):
            raise SettingError(f"on_lost_reasoning must be 'fail' or 'drop', not {on_lost_reasoning!r}")
        if taken := [key for key in _OURS if key in options]:
            raise SettingError(f"{taken[0]} is not an option of the template", "chat_options")
        template = self._default_template()
        spec = ChatSpec(
            template=template,
            template_for_tools=self.templates.get(_FOR_TOOLS, template),
            variables=json.dumps({**self._named_tokens, **options}, default=str),
            date=date or datetime.date.today(),
            train_on=train_on,
            special_tokens=self._special_tokens,
            added_tokens=self._added_tokens,
            parses_special_text=parses_special_text,
            may_lose_reasoning=on_lost_reasoning == "drop",
        )
        _check(spec, tuple(options))
        return spec

    def with_aliases(self, markup: str) -> str:
        """Text whose special tokens `encoder` takes for tokens."""
        from tokenmill.chat.markup import Markup

        return Markup(self._special_tokens, ()).aliased(markup, breaker="")

    def encode(self, spec: "ChatSpec", conversation: Conversation) -> Encoded:
        from tokenmill.chat.composer import composer_for
        from tokenmill.chat.encoder import Marked

        try:
            composed = composer_for(spec, bool(conversation.tools)).compose(conversation)
        except Refused as refusal:
            if refusal.setting is None:
                raise
            raise SettingError(
                f'{refusal}. To train without it, pass {refusal.setting}="drop"', refusal.setting
            ) from None
        return self.encoder.encode(Marked.of([composed.pieces]))

    @property
    def encoder(self) -> "MarkedEncoder":
        from tokenmill.chat.encoder import MarkedEncoder

        with self._loading:
            if self._encoder is None:
                self._encoder = MarkedEncoder(self._definition, self._make_engine)
        return self._encoder

    def _default_template(self) -> str:
        if not self.templates:
            raise SettingError("the tokenizer has no chat template. Give a .jinja file with one", "chat_template")
        if DEFAULT not in self.templates:
            raise SettingError(f"name one of the tokenizer's templates: {', '.join(self.templates)}", "chat_template")
        return self.templates[DEFAULT]


@functools.lru_cache(maxsize=32)
def _check(spec: "ChatSpec", options: tuple[str, ...]) -> None:
    """Refuse a mistake in the template, an option that it would ignore, and a stop that the tokenizer lacks."""
    from tokenmill.chat.composer import composer_for

    composers = [composer_for(spec, has_tools) for has_tools in (False, True)]
    variables = {name for composer in composers for name in composer.constants.variables}
    if unread := [key for key in options if key not in variables]:
        hint = suggest(unread[0], sorted(variables))
        raise SettingError(f"the chat template has no option {unread[0]!r}.{hint}", "chat_options")
    if missing := next(filter(None, (composer.stop_tokens.missing_markup for composer in composers)), None):
        raise SettingError(
            "the tokenizer has no token for what the chat template ends an answer with, so it would be spelled in "
            f"pieces. Add its markup with add_tokens: {json.dumps(missing, ensure_ascii=False)}",
            "add_tokens",
        )
