"""Documents as layouts take them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.arrays import Ragged

Flags = NDArray[np.bool_]


class Encoded(NamedTuple):
    """The ids of some documents, without the tokenizer's template."""

    ids: Ragged
    trained: Flags | None = None
    """For each of `ids.values`, whether the loss covers it. None stands for all of them."""
    queries: Ragged | None = None
    """For pairs: the query that goes with each document."""

    def trimmed(self) -> "Encoded":
        """The same, without values before the first document or after the last."""
        first = self.ids.offsets[0]
        used = slice(first, self.ids.offsets[-1])
        ids = Ragged(self.ids.values[used], self.ids.offsets - first)
        return self._replace(ids=ids, trained=None if self.trained is None else self.trained[used])
