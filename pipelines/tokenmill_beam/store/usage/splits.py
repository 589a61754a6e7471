"""What each split is for, going by its name. Users choose the names, and there need be no `train`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from tokenmill_beam.job.paths import TRAIN

_TRAINING = re.compile(r"(^|_)train(ing)?(\d|_|$)", re.IGNORECASE)
_VALIDATION = re.compile(r"(^|_)(val|valid|validation|dev|eval|evaluation|held_?out|holdout)(\d|_|$)", re.IGNORECASE)
_TEST = re.compile(r"(^|_)test(ing)?(\d|_|$)", re.IGNORECASE)


class SplitRoles(NamedTuple):
    train: str | None
    validation: str | None
    test: str | None


def roles_of(splits: Collection[str]) -> SplitRoles:
    """A split that is named as held out is never trained on."""
    tests = sorted(filter(_TEST.search, splits), key=len)
    validations = sorted((name for name in splits if _VALIDATION.search(name) and name not in tests), key=len)
    others = [name for name in splits if name not in (*tests, *validations)]
    train = min(others, key=lambda name: (name != TRAIN, not _TRAINING.search(name)), default=None)
    if train == TRAIN:
        validations += (name for name in others if not _TRAINING.search(name))
    return SplitRoles(train, next(iter(validations), None), next(iter(tests), None))
