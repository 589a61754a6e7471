"""The Tokenizer: an engine, with its vocabulary, its template and the calls that Python users make."""

import datetime
import functools
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tokenmill.chat.reading.messages import Context, read_conversation
from tokenmill.chat.reading.prompts import read_completion
from tokenmill.chat.settings import Chat
from tokenmill.engines import Engine, SecondOpinion
from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.engines.byte_level import bytes_of
from tokenmill.errors import DataError, RecordError, SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import Spans, refuse_nulls, strings
from tokenmill.layouts.documents import DocumentLayout
from tokenmill.layouts.labels import labels_of
from tokenmill.layouts.pairs import PairLayout
from tokenmill.layouts.protocol import Overflow, PadSide
from tokenmill.layouts.rows import Padded
from tokenmill.layouts.slots import Padding
from tokenmill.shapes.completions import Wrapping, with_loss_on_completions
from tokenmill.shapes.encoded import Encoded, Flags
from tokenmill.shapes.template import Template
from tokenmill.spec import NO_FACTS, ModelFacts, Roles, TokenizerSpec
from tokenmill.tokenizer_files import COMPANIONS, DEFINITION, FOLDED_IN

if TYPE_CHECKING:
    from tokenmill.chat.composer import ChatSpec, TrainOn
_FIRST_SENTINEL = "<extra_id_0>"
_MASKS = ("[MASK]", "<mask>")
_OPENERS = ("[CLS]", "<s>")
_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")

Family = Literal["causal", "masked", "encoder_decoder"]
Build = Callable[["TokenizerSpec"], "Tokenizer"]


class Token(NamedTuple):
    id: int
    token: str
    start: int
    end: int
    """The end of its source, `text[start:end]`. Tokens that share a character each cover all of it."""


_new_token: Callable[[tuple[Any, ...]], Token] = functools.partial(tuple.__new__, Token)
"""`Token._make` without its check of the length, which takes as long again."""


