"""How a tokenizer is learned: what is counted, and how the counts become its files."""

import functools
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import regex

from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.engines.byte_level import ALPHABET, byte_level_bpe, bytes_of
from tokenmill.engines.splitting.chain import BYTE_LEVEL_PATTERN
from tokenmill.errors import SettingError
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.learning import words
from tokenmill.learning.bpe_training import train_merges
from tokenmill.learning.chars import CharSplitter
from tokenmill.learning.counts import COUNT, TOKEN, Counts
from tokenmill.learning.normalizers import Normalizer, normalizer
from tokenmill.learning.pieces import PieceCounter
from tokenmill.learning.ranking import Top, ranked
from tokenmill.learning.roles import roles_of
from tokenmill.learning.splitters import Countable, FunctionSplitter, PreTokenizer, RegexSplitter, TokenSplitter
from tokenmill.learning.vocabulary import RESERVED, Vocabulary
from tokenmill.shapes.template import Template
from tokenmill.spec import SpecialText
from tokenmill.tokenizer_files import DEFINITION, RECIPE, TABLE

_WRAPPING = {
    "type": "RobertaProcessing",
    "cls": ["<bos>", RESERVED.index("<bos>")],
    "sep": ["<eos>", RESERVED.index("<eos>")],
    "trim_offsets": False,
    "add_prefix_space": False,
}
"""The post-processor that puts `<bos>` and `<eos>` around a text."""


