"""How many tokens a text would take, had a learned BPE stopped at a smaller size."""

import functools
from typing import NamedTuple

import numpy as np

from tokenmill.engines.definition import definition_of
from tokenmill.kernels.jit import Int64s
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import DEFINITION, learned_figures

_SIZES = 17


class Growth(NamedTuple):
    sizes: list[int]
    parts: Int64s
    """By size and by id: how many tokens stand in its place."""
    bytes: Int64s
    """By id."""


@functools.lru_cache(maxsize=2)
def growth_of(tokenizer: Tokenizer) -> Growth | None:
    """It is None for any other tokenizer. A merge that is left out leaves all earlier ones as they are."""
    files = tokenizer.spec.files
    figures = learned_figures(files)
    if not figures or DEFINITION not in files or (definition := definition_of(files[DEFINITION])).kind != "BPE":
        return None
    merges = definition.merges()
    definition.forget_whole()
    merges = merges[merges[:, 2] >= tokenizer.size - figures.get("new_tokens", tokenizer.size)]
    if not len(merges):
        return None
    sizes = np.unique(np.linspace(merges[0, 2], merges[-1, 2] + 1, _SIZES).round().astype(np.int64))
    parts = np.ones((tokenizer.size, len(sizes)), np.int64)
    for left, right, made in merges.tolist():
        parts[made] = np.where(made < sizes, 1, parts[left] + parts[right])
    spelled = [
        tokenizer.spelled_size(id_) - 2 * (token or "").count("▁") for id_, token in enumerate(definition.tokens)
    ]
    return Growth(sizes.tolist(), parts.T.copy(), np.array(spelled))
