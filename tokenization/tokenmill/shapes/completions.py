"""A prompt and its completion as one row, with the loss on the completion."""

import functools
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokenmill.errors import SettingError
from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, offsets_of
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.shapes.edges import begins_with, ends_with
from tokenmill.shapes.encoded import Encoded, Flags
from tokenmill.shapes.template import Template


class Wrapping(NamedTuple):
    """The special tokens around a prompt with its completion. Text that has them already doesn't get them twice."""

    prefix: tuple[int, ...]
    suffix: tuple[int, ...]

    @classmethod
    def of(cls, template: Template, eos_id: int | None) -> "Wrapping":
        """The template's tokens, with an end token. Without one in the loss, a model never learns to stop."""
        if eos_id is None:
            raise SettingError("a completion needs an end token, and the tokenizer's files name none", "eos_token")
        return cls(template.prefix, template.suffix if eos_id in template.suffix else (eos_id, *template.suffix))

    def around(self, texts: Ragged, trained: Flags, is_wanted: Flags | bool = True) -> Encoded:
        """The texts in these tokens, if wanted. Those after a text are trained on, and those before it are not."""
        before = np.where(is_wanted & ~begins_with(texts, self.prefix), len(self.prefix), 0)
        after = np.where(is_wanted & ~ends_with(texts, self.suffix), len(self.suffix), 0)
        offsets = offsets_of(before + texts.lengths + after)
        ids = allocate(offsets[-1], np.int32)
        copy_ranges(ids, offsets[:-1], np.array(self.prefix, np.int32), 0, before)
        copy_ranges(ids, offsets[:-1] + before, texts.values, texts.starts, texts.lengths)
        copy_ranges(ids, offsets[1:] - after, np.array(self.suffix, np.int32), 0, after)
        flags = np.zeros(len(ids), np.bool_)
        copy_ranges(flags, offsets[:-1] + before, trained, texts.starts, texts.lengths)
        copy_ranges(flags, offsets[1:] - after, np.ones(len(self.suffix), np.bool_), 0, after)
        return Encoded(Ragged(ids, offsets), flags)


def with_loss_on_completions(
    prompts: Ragged, wholes: Ragged, wrapping: Wrapping, size_of: Callable[[int], int]
) -> Encoded:
    """The wholes in their special tokens. Only an id that lies wholly in the prompt is untrained."""
    shared = _ids_within(prompts, wholes, size_of)
    stretches = np.column_stack([shared, wholes.lengths - shared])
    trained = np.repeat(np.tile([False, True], len(shared)), stretches.reshape(-1))
    return wrapping.around(Encoded(wholes).trimmed().ids, trained)


def _ids_within(prompts: Ragged, wholes: Ragged, size_of: Callable[[int], int]) -> Int64s:
    """How many of each whole's ids lie in its prompt, whose end may be cut otherwise there than alone."""
    counts = shared_starts(prompts, wholes)
    size_of = functools.cache(size_of)
    for row in np.flatnonzero(counts < prompts.lengths).tolist():
        rest = sum(map(size_of, prompts.row(row)[counts[row] :].tolist()))
        # The last id holds some of the completion, and no id has less than a byte.
        following = wholes.row(row)[counts[row] : -1][:rest].tolist()
        counts[row] += sum(end <= rest for end in accumulate(map(size_of, following)))
    return counts


def shared_starts(these: Ragged, those: Ragged) -> Int64s:
    """For each row, how many ids the two begin with alike."""
    counts = np.empty(len(these.starts), np.int64)
    _count_shared(these, those, counts)
    return counts


@kernel
def _count_shared(these: Ragged, those: Ragged, counts: Int64s) -> None:
    for row in range(len(counts)):
        this = these.offsets[row]
        that = those.offsets[row]
        most = min(these.offsets[row + 1] - this, those.offsets[row + 1] - that)
        count = 0
        while count < most and these.values[this + count] == those.values[that + count]:
            count += 1
        counts[row] = count