class Tokenizer:
    """A converter of text into ids and back. It can be shared between threads, and pickled.

    Attributes:
        added_tokens: The tokens that are matched before the engine's own rules, in the order of their ids.
        pad_id, unk_id, bos_id, eos_id: None where the tokenizer has no such token.
        reference: Gives the ids that `tokenizers` has for a few texts. None where there is no second opinion.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        engine: Engine,
        tokens: Sequence[str | None],
        added: Sequence[AddedToken],
        template: Template,
        roles: Roles,
        build: Build,
        second_opinion: SecondOpinion | None = None,
        chat: Chat | None = None,
        facts: ModelFacts = NO_FACTS,
    ) -> None:
        """Wrap an engine. `build` makes this tokenizer from its spec, which is how it is unpickled."""
        self._spec = spec
        self._tokens = tokens
        self._build = build
        self._second_opinion = second_opinion
        self._chat = chat
        self.engine = engine
        self.reference: Callable[[Sequence[str]], list[list[int]]] | None = (
            None if second_opinion is None else second_opinion.reference_ids
        )
        self.added_tokens = tuple(added)
        self.template = template if spec.add_special_tokens else Template()
        self._prefix = self.template.prefix
        self._suffix = self.template.suffix
        self.pad_id, self.unk_id, self.bos_id, self.eos_id, self.missing_roles = roles
        self._seen_ids: set[int] = set()  # Those that were given to `decode`, and need no other check.
        self._added_ids = frozenset(token.id for token in added)
        self.takes_type_ids, self.model_length, self.languages = facts
        self.special_ids = frozenset(token.id for token in added if token.special)

    @property
    def spec(self) -> TokenizerSpec:
        return self._spec

    @property
    def size(self) -> int:
        """The largest id plus one."""
        return len(self._tokens)

    @property
    def family(self) -> Family:
        """The kind of model that it was made for, going by its special tokens.

        Some causal models have a mask token too, but not together with BERT's or RoBERTa's first token.
        """
        if self._special_among(_FIRST_SENTINEL):
            return "encoder_decoder"
        is_like_bert = DEFINITION in self.spec.files and self.mask_token and self._special_among(*_OPENERS)
        return "masked" if is_like_bert else "causal"

    @property
    def mask_token(self) -> str | None:
        return self._special_among(*_MASKS)

    def token_to_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def id_to_token(self, id_: int) -> str | None:
        return self._tokens[id_] if 0 <= id_ < self.size else None

    def show(self, id_: int) -> str:
        """A token for people to read. In a byte-level vocabulary that is its text, and not its spelling."""
        token = self.id_to_token(id_)
        if token is None:
            return f"<{id_}?>"
        is_spelled = self._is_byte_level and id_ not in self._added_ids
        return bytes_of(token).decode(errors="backslashreplace") if is_spelled else token

    def spelled_size(self, id_: int) -> int:
        """The bytes of text that a token stands for, once that is normalized."""
        token = self._tokens[id_] or ""
        if self._is_byte_level and id_ not in self._added_ids:
            return len(token)
        return 1 if _BYTE_PIECE.fullmatch(token) else len((token.removeprefix("##") or token).encode())

    def encode(self, text: str, pair: str | None = None, *, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text, or of a pair of texts, in the tokenizer's template."""
        if pair is not None:
            template = self.template if add_special_tokens else Template()
            first = self.engine.encode_one(text)
            try:
                return template.apply(first, self.engine.encode_one(pair))
            except RecordError as error:
                raise RecordError(1, error.reason) from None
        ids = self.engine.encode_one(text)
        return [*self._prefix, *ids, *self._suffix] if add_special_tokens else ids

    def encode_arrow(self, texts: pa.Array | pa.ChunkedArray, *, add_special_tokens: bool = True) -> pa.ListArray:
        """An Arrow array of strings as an array of int32 lists, with no Python object for any text."""
        template = self.template if add_special_tokens else Template()
        rows = DocumentLayout(template.prefix, template.suffix).all_rows(self._encode(texts))
        return rows.columns["input_ids"]

    def encode_batch(
        self,
        texts: Iterable[str] | pa.Array,
        pairs: Iterable[str] | pa.Array | None = None,
        *,
        length: int | None = None,
        overflow: Literal["fail", "truncate"] = "fail",
        pad_side: Literal["left", "right"] = "right",
        add_special_tokens: bool = True,
    ) -> Padded:
        """An int32 matrix of ids with its mask, padded to `length`, or else to the longest row.

        `pairs` are a second text for each. Truncation then takes from the longer of the two.
        """
        if overflow not in ("fail", "truncate"):
            raise SettingError(f"overflow must be 'fail' or 'truncate', not {overflow!r}")
        ids = self._encode(texts)
        template = self.template if add_special_tokens else Template()
        if pairs is not None:
            return self._encode_pairs(Encoded(ids, second=self._encode(pairs)), template, length, overflow, pad_side)
        if length is None:
            length = max(1, int(ids.lengths.max(initial=0)) + len(template.single) - 1)
        layout = DocumentLayout(
            template.prefix, template.suffix, length, overflow, pad=self.padding_id(), pad_side=pad_side
        )
        return Padded.of(layout.all_rows(ids), length)

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]] | str,
        *,
        tools: Sequence[Mapping[str, Any]] | str | None = None,
        train_on: "TrainOn" = "assistant",
        date: datetime.date | None = None,
        on_lost_reasoning: Literal["fail", "drop"] = "fail",
        **options: Any,
    ) -> dict[str, list[int]]:
        """A conversation's `input_ids` and `labels`. `options` are variables for the chat template."""
        spec = self.chat_spec(options, date, train_on, on_lost_reasoning)
        return _labelled(self.chat.encode(spec, read_conversation(messages, Context(tools))))

    def encode_completion(
        self,
        prompt: Sequence[Mapping[str, Any]] | str,
        completion: Sequence[Mapping[str, Any]] | str,
        *,
        tools: Sequence[Mapping[str, Any]] | str | None = None,
        date: datetime.date | None = None,
        on_lost_reasoning: Literal["fail", "drop"] = "fail",
        **options: Any,
    ) -> dict[str, list[int]]:
        """`input_ids`, and `labels` on the completion. The two are texts, or lists of messages."""
        if not isinstance(prompt, str) or not isinstance(completion, str):
            spec = self.chat_spec(options, date, "assistant", on_lost_reasoning)
            return _labelled(self.chat.encode(spec, read_completion(prompt, completion, Context(tools))))
        if not completion:
            raise DataError("the completion is empty")
        prompts = self.engine.encode(strings([prompt]))
        wholes = self.engine.encode(strings([prompt + completion]))
        wrapping = Wrapping.of(self.template, self.eos_id)
        return _labelled(with_loss_on_completions(prompts, wholes, wrapping, self.spelled_size))

    @property
    def has_markup(self) -> bool:
        """Whether it can tell a template's special tokens from a record's text, through `chat`."""
        return self._chat is not None

    @property
    def has_chat_template(self) -> bool:
        return self._chat is not None and bool(self._chat.templates)

    @property
    def chat(self) -> Chat:
        if self._chat is None:
            raise SettingError("only a pretrained tokenizer can have a chat template", "kind")
        return self._chat

    def chat_spec(
        self,
        options: Mapping[str, Any],
        date: datetime.date | None,
        train_on: "TrainOn",
        on_lost_reasoning: str = "fail",
    ) -> "ChatSpec":
        return self.chat.spec(
            options=options,
            date=date,
            train_on=train_on,
            parses_special_text=self.spec.special_text == "parse",
            on_lost_reasoning=on_lost_reasoning,
        )

    def tokenize(self, text: str) -> list[Token]:
        """The tokens of a text, without the template, each with its offsets into the text as it was given."""
        ids, starts, ends = self.engine.places(text)
        return list(map(_new_token, zip(ids, map(self._tokens.__getitem__, ids), starts, ends)))  # noqa: B905

    def decode(self, ids: ArrayLike, *, skip_special_tokens: bool = True) -> str:
        numbers: Any = ids
        are_ints = type(numbers) is list and type(sum(numbers)) is int
        if not (are_ints and self._seen_ids.issuperset(numbers)):
            numbers = self._checked(np.asarray(ids, np.int64).tolist())
        if skip_special_tokens and not self.special_ids.isdisjoint(numbers):
            numbers = list(filterfalse(self.special_ids.__contains__, numbers))
        return self.engine.decode(numbers)

    def decode_batch(
        self,
        rows: Padded | Iterable[ArrayLike],
        mask: Iterable[ArrayLike] | None = None,
        *,
        skip_special_tokens: bool = True,
    ) -> list[str]:
        """The text of each row, without its padding: where the mask is 0, or with no mask, every pad token."""
        if isinstance(rows, Padded):
            mask = rows.attention_mask
            rows = rows.input_ids
        arrays: list[NDArray[Any]] = [np.asarray(row) for row in rows]
        pad = self.eos_id if self.pad_id is None else self.pad_id
        masks = [row != pad for row in arrays] if mask is None else [np.asarray(row, bool) for row in mask]
        kept = (row[real] for row, real in zip(arrays, masks, strict=True))
        return [self.decode(row, skip_special_tokens=skip_special_tokens) for row in kept]

    def special_tokens_mask(self, ids: Iterable[int]) -> list[int]:
        return [int(id_ in self.special_ids) for id_ in ids]

    def padding_id(self) -> int:
        """The pad token, or failing that the end token."""
        if "pad_token" in self.missing_roles:
            raise SettingError(
                f"the tokenizer's pad_token {self.missing_roles['pad_token']!r} is not in its vocabulary"
            )
        pad = self.eos_id if self.pad_id is None else self.pad_id
        if pad is None:
            raise SettingError("the tokenizer names no pad token and no end token. In a job, set layout.pad_token")
        return pad

    def has_special_text(self, texts: pa.Array) -> Flags:
        """For each text, whether it spells out a special token."""
        return self._special.is_found_in(Spans.of(texts))

    def is_disputed(self, text: str) -> bool:
        """Whether versions of `tokenizers` disagree on this text, so that `reference` may differ without a fault."""
        return self._second_opinion is not None and self._second_opinion.is_disputed(text)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files that `load_tokenizer(folder)` reads."""
        for name in {DEFINITION, *COMPANIONS, *FOLDED_IN} - self.spec.files.keys() - {"config.json"}:
            if Path(folder, name).exists():
                raise SettingError(
                    f"{Path(folder, name)} belongs to another tokenizer, and would be loaded with this one"
                )
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, content in self.spec.files.items():
            Path(folder, name).write_bytes(content)

    def _checked(self, ids: list[int]) -> list[int]:
        if wrong := [id_ for id_ in filterfalse(self._seen_ids.__contains__, ids) if not 0 <= id_ < len(self._tokens)]:
            raise SettingError(f"{wrong[0]} is not an id: this tokenizer's run from 0 to {self.size - 1}")
        self._seen_ids.update(ids)
        return ids

    def _special_among(self, *names: str) -> str | None:
        special = {token.content for token in self.added_tokens if token.special}
        return next((name for name in names if name in special), None)

    def _encode_pairs(
        self, pairs: Encoded, template: Template, length: int | None, overflow: Overflow, pad_side: PadSide
    ) -> Padded:
        if pairs.second is None or len(pairs.second.starts) != len(pairs.ids.starts):
            raise SettingError("there must be as many pairs as texts")
        length = (
            length or max(1, int((pairs.ids.lengths + pairs.second.lengths).max(initial=0))) + len(template.pair) - 2
        )
        padding = Padding(self.padding_id(), length, pad_side)
        return Padded.of(
            PairLayout(template.pair, length, overflow, padding, self.takes_type_ids).all_rows(pairs), length
        )

    def _encode(self, texts: Iterable[str] | pa.Array) -> Ragged:
        if not isinstance(texts, pa.Array | pa.ChunkedArray):
            return self.engine.encode(strings(texts))
        if texts.type not in (pa.string(), pa.large_string(), pa.string_view()):
            raise TypeError(f"expected an array of strings, not of {texts.type}")
        refuse_nulls(texts)
        return self.engine.encode(texts.cast(pa.large_string()))

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {token: id_ for id_, token in enumerate(self._tokens) if token is not None}

    @functools.cached_property
    def _is_byte_level(self) -> bool:
        return all(spelled in self._tokens for spelled in "ĠĊĉ")  # They spell a space, a line feed and a tab.

    @functools.cached_property
    def _special(self) -> Matcher:
        return Matcher([token for token in self.added_tokens if token.special], parse_special=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return build_once, (self._build, self.spec)

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.size:,} ids on {self.engine.name}>"


def _labelled(one: Encoded) -> dict[str, list[int]]:
    return {"input_ids": one.ids.values.tolist(), "labels": labels_of(one.ids.values, one.trained).tolist()}


_MOST_KEPT = 4
_built: dict[str, Tokenizer] = {}
_building = threading.Lock()


def build_once(build: Build, spec: TokenizerSpec) -> Tokenizer:
    """Build a tokenizer once in a process, however many threads and bundles ask for it. The latest few are kept."""
    with _building:
        if spec.key not in _built:
            if len(_built) >= _MOST_KEPT:
                oldest = next(iter(_built))
                del _built[oldest]
            _built[spec.key] = build(spec)
        return _built[spec.key]


def already_built(key: str) -> Tokenizer | None:
    """The tokenizer whose spec has this key, if `build_once` still keeps it."""
    return _built.get(key)
