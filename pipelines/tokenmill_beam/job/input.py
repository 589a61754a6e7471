"""A job's `input`: where the records are, and which of their fields are read."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill_beam.job.shapes import FIELD_KEYS, WITH_LABEL, WITH_TEXT, ShapeName
from tokenmill_beam.settings.fields import FormatString, TextField
from tokenmill_beam.settings.files import FileSettings
from tokenmill_beam.settings.values import Distinct, JobError, Number, OneOrMore, Text


def _untyped(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    if not all(isinstance(name, str) for name in names):
        raise ValueError("must be a list of names, or a map of name to type")
    return dict.fromkeys(names)


Columns = Annotated[
    dict[str, str | None], BeforeValidator(_untyped, json_schema_input_type=str | list[str] | dict[str, str | None])
]


def _as_name(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


ClassName = Annotated[Text, BeforeValidator(_as_name, json_schema_input_type=str | int | float | bool)]


class InputSettings(FileSettings):
    """What is read from one source."""

    query: TextField = "query"
    """For windows: the field with the query."""
    document: TextField = "document"
    """For windows: the field with the document, or with a list of documents."""
    messages: Text | None = None
    """In place of `text`: the field with a conversation."""
    prompt: TextField | None = None
    """In place of `text`, with `completion`: the field with a prompt, which is a text or messages."""
    completion: TextField | None = None
    """The field with what is to be learned after the prompt."""
    tools: Text | None = None
    """For conversations: the field with the tools that may be called. By default `tools`, where there is one.
    `''` reads none."""
    system: TextField | None = None
    """For conversations: the field with a system message to put first, where it is not empty. By default `system`,
    where there is one. `''` reads none."""
    on_lost_reasoning: Literal["fail", "drop"] = "fail"
    """For conversations: with `drop`, reasoning that the chat template never prints is left out and counted."""
    text_pair: TextField | None = None
    """The field with a second text, such as a hypothesis, for the tokenizer's pair template."""
    target: TextField | None = None
    """The field with the text that an encoder-decoder model is to write."""
    words: Text | None = None
    """In place of `text`, with `tags`: the field with a list of words."""
    tags: Text | None = None
    """The field with a tag for each word."""
    positives: Text | None = None
    """For windows, in place of `document`: the field with the documents that answer the query."""
    negatives: Text | None = None
    """The same for those that don't."""
    label: Text | None = None
    """The field with each record's class or score."""
    label_type: Literal["class", "score"] | None = None
    """What the labels are. By default they tell, and the job is refused where they could be either."""
    classes: Annotated[tuple[ClassName, ...], Field(min_length=1), OneOrMore, Distinct] | None = None
    """The names of the labels or tags, in the order of their numbers. By default the file's own, or else those
    in all splits."""
    keep: Columns = {}
    """Columns copied to each row: a list, or a map of name to type (`string`, `int64`, `list<float32>`, ...)."""
    limit: Annotated[Number, Field(ge=1)] | None = None
    """Read only the first so many records of each given split, for a trial."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """With `skip`, bad records are counted, and listed in `rejected.jsonl`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        return self.with_keys_checked()

    def with_keys_checked(self) -> Self:
        for one, other in (("prompt", "completion"), ("words", "tags")):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise JobError(f"input.{other if getattr(self, one) else one}", "is required: the two go together")
        for key in ("tools", "system"):
            if getattr(self, key) and not (self.messages or self.prompt):
                raise JobError(f"input.{key}", "only applies to conversations, which input.messages names")
        firsts = [keys[0] for keys in self._named_by_shape().values()]
        if self.messages and self.prompt:
            firsts.append("prompt")
        if self.text != "text" and self.shape not in (*WITH_TEXT, "windows"):
            firsts.insert(0, "text")
        if self.document != "document" and self.shape == "windows":
            firsts.insert(0, "document")
        if self.label and self.shape not in WITH_LABEL:
            firsts.append("label")
        if len(firsts) > 1:
            raise JobError(f"input.{firsts[1]}", f"does not go with input.{firsts[0]}, so give only one of them")
        if self.classes and not (self.label or self.tags):
            raise JobError("input.classes", "only applies with input.label or input.tags")
        if self.label_type and (not self.label or (self.classes and self.label_type == "score")):
            raise JobError("input.label_type", "only applies with input.label, and scores have no input.classes")
        return self

    @property
    def shape(self) -> ShapeName:
        """A query with one field of documents is told by the layout, as those keys have defaults."""
        return next(iter(self._named_by_shape()), "text")

    @property
    def has_answers(self) -> bool:
        """Whether the loss is to cover only a part of each record."""
        return self.shape == "answers"

    def named_fields(self, pairs: bool) -> dict[str, str | FormatString]:
        """By key, the fields that are read. With `pairs`, a query and its documents are read in place of the text."""
        keys = [*self._named_by_shape().get(self.shape, ()), *(["label"] if self.label else [])]
        if self.shape == "windows":
            keys.insert(0, "query")
        elif self.shape in WITH_TEXT:
            keys = ["query", "document", *keys] if pairs else ["text", *keys]
        return {key: getattr(self, key) for key in keys}

    def _named_by_shape(self) -> dict[ShapeName, list[str]]:
        named = {shape: [key for key in keys if getattr(self, key)] for shape, keys in FIELD_KEYS.items()}
        return {shape: keys for shape, keys in named.items() if keys}
