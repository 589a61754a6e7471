"""What each split is for, going by its name. Users choose the names, and there need be no `train`."""

from collections.abc import Collection
from typing import NamedTuple

from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.finding import split_words
from tokenmill_beam.sources.finding.split_words import TEST, VALIDATION


class SplitRoles(NamedTuple):
    train: str | None
    validation: str | None
    test: str | None


def roles_of(splits: Collection[str]) -> SplitRoles:
    """The splits to train, validate and test on. One that is named as held out is never trained on."""
    tests = sorted((name for name in splits if _role(name) == TEST), key=len)
    validations = sorted((name for name in splits if _role(name) == VALIDATION), key=len)
    others = [name for name in splits if name not in (*tests, *validations)]
    train = min(others, key=lambda name: (name != TRAIN, _role(name) != TRAIN), default=None)
    if train == TRAIN:
        validations += (name for name in others if _role(name) != TRAIN)
    return SplitRoles(train, next(iter(validations), None), next(iter(tests), None))


def _role(split: str) -> str | None:
    """The role in a split's name. Trainers validate on `eval`, though `datasets` takes such files for a test."""
    words = split_words.split_words_in(split)
    roles = {
        VALIDATION if word in split_words.EVALUATION_WORDS else split_words.splits_named_in(word).pop()
        for word in words
    }
    return next((role for role in (TEST, VALIDATION, TRAIN) if role in roles), None)
