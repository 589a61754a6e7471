"""Labels. A layout only says which of its ids are trained on."""

import numpy as np

from tokenmill.kernels.arrays import allocate
from tokenmill.kernels.jit import Int32s, kernel
from tokenmill.shapes.encoded import Flags

IGNORED = -100
"""The label that a trainer leaves out of the loss."""


def labels_of(ids: Int32s, trained: Flags | None) -> Int32s:
    """The ids, with IGNORED where they are not trained on. They are not shifted: models do that themselves."""
    if trained is None:
        return ids
    if len(trained) != len(ids):
        raise ValueError(f"there are {len(trained)} flags for {len(ids)} ids")
    labels = allocate(len(ids), np.int32)
    _select(labels, ids, trained)
    return labels


@kernel
def _select(labels: Int32s, ids: Int32s, trained: Flags) -> None:
    for index in range(len(ids)):
        # Reading the id whatever its flag lets the loop be vectorized.
        id_ = ids[index]
        labels[index] = id_ if trained[index] else np.int32(IGNORED)
