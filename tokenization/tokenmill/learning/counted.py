"""The tokenizer of a counted vocabulary."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from tokenmill.engines import Engine, Located, offsets
from tokenmill.engines.alignment import trace
from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import Spans, strings
from tokenmill.layouts.rows import Padded
from tokenmill.learning.normalizers import Normalizer
from tokenmill.learning.ranking import top_of
from tokenmill.learning.recipe import Recipe
from tokenmill.learning.splitters import UNKNOWN, PreTokenizer
from tokenmill.learning.vocabulary import RESERVED, Vocabulary
from tokenmill.spec import Roles, SpecialText, TokenizerSpec
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import RECIPE, TABLE, learned_figures

_ROLES = Roles(*range(len(RESERVED)))
_NOTHING_COUNTED = (
    "this tokenizer has counted nothing, so every token would be <unk>. "
    "Call fit(texts) on the CountedTokenizer first, or give it a vocabulary with tokens in it."
)


class _Encoder(NamedTuple):
    vocabulary_size: int
    """The vocabulary's size when the encoder was made."""
    encode: Callable[[Spans], Ragged]


class CountedEngine(Engine):
    """The engine of a counted vocabulary, which it follows as that grows."""

    def __init__(self, recipe: Recipe, vocabulary: Vocabulary, has_counted: bool) -> None:
        """Make the engine. `has_counted` says that tokens were seen, even if none got into the vocabulary."""
        self._recipe = recipe
        self._splitter = recipe.splitter
        self._vocabulary = vocabulary
        self._has_counted = has_counted
        self._encoder: _Encoder | None = None
        self.name = f"Python {recipe.kind}" if self._splitter.holds_gil else f"compiled {recipe.kind}"
        self.holds_gil = recipe.holds_gil

    @property
    def is_blank(self) -> bool:
        """Whether it was neither given a token nor has counted one."""
        return not self._has_counted and len(self._vocabulary) == len(RESERVED)

    def encode(self, texts: pa.Array) -> Ragged:
        size = len(self._vocabulary)
        if self._encoder is None or self._encoder.vocabulary_size != size:
            known = {token: id_ for token, id_ in self._vocabulary.ids.items() if id_ >= len(RESERVED)}
            self._encoder = _Encoder(size, self._splitter.encoder(known))
        ids = self._encoder.encode(self._recipe.prepare(texts))
        if self.is_blank and UNKNOWN in ids.values:
            raise SettingError(_NOTHING_COUNTED)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._splitter.joiner.join(self._vocabulary.tokens[id_] for id_ in ids)

    def locate(self, text: str) -> list[Located]:
        steps = [functools.partial(trace, step) for step in self._recipe.steps]

        def between_added(part: str) -> list[Located]:
            return offsets.through(part, steps, self._locate_in_normalized)

        return offsets.around_added(text, self._recipe.matcher, between_added)

    def _locate_in_normalized(self, text: str) -> Iterable[Located]:
        for token, start, end in self._splitter.locate(text):
            if self.is_blank:
                raise SettingError(_NOTHING_COUNTED)
            id_ = UNKNOWN if token in RESERVED else self._vocabulary.ids.get(token, UNKNOWN)
            yield Located(id_, start, end)


def build(spec: TokenizerSpec) -> Tokenizer:
    recipe = replace(stored_recipe(spec.files[RECIPE]), special_text=spec.special_text)
    vocabulary = Vocabulary.from_parquet(spec.files[TABLE])
    has_counted = bool(learned_figures(spec.files).get("counted_tokens"))
    engine = CountedEngine(recipe, vocabulary, has_counted)
    return Tokenizer(spec, engine, vocabulary.tokens, recipe.added, recipe.template, _ROLES, build)


def stored_recipe(content: bytes) -> Recipe:
    stored = json.loads(content)
    if stored["kind"] is None or None in stored["normalize"]:
        raise SettingError(
            "it was made with a Python function. Give that again, to CountedTokenizer, with Vocabulary.load"
        )
    return Recipe(stored["kind"], stored["pattern"], tuple(stored["normalize"]), wrap=stored["wrap"])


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
        recipe = Recipe(kind, pattern, steps, pre_tokenizer, max_size, min_freq, special_text, wrap)
        if vocabulary is None:
            self._adopt(recipe, Vocabulary(), awaits_fit=True)
        else:
            self._adopt(recipe, vocabulary, awaits_fit=False)

    @property
    def spec(self) -> TokenizerSpec:
        # Only an empty vocabulary needs the figure, to tell it from one for which nothing was counted.
        is_empty = len(self.vocabulary) == len(RESERVED)
        figures = {"counted_tokens": self._counted} if is_empty and self._counted else {}
        return TokenizerSpec(self._recipe.files(self.vocabulary, figures), self._recipe.special_text)

    def fit(self, texts: Iterable[str] | pa.Array) -> "CountedTokenizer":
        """Replace the vocabulary by one counted from these texts."""
        top = top_of(self._recipe.count(_as_arrow(texts)), self._recipe.best)
        self._adopt(self._recipe, self._recipe.choose(top), awaits_fit=top.total == 0, counted=top.total)
        return self

    def token_to_id(self, token: str) -> int | None:
        return self.vocabulary.ids.get(token)

    def encode_batch(self, texts: Iterable[str] | pa.Array, pairs: Any = None, **options: Any) -> Padded:
        texts = _as_arrow(texts)
        if self._awaits_fit and len(self.vocabulary) == len(RESERVED):
            self.fit(texts)
        return super().encode_batch(texts, pairs, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self._recipe, self.vocabulary, self._awaits_fit, self._counted)
        return object.__new__, (type(self),), state

    def __setstate__(self, state: tuple[Recipe, Vocabulary, bool, int]) -> None:
        self._adopt(*state)

    def _adopt(self, recipe: Recipe, vocabulary: Vocabulary, awaits_fit: bool, counted: int = 0) -> None:
        """Become the tokenizer of this vocabulary, for which `counted` tokens were seen."""
        self._recipe = recipe
        self._awaits_fit = awaits_fit
        self._counted = counted
        self.vocabulary = vocabulary
        engine = CountedEngine(recipe, vocabulary, has_counted=counted > 0)
        options = TokenizerSpec({}, recipe.special_text)
        super().__init__(options, engine, vocabulary.tokens, recipe.added, recipe.template, _ROLES, build)


def _as_arrow(texts: Iterable[str] | pa.Array) -> pa.Array:
    return texts if isinstance(texts, pa.Array | pa.ChunkedArray) else strings(texts)