@dataclass(frozen=True)
class Recipe:
    kind: str = "words"
    pattern: str | None = None
    normalize: tuple[str | Normalizer, ...] = ()
    pre_tokenizer: PreTokenizer | None = None
    max_size: int | None = None
    min_freq: int = 1
    special_tokens: tuple[str, ...] = RESERVED
    special_text: SpecialText = "literal"
    wrap: bool = False

    def __post_init__(self) -> None:
        if self.kind not in ("words", "chars", "regex", "bpe"):
            raise SettingError(f"kind must be 'words', 'chars' or 'regex', not {self.kind!r}")
        if (self.kind == "regex") != (self.pattern is not None):
            raise SettingError("a pattern goes with the kind 'regex', which needs one", "pattern")
        if self.min_freq < 1:
            raise SettingError(f"min_freq must be at least 1, not {self.min_freq}")
        if self.max_size is not None and self.max_size < self._reserved:
            raise SettingError(f"max_size must be at least {self._reserved}, the ids that are always there", "max_size")
        if len(set(self.special_tokens)) < len(self.special_tokens):
            raise SettingError("special_tokens holds a token twice", "special_tokens")
        for token in self.special_tokens:
            if _could_be_learned(token):
                raise SettingError(
                    f"{token!r} could also be learned from text. Write it like '<|end|>'", "special_tokens"
                )
        # Making these refuses an unknown normalizer and an invalid pattern.
        _ = self.steps
        _ = self.counter

    @property
    def steps(self) -> list[Normalizer]:
        return list(map(normalizer, self.normalize))

    @property
    def splitter(self) -> TokenSplitter:
        if self.pre_tokenizer:
            return FunctionSplitter(self.pre_tokenizer)
        if self.pattern is not None:
            return RegexSplitter(self.pattern)
        return _compiled_splitter(self.kind)

    @property
    def counter(self) -> Countable:
        return _piece_counter() if self.kind == "bpe" else self.splitter

    @property
    def holds_gil(self) -> bool:
        return bool(self.normalize) or self.counter.holds_gil

    @property
    def added(self) -> list[AddedToken]:
        return [AddedToken(id_, token) for id_, token in enumerate(self.special_tokens)]

    @property
    def template(self) -> Template:
        return Template.read([_WRAPPING]) if self.wrap else Template()

    @property
    def matcher(self) -> Matcher:
        return _matcher(tuple(self.added), self.special_text == "parse")

    @property
    def cut_off(self) -> tuple[int, int | None]:
        """The least count and the most tokens that can matter. BPE needs every piece."""
        return (1, None) if self.kind == "bpe" else (self.min_freq, self.max_size)

    def prepare(self, texts: pa.Array) -> Spans:
        """Cut at special tokens, and normalize the rest."""
        spans = self.matcher.cut(Spans.of(texts))
        steps = self.steps
        if not steps:
            return spans

        def normalized(index: int) -> str:
            text = spans.text(index)
            for step in steps:
                text = step(text)
            return text

        plain = (spans.ids == TEXT).nonzero()[0]
        return spans.rewritten(plain, map(normalized, plain.tolist()))

    def count(self, texts: pa.Array) -> pa.Table:
        counts = Counts()
        counter = self.counter
        counter.count(self.prepare(texts), counts)
        return counter.token_counts(counts).to_table()

    def choose(self, top: Top) -> Vocabulary:
        """The vocabulary of the best tokens. One that is spelled like a reserved one is known, and so takes no slot."""
        vocabulary = Vocabulary()
        best = ranked(top.table)
        for token, count in zip(best[TOKEN].to_pylist(), best[COUNT].to_pylist(), strict=True):
            if len(vocabulary) == self.max_size:
                break
            vocabulary.add(token, count)
        return vocabulary

    def learn(self, top: Top) -> dict[str, bytes]:
        """The tokenizer's files."""
        figures = {"distinct_tokens": top.distinct, "counted_tokens": top.total}
        if self.kind == "bpe":
            return self._trained(top.table, figures)
        vocabulary = self.choose(top)
        return self.files(vocabulary, figures | {"covered_tokens": sum(vocabulary.counts)})

    def files(self, vocabulary: Vocabulary, figures: dict[str, int] | None = None) -> dict[str, bytes]:
        # A user's function can't be stored, and None stands in its place.
        kind = None if self.pre_tokenizer else self.kind
        steps = [step if isinstance(step, str) else None for step in self.normalize]
        stored = {
            "kind": kind,
            "pattern": self.pattern,
            "normalize": steps,
            "wrap": self.wrap,
            "figures": figures or {},
        }
        files = {RECIPE: _json(stored), TABLE: vocabulary.to_parquet()}
        # The library's patterns and normalizers differ from Python's in corners, and near enough is not enough.
        if kind not in ("words", "chars") or set(steps) - {"collapse_whitespace"}:
            return files
        split = {"Regex": words.PATTERN if self.kind == "words" else r"[\s\S]"}
        return files | self._exported(
            {
                "normalizer": {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "} if steps else None,
                "pre_tokenizer": {"type": "Split", "pattern": split, "behavior": "Removed", "invert": True},
                "post_processor": _WRAPPING if self.wrap else None,
                "decoder": None if self.kind == "words" else {"type": "Fuse"},
                "model": {"type": "WordLevel", "vocab": vocabulary.ids, "unk_token": "<unk>"},
            }
        )

    @property
    def _reserved(self) -> int:
        """The ids that are there whatever is counted."""
        byte_tokens = len(ALPHABET) if self.kind == "bpe" else 0
        return len(self.special_tokens) + byte_tokens

    def _trained(self, pieces: pa.Table, figures: dict[str, int]) -> dict[str, bytes]:
        tokens = list(ALPHABET)
        merges = []
        for left, right in train_merges(pieces, (self.max_size or 0) - self._reserved, self.min_freq):
            merges.append([tokens[left], tokens[right]])
            tokens.append(tokens[left] + tokens[right])
        ids = {token: id_ for id_, token in enumerate([*self.special_tokens, *tokens])}
        return {RECIPE: _json({"kind": "bpe", "figures": figures})} | self._exported(byte_level_bpe(ids, merges))

    def _exported(self, parts: dict[str, Any]) -> dict[str, bytes]:
        config: dict[str, object] = {"tokenizer_class": "PreTrainedTokenizerFast"}
        if self.kind != "bpe":  # A BPE may get a chat template, whose markup this would spell in pieces.
            config["split_special_tokens"] = self.special_text == "literal"
        roles = roles_of(self.special_tokens)
        if not roles and len(self.special_tokens) == 1:
            roles = {"eos_token": self.special_tokens[0]}
        return {
            DEFINITION: _json({"version": "1.0", "added_tokens": [token._asdict() for token in self.added], **parts}),
            "tokenizer_config.json": _json(config | roles),
        }


def _could_be_learned(token: str) -> bool:
    """Whether a special token could clash: it lies within one piece, as it is or as the vocabulary's spelling."""
    readings = (token, bytes_of(token).decode(errors="replace"))
    return any(len(regex.findall(BYTE_LEVEL_PATTERN, text)) < 2 for text in readings)


def _json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, ensure_ascii=False).encode() + b"\n"


@functools.cache
def _compiled_splitter(kind: str) -> TokenSplitter:
    return words.WordSplitter() if kind == "words" else CharSplitter()


# Each builds tables, which a recipe would otherwise do for every batch.
_piece_counter = functools.cache(PieceCounter)
_matcher = functools.cache(Matcher)
