"""What a tokenizer is made from, and what its files say about it."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tokenmill.errors import SettingError

SpecialText = Literal["literal", "parse"]


@dataclass(frozen=True)
class TokenizerSpec:
    """All that a worker needs to build the same tokenizer."""

    files: Mapping[str, bytes]
    special_text: SpecialText = "literal"
    add_special_tokens: bool = True
    engine: Literal["auto", "reference"] = "auto"
    found_sha256: str | None = None
    """The hash of the files before loading rewrote them, if that left the ids alone. Outputs of format 1 hold it."""
    loaded_sha256: str | None = None
    """The hash of the files before their roles were changed. Outputs of format 2 hold it."""

    def __post_init__(self) -> None:
        if self.special_text not in ("literal", "parse"):
            raise SettingError(f"special_text must be 'literal' or 'parse', not {self.special_text!r}")
        if self.engine not in ("auto", "reference"):
            raise SettingError(f"engine must be 'auto' or 'reference', not {self.engine!r}")

    @functools.cached_property
    def sha256(self) -> str:
        return sha256_of(self.files)

    def is_known_by(self, sha256: str) -> bool:
        return sha256 in (self.sha256, *self.earlier_sha256s)

    @property
    def earlier_sha256s(self) -> list[str]:
        return [one for one in (self.found_sha256, self.loaded_sha256) if one]

    @property
    def key(self) -> str:
        return f"{self.sha256} {self.earlier_sha256s} {self.special_text} {self.add_special_tokens} {self.engine}"


def sha256_of(files: Mapping[str, bytes]) -> str:
    """The hash of what `sha256sum` prints for the files, in the order of their names."""
    lines = (f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in sorted(files.items()))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


class Roles(NamedTuple):
    pad: int | None
    unk: int | None
    bos: int | None
    eos: int | None
    missing: Mapping[str, str] = {}
    """What the files name for a role, such as `pad_token`, although the vocabulary lacks it."""


class ModelFacts(NamedTuple):
    """What the files say about the model that the tokenizer is for."""

    takes_type_ids: bool = False
    length: int | None = None
    """The most ids that it takes."""
    languages: tuple[int, int | None] | None = None
    """The language's code in a translation model's template, and the one for targets if a file names it."""


NO_FACTS = ModelFacts()
