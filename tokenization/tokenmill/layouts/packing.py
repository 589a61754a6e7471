"""The packed layout: documents joined into rows of exactly one length."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokenmill.kernels.arrays import Ragged, allocate, copy_ranges, list_array, offsets_of, spread
from tokenmill.kernels.hashing import GOLDEN
from tokenmill.kernels.jit import Int64s, kernel
from tokenmill.layouts.best_fit import best_fit
from tokenmill.layouts.documents import DocumentLayout
from tokenmill.layouts.labels import labels_of
from tokenmill.layouts.protocol import LayoutCounts, LayoutSpec, Packing, check_room
from tokenmill.layouts.rows import Rows, Segments, fixed_column, in_steps
from tokenmill.shapes.encoded import Encoded, Flags

# `best_fit` gathers this many tokens or this many rows' worth before it packs, whichever is more, up to a limit.
_BEST_FIT_TOKENS = 1 << 23
_BEST_FIT_ROWS = 256
_MOST_GATHERED = 1 << 27


@dataclass(frozen=True)
class PackedLayout:
    wrapping: DocumentLayout
    """The layout that puts each document in its template, and decides on those that are too long."""
    length: int
    pad: int
    packing: Packing
    is_mixed: bool = False
    encloses_pieces: bool = False

    @property
    def columns(self) -> list[str]:
        return ["input_ids", "position_ids", "seq_lengths", "labels"]

    @property
    def special_count(self) -> int:
        return self.wrapping.special_count

    @property
    def keeps_columns(self) -> bool:
        return False

    def sizes(self, documents: Encoded) -> Int64s:
        return self.wrapping.sizes(documents)

    def start(self) -> "_Packer":
        return _EnclosingPacker(self) if self.encloses_pieces and self.packing == "concat" else _Packer(self)


def build(spec: LayoutSpec) -> PackedLayout:
    length = spec.required_length()
    encloses_pieces = spec.encloses_pieces and bool(spec.template.suffix)
    is_split_later = spec.overflow == "split" and not (encloses_pieces and spec.packing == "best_fit")
    check_room(length if encloses_pieces else None, len(spec.template.single))
    wrapping = DocumentLayout(
        prefix=spec.template.prefix,
        suffix=spec.template.suffix,
        length=None if is_split_later else length,
        overflow=spec.overflow,
        eos=spec.appended_id(),
        will_be_joined=True,
    )
    return PackedLayout(wrapping, length, spec.required_pad_id(), spec.packing, spec.is_mixed, encloses_pieces)


def _interleaved(rows: Int64s) -> Int64s:
    """Renumber rows in steps of the golden ratio, which put rows from all over into every stretch.

    Rows of many short documents come later than those of a few long ones, and a source may have either kind.
    """
    places = np.arange(rows.max(initial=-1) + 1) * GOLDEN
    return np.argsort(places).take(rows)


def _numbers_at(documents: Encoded, places: Int64s) -> Int64s:
    """The numbers of the documents that have the ids at some places."""
    return documents.numbered()[np.searchsorted(documents.ids.offsets, places, side="right") - 1]


class _Pieces(NamedTuple):
    """The segments of some rows, in order. Segment i is `sizes[i]` held ids from `starts[i]`, in row `rows[i]`."""

    starts: Int64s
    sizes: Int64s
    rows: Int64s


class _Packer:
    def __init__(self, layout: PackedLayout) -> None:
        self._layout = layout
        self._length = layout.length
        self._held: list[Encoded] = []
        self._taken = 0
        """How many ids have been taken to make rows of."""

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]:
        self._held.append(self._layout.wrapping.wrap(documents, counts))
        if self._layout.packing == "concat":
            yield from self._concat(is_final=False)
            return
        enough = max(_BEST_FIT_TOKENS, min(_BEST_FIT_ROWS * self._length, _MOST_GATHERED))
        if sum(len(held.ids.values) for held in self._held) >= enough:
            yield from self._best_fit()

    def finish(self) -> Iterator[Rows]:
        if not self._held:
            return iter(())
        return self._concat(is_final=True) if self._layout.packing == "concat" else self._best_fit()

    def _take_held(self) -> Encoded:
        held = self._held
        self._held = []
        offsets = offsets_of(np.concatenate([one.ids.lengths for one in held]))
        values = np.concatenate([one.ids.values for one in held], out=allocate(offsets[-1], np.int32))
        numbers = np.concatenate([one.numbered() for one in held])
        self._taken += len(values)
        if all(one.trained is None for one in held):
            return Encoded(Ragged(values, offsets), numbers=numbers)
        flags = [np.ones(len(one.ids.values), np.bool_) if one.trained is None else one.trained for one in held]
        return Encoded(Ragged(values, offsets), np.concatenate(flags), numbers=numbers)

    def _concat(self, is_final: bool) -> Iterator[Rows]:
        """Cut documents wherever a row ends. What doesn't fill a row is held for the next documents."""
        held = self._take_held()
        end = len(held.ids.values)
        if not is_final:
            end -= end % self._length
        cuts = np.sort(np.concatenate((held.ids.offsets, np.arange(0, end + 1, self._length))))
        cuts = cuts[np.diff(cuts, prepend=-1) > 0]
        rest = Ragged(held.ids.values[end:].copy(), cuts[cuts >= end] - end)
        trained = None if held.trained is None else held.trained[end:].copy()
        self._held.append(Encoded(rest, trained, numbers=_numbers_at(held, rest.starts + end)))
        cuts = cuts[cuts <= end]
        return self._rows(held, _Pieces(cuts[:-1], np.diff(cuts), cuts[:-1] // self._length))

    def _best_fit(self) -> Iterator[Rows]:
        """Pack the held documents. Only one longer than a row is cut, into full rows and a rest."""
        held = self._take_held()
        documents, pieces = spread((held.ids.lengths + self._length - 1) // self._length)
        starts = held.ids.starts[documents] + pieces * self._length
        document_ends = held.ids.offsets[1:][documents]
        sizes = np.minimum(document_ends - starts, self._length)
        # A row takes the place of its last segment. So rows follow the input, and a document's rest its full rows.
        rows = best_fit(sizes, self._length)
        if self._layout.is_mixed:
            rows = _interleaved(rows)
        order = np.argsort(rows, kind="stable")
        return self._rows(held, _Pieces(starts[order], sizes[order], rows[order]))

    def _rows(self, held: Encoded, segments: _Pieces) -> Iterator[Rows]:
        starts, sizes, rows = segments
        for step in in_steps(int(rows.max(initial=-1)) + 1, self._length):
            chosen = slice(*np.searchsorted(rows, (step.start, step.stop)))
            yield self._assemble(held, _Pieces(starts[chosen], sizes[chosen], rows[chosen] - step.start))

    def _assemble(self, held: Encoded, segments: _Pieces) -> Rows:
        length = self._length
        cell_count = (int(segments.rows[-1]) + 1) * length
        row_bounds = offsets_of(np.bincount(segments.rows))
        gaps = length - np.add.reduceat(segments.sizes, row_bounds[:-1])

        # A row's padding is a sequence of its own, after its segments.
        is_padded = gaps > 0
        sequence_sizes = np.insert(segments.sizes, row_bounds[1:][is_padded], gaps[is_padded])
        is_text = np.insert(np.ones(len(segments.sizes), np.bool_), row_bounds[1:][is_padded], False)
        sequence_starts = offsets_of(sequence_sizes)[:-1]
        text_starts = sequence_starts[is_text]

        if self._layout.packing == "concat" and not is_padded.any():
            ids = held.ids.values[segments.starts[0] :][:cell_count]
        else:
            ids = allocate(cell_count, np.int32)
            copy_ranges(ids, text_starts, held.ids.values, segments.starts, segments.sizes)
            copy_ranges(ids, sequence_starts[~is_text], np.full(length, self._layout.pad, np.int32), 0, gaps[is_padded])
        positions = allocate(cell_count, np.int32)
        copy_ranges(positions, sequence_starts, np.arange(length, dtype=np.int32), 0, sequence_sizes)
        trained = self._trained(held, segments, text_starts, cell_count)
        columns = {
            "input_ids": fixed_column(ids, length),
            "position_ids": fixed_column(positions, length),
            "seq_lengths": list_array(sequence_sizes.astype(np.int32), row_bounds + offsets_of(is_padded)),
            "labels": fixed_column(labels_of(ids, trained), length),
        }
        ends_in_one_id = ~is_padded & (segments.sizes[row_bounds[1:] - 1] == 1)
        ambiguous_padding = np.flatnonzero(ends_in_one_id & (ids[length - 1 :: length] == self._layout.pad))
        order = self._taken - len(held.ids.values) + segments.starts
        packed = Segments(
            segments.rows, text_starts % length, segments.sizes, _numbers_at(held, segments.starts), order
        )
        return Rows(columns, None, int(gaps.sum()), tuple(ambiguous_padding.tolist()), packed)

    def _trained(self, held: Encoded, segments: _Pieces, text_starts: Int64s, cell_count: int) -> Flags:
        trained = allocate(cell_count, np.bool_)
        trained[:] = False
        if held.trained is None:
            copy_ranges(trained, text_starts, np.ones(self._length, np.bool_), 0, segments.sizes)
        else:
            copy_ranges(trained, text_starts, held.trained, segments.starts, segments.sizes)
        # A segment's first id would be predicted from the end of another document.
        trained[text_starts] = False
        return trained


class _EnclosingPacker(_Packer):
    """A packer that cuts wherever a row ends, and puts each piece in the template. It holds an open row's pieces."""

    def __init__(self, layout: PackedLayout) -> None:
        super().__init__(layout)
        wrapping = layout.wrapping
        self._enclosing = DocumentLayout(wrapping.prefix, wrapping.suffix)
        room = wrapping.length and wrapping.length - self._enclosing.special_count
        self._fitting = replace(wrapping, prefix=(), suffix=(), length=room)

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]:
        if self._fitting.overflow == "fail":
            self._layout.wrapping.sizes(documents)  # Its refusal counts the template too.
        fitted = self._fitting.wrap(documents, counts).trimmed()
        texts = fitted.ids
        special = self._enclosing.special_count
        waiting = np.concatenate([np.empty(0, np.int64), *(held.ids.lengths for held in self._held)])
        most = 2 * len(texts.starts) + len(texts.values) // (self._length - special) + 1
        sizes, rows = np.empty((2, most), np.int64)
        count = _cut_at_row_ends(texts.lengths, self._length, special, int(waiting.sum()), sizes, rows)
        counts.added += special * count
        counts.added_to_pieces += special * (count - len(texts.starts))
        offsets = offsets_of(sizes[:count])
        pieces = Encoded(Ragged(texts.values, offsets), numbers=_numbers_at(fitted, offsets[:-1]))
        self._held.append(self._enclosing.wrap(pieces, LayoutCounts()))
        held = self._take_held()
        rows = np.concatenate((np.zeros_like(waiting), rows[:count]))
        closed = int(np.searchsorted(rows, rows.max(initial=0)))
        self._held.append(Encoded(held.ids.take(np.arange(closed, len(rows))), numbers=held.numbered()[closed:]))
        return self._rows(held, _Pieces(held.ids.starts[:closed], held.ids.lengths[:closed], rows[:closed]))

    def finish(self) -> Iterator[Rows]:
        if not self._held:
            return iter(())
        held = self._take_held()
        return self._rows(held, _Pieces(held.ids.starts, held.ids.lengths, np.zeros_like(held.ids.starts)))


@kernel
def _cut_at_row_ends(lengths: Int64s, length: int, special: int, used: int, sizes: Int64s, rows: Int64s) -> int:
    """Write the size and row of each piece, where the first row holds `used` ids already. Returns their number."""
    count = row = 0
    for document in range(len(lengths)):
        left = lengths[document]
        while left:
            if used + special >= length:
                row += 1
                used = 0
            sizes[count] = min(left, length - used - special)
            rows[count] = row
            used += sizes[count] + special
            left -= sizes[count]
            count += 1
    return count
