"""How a vocabulary of words, characters or matches is counted, and how the counts become its files."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import TEXT, Spans
from tokenmill.learning import words
from tokenmill.learning.chars import CharSplitter
from tokenmill.learning.counts import COUNT, TOKEN
from tokenmill.learning.learner import Learner, as_file, exported
from tokenmill.learning.normalizers import Normalizer, normalizer
from tokenmill.learning.ranking import Top, ranked
from tokenmill.learning.roles import roles_of
from tokenmill.learning.splitters import Countable, FunctionSplitter, PreTokenizer, RegexSplitter, TokenSplitter
from tokenmill.learning.vocabulary import RESERVED, Vocabulary
from tokenmill.shapes.template import Template
from tokenmill.spec import SpecialText
from tokenmill.tokenizer_files import RECIPE, TABLE

_WRAPPING = {
    "type": "RobertaProcessing",
    "cls": ["<bos>", RESERVED.index("<bos>")],
    "sep": ["<eos>", RESERVED.index("<eos>")],
    "trim_offsets": False,
    "add_prefix_space": False,
}
"""The post-processor that puts `<bos>` and `<eos>` around a text."""


@dataclass(frozen=True)
class Recipe(Learner):
    kind: str = "words"
    pattern: str | None = None
    normalize: tuple[str | Normalizer, ...] = ()
    pre_tokenizer: PreTokenizer | None = None
    max_size: int | None = None
    min_freq: int = 1
    special_text: SpecialText = "literal"
    wrap: bool = False

    def __post_init__(self) -> None:
        if self.kind not in ("words", "chars", "regex"):
            raise SettingError(f"kind must be 'words', 'chars' or 'regex', not {self.kind!r}")
        if (self.kind == "regex") != (self.pattern is not None):
            raise SettingError("a pattern goes with the kind 'regex', which needs one", "pattern")
        if self.min_freq < 1:
            raise SettingError(f"min_freq must be at least 1, not {self.min_freq}")
        if self.max_size is not None and self.max_size < len(RESERVED):
            raise SettingError(f"max_size must be at least {len(RESERVED)}, the ids that are always there", "max_size")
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
        return self.splitter

    @property
    def holds_gil(self) -> bool:
        return bool(self.normalize) or self.counter.holds_gil

    @property
    def added(self) -> list[AddedToken]:
        return [AddedToken(id_, token) for id_, token in enumerate(RESERVED)]

    @property
    def template(self) -> Template:
        return Template.read([_WRAPPING]) if self.wrap else Template()

    @property
    def matcher(self) -> Matcher:
        return _matcher(tuple(self.added), self.special_text == "parse")

    def prepare(self, texts: pa.Array) -> Spans:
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

    def best(self, table: pa.Table) -> pa.Table:
        frequent = table.take(arrow(np.flatnonzero(view(table[COUNT], np.int64) >= self.min_freq)))
        return frequent if self.max_size is None else ranked(frequent, self.max_size)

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
        vocabulary = self.choose(top)
        return self.files(vocabulary, top.figures | {"covered_tokens": sum(vocabulary.counts)})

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
        files = {RECIPE: as_file(stored), TABLE: vocabulary.to_parquet()}
        # The library's patterns and normalizers differ from Python's in corners, and near enough is not enough.
        if kind not in ("words", "chars") or set(steps) - {"collapse_whitespace"}:
            return files
        split = {"Regex": words.PATTERN if self.kind == "words" else r"[\s\S]"}
        return files | exported(
            self.added,
            {
                "normalizer": {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "} if steps else None,
                "pre_tokenizer": {"type": "Split", "pattern": split, "behavior": "Removed", "invert": True},
                "post_processor": _WRAPPING if self.wrap else None,
                "decoder": None if self.kind == "words" else {"type": "Fuse"},
                "model": {"type": "WordLevel", "vocab": vocabulary.ids, "unk_token": "<unk>"},
            },
            {"split_special_tokens": self.special_text == "literal"} | roles_of(RESERVED),
        )


@functools.cache
def _compiled_splitter(kind: str) -> TokenSplitter:
    return words.WordSplitter() if kind == "words" else CharSplitter()


# It builds tables, which a recipe would otherwise do for every batch.
_matcher = functools.cache(Matcher)
