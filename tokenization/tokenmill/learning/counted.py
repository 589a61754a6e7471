"""The tokenizer of a counted vocabulary."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import pyarrow as pa

from tokenmill.engines import Located, offsets
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import Spans, strings
from tokenmill.layouts import Padded
from tokenmill.learning.normalizers import Normalizer
from tokenmill.learning.ranking import top_of
from tokenmill.learning.recipe import Recipe
from tokenmill.learning.splitters import UNKNOWN, PreTokenizer
from tokenmill.learning.vocabulary import RESERVED, TABLE, Vocabulary
from tokenmill.loading.files import RECIPE
from tokenmill.shapes.template import Template
from tokenmill.tokenizer import Roles, SpecialText, Tokenizer, TokenizerSpec

_ROLES = Roles(*range(len(RESERVED)))


class CountedEngine:
    """It follows its vocabulary as that grows."""

    def __init__(self, recipe: Recipe, vocabulary: Vocabulary) -> None:
        self._recipe, self._splitter, self._vocabulary = recipe, recipe.splitter, vocabulary
        self.name = f"{'Python' if self._splitter.holds_gil else 'compiled'} {recipe.kind}"
        self.holds_gil = recipe.holds_gil
        self._encoder: tuple[int, Callable[[Spans], Ragged]] | None = None

    def encode(self, texts: pa.Array) -> Ragged:
        if self._encoder is None or self._encoder[0] != len(self._vocabulary):
            ids = {token: id_ for token, id_ in self._vocabulary.ids.items() if id_ >= len(RESERVED)}
            self._encoder = len(self._vocabulary), self._splitter.encoder(ids)
        return self._encoder[1](self._recipe.prepare(texts))

    def decode(self, ids: Sequence[int]) -> str:
        return self._splitter.joiner.join(self._vocabulary.tokens[id_] for id_ in ids)

    def locate(self, text: str) -> list[Located]:
        def split(normalized: str) -> Iterable[Located]:
            for token, start, end in self._splitter.locate(normalized):
                yield Located(UNKNOWN if token in RESERVED else self._vocabulary.ids.get(token, UNKNOWN), start, end)

        return offsets.around_added(
            text, self._recipe.matcher, lambda part: offsets.through(part, self._recipe.steps, split)
        )


def build(source: TokenizerSpec) -> Tokenizer:
    recipe = replace(stored_recipe(source.files[RECIPE]), special_text=source.special_text)
    vocabulary = Vocabulary.from_parquet(source.files[TABLE])
    engine = CountedEngine(recipe, vocabulary)
    return Tokenizer(source, engine, vocabulary.tokens, recipe.added, _template(recipe), _ROLES)


def stored_recipe(content: bytes) -> Recipe:
    stored = json.loads(content)
    if stored["kind"] is None or None in stored["normalize"]:
        raise SettingError(
            "it was made with a Python function. Give that again, to CountedTokenizer, with Vocabulary.load"
        )
    return Recipe(stored["kind"], stored["pattern"], tuple(stored["normalize"]), wrap=stored["wrap"])


def _template(recipe: Recipe) -> Template:
    return Template.read(
        [{"type": "RobertaProcessing", "cls": ["", _ROLES.bos], "sep": ["", _ROLES.eos]}] * recipe.wrap
    )


class CountedTokenizer(Tokenizer):
    """A Tokenizer whose vocabulary is counted in memory, and can grow.

    Args:
        kind: How text is split.
        vocabulary: Without one, `fit` or the first `encode_batch` builds it.
        pattern: For the kind "regex".
        normalize: Names of steps, or functions from text to text, applied in order.
        pre_tokenizer: A function from a text to its tokens, in place of `kind`.
        max_size, min_freq: Limits for `fit`. The size counts the four reserved ids.
        wrap: Put `<bos>` and `<eos>` around each text.
    """

    def __init__(
        self,
        kind: Literal["words", "chars", "regex"] = "words",
        vocabulary: Vocabulary | None = None,
        *,
        pattern: str | None = None,
        normalize: str | Normalizer | Sequence[str | Normalizer] = (),
        pre_tokenizer: PreTokenizer | None = None,
        max_size: int | None = None,
        min_freq: int = 1,
        special_text: SpecialText = "literal",
        wrap: bool = False,
    ) -> None:
        if kind not in ("words", "chars", "regex"):
            raise SettingError(f"kind must be 'words', 'chars' or 'regex', not {kind!r}")
        steps = (normalize,) if isinstance(normalize, str) or callable(normalize) else tuple(normalize)
        recipe = Recipe(kind, pattern, steps, pre_tokenizer, max_size, min_freq, RESERVED, special_text, wrap)
        self.__setstate__((recipe, Vocabulary() if vocabulary is None else vocabulary, vocabulary is None))

    @property
    def spec(self) -> TokenizerSpec:
        return TokenizerSpec(self._recipe.files(self.vocabulary), self._recipe.special_text)

    def fit(self, texts: Iterable[str] | pa.Array) -> "CountedTokenizer":
        """Replace the vocabulary by one counted from these texts."""
        counts = self._recipe.count(texts if isinstance(texts, pa.Array | pa.ChunkedArray) else strings(texts))
        self.__setstate__((self._recipe, self._recipe.choose(top_of(counts, *self._recipe.cut_off)), False))
        return self

    def token_to_id(self, token: str) -> int | None:
        return self.vocabulary.ids.get(token)

    def encode_batch(self, texts: Iterable[str] | pa.Array, **options: Any) -> Padded:
        texts = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else strings(texts)
        if self._is_unfitted and len(self.vocabulary) == len(RESERVED):
            self.fit(texts)
        return super().encode_batch(texts, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), (self._recipe, self.vocabulary, self._is_unfitted)

    def __setstate__(self, state: tuple[Recipe, Vocabulary, bool]) -> None:
        self._recipe, self.vocabulary, self._is_unfitted = recipe, vocabulary, _ = state
        engine, options = CountedEngine(recipe, vocabulary), TokenizerSpec({}, recipe.special_text)
        super().__init__(options, engine, vocabulary.tokens, recipe.added, _template(recipe), _ROLES)
