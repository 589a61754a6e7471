"""A conversation, in the one form that templates expect."""

from typing import Any, NamedTuple

Message = dict[str, Any]
ASSISTANT = "assistant"
INSTRUCTING_ROLES = ("system", "developer")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class UntrainedPart(NamedTuple):
    """A range of an answer's content that the loss leaves out."""

    message: int
    start: int
    end: int


class Conversation(NamedTuple):
    messages: list[Message]
    untrained: frozenset[int] = frozenset()
    """The answers that the record keeps out of the loss."""
    tools: list[Any] | None = None
    options: dict[str, Any] | None = None
    """The record's own variables for the template."""
    prompt_size: int | None = None
    """For a prompt with its completion: how many of the messages are the prompt."""
    untrained_parts: tuple[UntrainedPart, ...] = ()
    other_keys: frozenset[str] = frozenset()
    """The keys of its messages and their parts that mean nothing to us."""

    @property
    def answer_indices(self) -> list[int]:
        return [index for index, message in enumerate(self.messages) if message["role"] == ASSISTANT]

    @property
    def trainable_indices(self) -> list[int]:
        """The answers that the record leaves in the loss."""
        first = self.prompt_size or 0
        return [index for index in self.answer_indices if index >= first and index not in self.untrained]

    def before(self, index: int) -> "Conversation":
        return self._replace(messages=self.messages[:index])

    def with_message(self, index: int, message: Message) -> "Conversation":
        return self._replace(messages=[*self.messages[:index], message, *self.messages[index + 1 :]])


class Composed(NamedTuple):
    """A conversation as its template prints it."""

    pieces: list[bytes]
    """The text, with aliases for the template's special tokens. Every second piece is trained on."""
    left_out: frozenset[str]
    has_special_text: bool


def reasoning_of(message: Message) -> str:
    reasoning = message.get("reasoning_content", "")
    return reasoning if isinstance(reasoning, str) else ""


def functions_of(message: Message) -> list[dict[str, Any]]:
    """The name and the arguments of each call in a message."""
    return [call["function"] for call in message.get("tool_calls", ())]
