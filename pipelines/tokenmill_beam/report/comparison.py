"""How well some tokenizers suit a job's sources."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tokenmill.errors import DataError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.report.strata import strata_of


class Comparison(NamedTuple):
    """What one tokenizer makes of a sample of one source. A ratio is None where there is nothing to divide by."""

    tokenizer: str
    source: str
    bytes: int
    tokens: int
    bytes_per_token: float | None
    tokens_per_word: float | None
    """A word is what lies between white space."""
    unknown_share: float | None


def compare(plan: Plan, tokenizers: Mapping[str, Tokenizer]) -> Iterator[Comparison]:
    samples = {plan.corpus.sources[one.source].name: one.contents for one in strata_of(plan) if one.is_train}
    if not any(map(len, samples.values())):
        raise DataError("there is nothing to compare on: the sample has no record of `train` that cleaning leaves")
    for source, texts in samples.items():
        size = pc.sum(pc.binary_length(texts), min_count=0).as_py()
        words = sum(len(text.split()) for text in texts.to_pylist())
        for name, tokenizer in tokenizers.items():
            ids = tokenizer.engine.encode(texts).values
            unknown = int(np.count_nonzero(ids == tokenizer.unk_id))
            ratios = (
                part / whole if whole else None
                for part, whole in ((size, len(ids)), (len(ids), words), (unknown, len(ids)))
            )
            yield Comparison(name, source, size, len(ids), *ratios)
