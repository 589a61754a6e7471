"""What a corpus's records are made into as they are read. It depends on the tokenizer, and on the first records."""

import datetime
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tokenmill.chat.messages import is_conversation
from tokenmill.errors import SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.sections.layout import LayoutSettings
from tokenmill_beam.job.sections.tokenizer import TokenizerSettings
from tokenmill_beam.job.shapes import Shape
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import COMPLETION, LABEL, NEGATIVES, POSITIVES, PROMPT, QUERY, TAGS
from tokenmill_beam.sources.formats import Composing, ReadSpec
from tokenmill_beam.sources.planning.corpus import Corpus
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.sources.reading.documents import our_types
from tokenmill_beam.sources.shapes.classes import Judged, Labelled, are_scores


class Chatting(NamedTuple):
    """What rendering a conversation takes."""

    tokenizer: Tokenizer | None
    settings: TokenizerSettings
    layout: LayoutSettings
    date: datetime.date | None
    is_cleaned: bool = False


class Sampled(NamedTuple):
    """What the first records show."""

    has_scores: bool = False
    plain: frozenset[str] = frozenset()
    """Which of the prompt and the completion are texts, and not messages or the JSON of messages."""

    @classmethod
    def of(cls, source: Source) -> "Sampled":
        roles = source.spec.roles
        texts = {name: roles[name] for name in (PROMPT, COMPLETION, LABEL) if name in roles}
        texts = {name: role for name, role in texts.items() if role not in source.spec.loose}
        if not texts:
            return cls()
        tables = list(replace(source, spec=replace(source.spec, roles=texts)).first_records())
        first = {name: [text for table in tables for text in table[name].to_pylist()] for name in texts}
        labels = first.pop(LABEL, [])
        plain = (name for name, found in first.items() if 2 * sum(map(is_conversation, found)) <= len(found))
        return cls(source.spec.has_float_labels or are_scores(labels), frozenset(plain))


def shaped(spec: ReadSpec, sampled: Sampled, chatting: Chatting) -> tuple[ReadSpec, Shape]:
    name = "windows" if QUERY in spec.roles else spec.settings.shape
    composing: Composing | None = None
    classes = spec.settings.classes or spec.stored_classes
    has_scores = LABEL in spec.roles and classes is None and sampled.has_scores
    has_classes = (LABEL in spec.roles or TAGS in spec.roles) and not has_scores
    if name == "answers":
        composing = _dialogues(spec, sampled.plain, chatting)
    elif POSITIVES in spec.roles or NEGATIVES in spec.roles:
        composing = Judged()
    elif has_scores:
        composing = Labelled(our_types(spec) | {LABEL: pa.float32()})
    elif has_classes:
        composing = Labelled(our_types(spec), classes)
    return replace(spec, composing=composing), Shape(name, has_classes, classes)


def shaped_corpus(corpus: Corpus, chatting: Chatting, stored: Shape | None = None) -> tuple[Corpus, Shape]:
    """All sources must give documents of one kind. Where one has scores as labels, all do.

    `stored` is the shape of an output's rows, whose classes or scores any new ones must share.
    """
    samples = list(map(Sampled.of, corpus.sources))
    has_scores = any(sampled.has_scores for sampled in samples)
    if stored:
        has_scores = stored.classes is None
        corpus = corpus.with_specs([replace(spec, stored_classes=stored.classes) for spec in corpus.specs])
    pairs = zip(corpus.specs, samples, strict=True)
    specs, shapes = zip(
        *(shaped(spec, one._replace(has_scores=has_scores), chatting) for spec, one in pairs), strict=True
    )
    for spec in specs[1:]:
        _check_alike(spec, specs[0])
    has_same_classes = len({shape.classes for shape in shapes}) == 1
    return corpus.with_specs(specs), shapes[0] if has_same_classes else shapes[0]._replace(classes=None)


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


def _dialogues(spec: ReadSpec, plain: frozenset[str], chatting: Chatting) -> Composing:
    from tokenmill_beam.sources.shapes.dialogues import JoinedTexts, RenderedChats  # They import Jinja.

    tokenizer, settings, layout, date, is_cleaned = chatting
    if plain == {PROMPT, COMPLETION} and settings.chat_template is None:
        for_chats: dict[str, object] = {
            "tokenizer.chat_options": settings.chat_options,
            "tokenizer.chat_date": settings.chat_date,
        }
        for_chats |= {"input.tools": spec.settings.tools, "input.system": spec.settings.system}
        if given := [key for key, value in for_chats.items() if value]:
            advice = "To make them messages, set tokenizer.chat_template: default"
            raise JobError(given[0], f"only applies to conversations, and the prompts are texts. {advice}")
        return JoinedTexts()
    if tokenizer is None:
        raise SettingError("conversations need `tokenizer=`, whose chat template renders them")
    if layout.prepend_bos is not None:
        raise JobError("layout.prepend_bos", "does not apply to conversations, whose template writes any begin token")
    try:
        chat = tokenizer.chat_spec(settings.chat_options, date, layout.train_on or "assistant")
    except SettingError as error:
        raise JobError(f"tokenizer.{error.setting}", str(error)) from error
    return RenderedChats(chat, plain, with_content=is_cleaned)
