"""How subwords are learned: a blank tokenizer's own steps cut the pieces, and its model then gets new tokens."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import regex

from tokenmill.engines import Unsupported
from tokenmill.engines.added import AddedToken
from tokenmill.engines.byte_level import ALPHABET, byte_level_bpe, bytes_of, with_pattern
from tokenmill.engines.definition import definition_of
from tokenmill.engines.splitting.chain import BYTE_LEVEL_PATTERN
from tokenmill.errors import DataError, SettingError, suggest
from tokenmill.kernels.arrays import one_array
from tokenmill.kernels.spans import Spans
from tokenmill.learning.counts import TOKEN
from tokenmill.learning.learner import Learner, as_file, exported
from tokenmill.learning.ranking import Top
from tokenmill.learning.roles import roles_of
from tokenmill.learning.subwords import bpe, unigram
from tokenmill.learning.subwords.pieces import PieceCounter, piece_counter, sample_of, steps_of, weights_in
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import DEFINITION, NEW_TOKENS, RECIPE, Files

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "gpt2": BYTE_LEVEL_PATTERN,
    "llama3": rf"{_ENDINGS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "qwen2": rf"{_ENDINGS}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "o200k": rf"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
    rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}",
}


def blank_files(kind: str, special_tokens: Sequence[str], pattern: str | None, is_nfc: bool) -> Files:
    """A tokenizer that has learned nothing, and so only has its special tokens and the bytes."""
    tokens = list(special_tokens)
    _check_special(tokens, [BYTE_LEVEL_PATTERN])
    normalizers = [{"type": "NFC"}] * is_nfc
    if kind == "unigram":
        unknown = roles_of(tokens).get("unk_token", "<unk>")
        tokens = list(dict.fromkeys([*tokens, unknown]))
        parts = unigram.blank_unigram(tokens, tokens.index(unknown), normalizers)
    else:
        parts = byte_level_bpe({token: id_ for id_, token in enumerate([*tokens, *ALPHABET])}, [])
        parts = parts if _pattern(pattern) == BYTE_LEVEL_PATTERN else with_pattern(parts, _pattern(pattern))
        parts |= {"normalizer": normalizers[0]} if is_nfc else {}
    roles = roles_of(tokens)
    if len(special_tokens) == 1 and special_tokens[0] not in roles.values():
        roles["eos_token"] = special_tokens[0]
    others = [token for token in tokens if token not in roles.values()]
    config = roles | ({"additional_special_tokens": others} if others else {})
    return exported([AddedToken(id_, token) for id_, token in enumerate(tokens)], parts, config)


def roles_in_extension(base: Tokenizer, special_tokens: Sequence[str]) -> dict[str, tuple[str, int]]:
    """The roles that a pretrained tokenizer lacks, and that new tokens take by their names. It has those already."""
    _check_special(special_tokens, PATTERNS.values())
    held = {"pad_token": base.pad_id, "eos_token": base.eos_id}
    ids = {token.content: token.id for token in base.added_tokens}
    roles = roles_of(special_tokens)
    return {role: (roles[role], ids[roles[role]]) for role in held if role in roles and held[role] is None}


@dataclass(frozen=True)
class SubwordRecipe(Learner):
    steps: str
    """What counting needs of the blank tokenizer."""
    parse_special: bool
    new_tokens: int
    min_freq: int
    most_bytes: int
    """Of the distinct pieces that it learns from."""
    is_extension: bool

    @classmethod
    def of(
        cls, blank: Files, *, max_size: int | None, add: int | None, min_freq: int, most_bytes: int, parse_special: bool
    ) -> Self:
        """The recipe for a new tokenizer of a size, or for so many more tokens in a pretrained one."""
        if DEFINITION not in blank:
            raise SettingError("it is no BPE tokenizer, so it has no merges to add to", "extend")
        definition = definition_of(blank[DEFINITION])
        new_tokens = add or (max_size or 0) - len(definition.tokens)
        if new_tokens < 0:
            reason = f"must be at least {len(definition.tokens)}, the ids that are always there"
            raise SettingError(reason, "max_size")
        recipe = cls(steps_of(definition), parse_special, new_tokens, min_freq, most_bytes, bool(add), blank=blank)
        try:
            if add:
                bpe.check_extensible(definition)
            _ = recipe.counter
        except Unsupported as obstacle:
            subject = "it can't be extended" if add else "it can't be compiled"
            raise SettingError(f"{subject}, as it has {obstacle}", "extend" if add else "pattern") from None
        return recipe

    @property
    def counter(self) -> PieceCounter:
        return piece_counter(self.steps, self.parse_special)

    def prepare(self, texts: pa.Array) -> Spans:
        return self.counter.prepare(Spans.of(texts))

    def best(self, table: pa.Table) -> pa.Table:
        return sample_of(table, self.most_bytes)

    def learn(self, top: Top) -> dict[str, bytes]:
        definition = definition_of(self.blank[DEFINITION])
        pieces, weights = one_array(top.table[TOKEN]), weights_in(top.table, self.most_bytes)
        figures = top.figures | ({"sampled_tokens": len(pieces)} if len(pieces) < top.distinct else {})
        files = {name: content for name, content in self.blank.items() if name != NEW_TOKENS}
        if definition.kind == "Unigram":
            files[DEFINITION] = as_file(
                unigram.with_pieces(definition, pieces, weights, self.new_tokens, self.most_bytes)
            )
        elif len(pieces):
            extension = bpe.extended(definition, pieces, weights, self.new_tokens, self.min_freq)
            files[DEFINITION] = as_file(extension.whole)
            figures["ids"] = len(definition.tokens) + len(extension.made_of)
            if self.is_extension:
                files[NEW_TOKENS] = bpe.table_of_new_tokens(extension)
                figures["new_tokens"] = len(extension.made_of)
        return files | {RECIPE: as_file({"kind": definition.kind.lower(), "figures": figures})}

    def check(self, figures: Mapping[str, int]) -> None:
        super().check(figures)
        if figures.get("sampled_tokens") == 0:
            raise DataError("every piece is too long to learn from. Raise tokenizer.max_pieces, or change the pattern.")
        if self.is_extension and (found := figures.get("new_tokens", 0)) < self.new_tokens:
            raise DataError(
                f"tokenizer.add is {self.new_tokens:,}, and the corpus only gives {found:,} new tokens that are seen "
                f"{self.min_freq} times. Lower it."
            )


def _pattern(given: str | None) -> str:
    if given and regex.fullmatch(r"\w[\w. -]*", given) and given not in PATTERNS:
        raise SettingError(f"{given!r} is none of {', '.join(PATTERNS)}.{suggest(given, PATTERNS)}", "pattern")
    return PATTERNS.get(given or "gpt2", given or "")


def _check_special(tokens: Sequence[str], patterns: Collection[str]) -> None:
    """Refuse a token that lies within one piece, as it is or as the vocabulary's spelling."""
    for token in tokens:
        if tokens.count(token) > 1:
            raise SettingError(f"{token!r} is named twice", "special_tokens")
        readings = (token, bytes_of(token).decode(errors="replace"))
        if any(len(regex.findall(pattern, text)) < 2 for pattern in patterns for text in readings):
            raise SettingError(f"{token!r} could also be learned from text. Write it like '<|end|>'", "special_tokens")
