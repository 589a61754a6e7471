"""What a corpus's records are made into as they are read. It depends on the tokenizer, and on the first records."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tokenmill.chat.reading.messages import is_conversation
from tokenmill.errors import SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.shapes import LabelKind, Shape
from tokenmill_beam.records.batch import COMPLETION, LABEL, NEGATIVES, POSITIVES, PROMPT, QUERY, TAGS
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.classes import Judged, Labelled
from tokenmill_beam.shapes.labels import are_floats, are_whole_numbers, have_fractions
from tokenmill_beam.sources.formats import Composing, ReadSpec
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.sources.reading.documents import our_types


class Chatting(NamedTuple):
    """What rendering a conversation takes."""

    tokenizer: Tokenizer | None
    settings: TokenizerSettings
    layout: LayoutSettings
    date: datetime.date | None


class Sampled(NamedTuple):
    """What the first records show."""

    labels: Sequence[str] = ()
    plain: frozenset[str] = frozenset()
    """Which of the prompt and the completion are texts, and not messages or the JSON of messages."""

    @classmethod
    def of(cls, source: Source) -> "Sampled":
        roles = source.spec.roles
        texts = {name: roles[name] for name in (PROMPT, COMPLETION, LABEL) if name in roles}
        texts = {name: role for name, role in texts.items() if role not in source.spec.loose}
        if not texts:
            return cls()
        tables = list(replace(source, spec=replace(source.spec, roles=texts, composing=None)).first_records())
        first = {name: [text for table in tables for text in table[name].to_pylist()] for name in texts}
        labels = first.pop(LABEL, [])
        plain = (name for name, found in first.items() if 2 * sum(map(is_conversation, found)) <= len(found))
        return cls(labels, frozenset(plain))


class Labelling(NamedTuple):
    """What is known of the labels or tags of all sources."""

    has_scores: bool = False
    classes: tuple[str, ...] | None = None
    is_order_given: bool = True
    """False for classes that an earlier run found and sorted."""

    @classmethod
    def of(cls, specs: Sequence[ReadSpec], samples: Sequence[Sampled]) -> "Labelling":
        settings = specs[0].settings
        if settings.classes or settings.label_type == "score":
            return cls(settings.label_type == "score", settings.classes)
        pairs = list(zip(specs, samples, strict=True))
        if stored := {spec.stored_classes for spec in specs} - {None}:
            others = (label for spec, sampled in pairs if not spec.stored_classes for label in sampled.labels)
            return cls(classes=stored.pop() if len(stored) == 1 and are_whole_numbers(others) else None)
        typed = [(spec, sampled) for spec, sampled in pairs if not spec.has_text_labels]
        are_all_floats = len(typed) == len(pairs) and all(
            spec.has_float_labels or are_floats(sampled.labels) for spec, sampled in typed
        )
        has_scores = are_all_floats or any(have_fractions(sampled.labels) for _, sampled in typed)
        return cls(has_scores and not settings.label_type)

    def as_in(self, output: Shape) -> "Labelling":
        """For new records of an output, which share its classes or scores."""
        return Labelling(output.classes is None, output.classes, output.classes == self.classes)


def shaped(spec: ReadSpec, plain: frozenset[str], labelling: Labelling, chatting: Chatting) -> tuple[ReadSpec, Shape]:
    spec = replace(spec, composing=None)
    shape = Shape("windows" if QUERY in spec.roles else spec.settings.shape)
    if shape.name == "answers":
        composing, shape = _dialogues(spec, plain, chatting)
        return replace(spec, composing=composing), shape
    if POSITIVES in spec.roles or NEGATIVES in spec.roles:
        return replace(spec, composing=Judged()), shape._replace(has_label=True)
    shape = shape._replace(has_label=LABEL in spec.roles)
    types = our_types(spec)
    if shape.has_label and labelling.has_scores:
        return replace(spec, composing=Labelled(types | {LABEL: pa.float32()})), shape
    if not shape.has_label and TAGS not in spec.roles:
        return spec, shape
    kind: LabelKind = "class" if spec.settings.label_type else "text" if spec.has_text_labels else "any"
    types |= {} if shape.has_label else {TAGS: pa.list_(pa.large_string())}
    labelled = Labelled(types, labelling.classes, labelling.is_order_given, keeps_numbers=kind != "any")
    return replace(spec, composing=labelled), shape._replace(
        has_classes=True, classes=labelling.classes, label_kind=kind
    )


def shaped_corpus(corpus: Corpus, chatting: Chatting, stored: Shape | None = None) -> tuple[Corpus, Shape]:
    """All sources must give documents of one kind. `stored` is the shape of the output that they are added to."""
    samples = list(map(Sampled.of, corpus.sources))
    labelling = Labelling.of(corpus.specs, samples)
    if stored:
        labelling = labelling.as_in(stored)
    pairs = zip(corpus.specs, samples, strict=True)
    specs, shapes = zip(*(shaped(spec, one.plain, labelling, chatting) for spec, one in pairs), strict=True)
    for spec in specs[1:]:
        _check_alike(spec, specs[0])
    shape = next((shape for shape in shapes if shape.label_kind == "text"), shapes[0])
    return corpus.with_specs(specs), shape._replace(is_mixed=len(specs) > 1 and corpus.is_shuffled)


def _check_alike(spec: ReadSpec, first: ReadSpec) -> None:
    own, others = our_types(spec), our_types(first)
    key = f"input.sources.{spec.source}"
    if (PROMPT in own) != (PROMPT in others):
        advice = "To make messages of texts, set tokenizer.chat_template: default"
        raise JobError(key, f"it and {first.source} must both hold messages, or both texts. {advice}")
    if own != others:
        raise JobError(key, f"its fields hold lists, numbers or names where those of {first.source} do not")


def prints_date(tokenizer: Tokenizer) -> bool:
    return tokenizer.has_chat_template and any("strftime_now" in one for one in tokenizer.chat.templates.values())


def _dialogues(spec: ReadSpec, plain: frozenset[str], chatting: Chatting) -> tuple[Composing, Shape]:
    from tokenmill.chat.composer import composer_for
    from tokenmill_beam.sources.shapes.dialogues import JoinedTexts, RenderedChats  # They import Jinja.

    tokenizer, settings, layout, date = chatting
    if plain == {PROMPT, COMPLETION} and settings.chat_template is None:
        for_chats: dict[str, object] = {
            "tokenizer.chat_options": settings.chat_options,
            "tokenizer.chat_date": settings.chat_date,
        }
        for_chats |= {"input.tools": spec.settings.tools, "input.system": spec.settings.system}
        if given := [key for key, value in for_chats.items() if value]:
            advice = "To make them messages, set tokenizer.chat_template: default"
            raise JobError(given[0], f"only applies to conversations, and the prompts are texts. {advice}")
        return JoinedTexts(spec.is_cleaned), Shape("answers")
    if tokenizer is None:
        raise SettingError("conversations need `tokenizer=`, whose chat template renders them")
    if layout.prepend_bos is not None:
        raise JobError("layout.prepend_bos", "does not apply to conversations, whose template writes any begin token")
    try:
        chat = tokenizer.chat_spec(
            settings.chat_options, date, layout.train_on or "assistant", spec.settings.on_lost_reasoning
        )
    except SettingError as error:
        raise JobError(f"tokenizer.{error.setting}", str(error)) from error
    all_stop_tokens = [composer_for(chat, has_tools).stop_tokens for has_tools in (False, True)]
    stop_tokens = next((one for one in all_stop_tokens if one.last_stop), all_stop_tokens[0])
    end_token = None if tokenizer.eos_id is None else tokenizer.id_to_token(tokenizer.eos_id)
    if stop_tokens.last_stop is None:
        chat = replace(chat, appended=_appended(layout, end_token))
    stop = None if end_token in stop_tokens.stops else stop_tokens.last_stop
    return RenderedChats(chat, plain, spec.is_cleaned), Shape("answers", stop=stop, gets_end_token=bool(chat.appended))


def _appended(layout: LayoutSettings, end_token: str | None) -> str:
    """What follows a conversation whose template has no token to stop with."""
    if layout.append_eos is None:
        raise JobError(
            "layout.append_eos",
            "must be set, as the chat template ends an answer with no token, and a model would not learn to stop. "
            "With true, the end token follows the last answer. Or name the template's stop in tokenizer.add_tokens",
        )
    if layout.append_eos and end_token is None:
        raise JobError("layout.eos_token", "is needed, as the tokenizer's files name no end token")
    return (layout.append_eos and end_token) or ""
