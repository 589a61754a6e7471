"""What a tokenizer knows about conversations."""

import datetime
import json
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tokenmill.chat.messages import Conversation
from tokenmill.engines import Engine
from tokenmill.engines.definition import Definition
from tokenmill.errors import SettingError
from tokenmill.shapes.encoded import Encoded

# Plain text is spared the import of Jinja.
if TYPE_CHECKING:
    from tokenmill.chat.composer import ChatSpec, TrainOn
    from tokenmill.chat.encoder import MarkedEncoder

DEFAULT = "default"
_FOR_TOOLS = "tool_use"
_OURS = ("messages", "add_generation_prompt")


class Chat:
    """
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
        """`make_engine` gives an engine that leaves special tokens as text."""
        self.templates = templates
        self._named_tokens = named_tokens
        self._definition = definition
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
        takes_shortcuts: bool,
    ) -> "ChatSpec":
        from tokenmill.chat.composer import ChatSpec, composer_for

        if train_on not in ("assistant", "last", "all"):
            raise SettingError(f"train_on must be 'assistant', 'last' or 'all', not {train_on!r}")
        if taken := [key for key in _OURS if key in options]:
            raise SettingError(f"{taken[0]} is not an option of the template", "chat_options")
        template = self._default_template()
        spec = ChatSpec(
            template=template,
            template_for_tools=self.templates.get(_FOR_TOOLS, template),
            variables=json.dumps({**self._named_tokens, **options}, default=str),
            date=date or datetime.date.today(),
            train_on=train_on,
            special_tokens=frozenset(token.content for token in self._definition.added if token.special),
            added_tokens=frozenset(token.content for token in self._definition.added),
            parses_special_text=parses_special_text,
            takes_shortcuts=takes_shortcuts,
        )
        composer_for(spec)  # A mistake in the template shows now.
        return spec

    def with_aliases(self, markup: str) -> str:
        """Text whose special tokens `encoder` takes for tokens."""
        from tokenmill.chat.markup import Markup

        special = [token.content for token in self._definition.added if token.special]
        return Markup(special, ()).aliased(markup, breaker="")

    def encode(self, spec: "ChatSpec", conversation: Conversation) -> Encoded:
        from tokenmill.chat.composer import composer_for
        from tokenmill.chat.encoder import Marked

        composed = composer_for(spec, bool(conversation.tools)).compose(conversation)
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
