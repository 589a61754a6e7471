"""Ragged and padded rows for an encoder and a decoder: a text's ids, with its target's as `labels`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.jit import Int64s
from tokenmill.layouts import documents
from tokenmill.layouts.documents import DocumentLayout
from tokenmill.layouts.labels import IGNORED
from tokenmill.layouts.protocol import LayoutCounts, LayoutSpec, UnpackedLayout
from tokenmill.layouts.rows import Rows
from tokenmill.shapes.encoded import Encoded, Flags
from tokenmill.shapes.template import Template


@dataclass(frozen=True)
class TargetLayout(UnpackedLayout):
    inputs: DocumentLayout
    targets: DocumentLayout
    """The targets' layout. It truncates, as any other fate of a target is decided here first."""

    @property
    def columns(self) -> list[str]:
        return [*self.inputs.columns, "labels"]

    @property
    def special_count(self) -> int:
        return self.inputs.special_count

    def sizes(self, documents: Encoded) -> Int64s:
        return self.inputs.sizes(documents, self._unwanted(self._excess(documents)))

    def add(self, documents: Encoded, counts: LayoutCounts) -> Iterator[Rows]:
        targets = documents.second
        assert targets is not None
        excess = self._excess(documents)
        unwanted = self._unwanted(excess)
        input_fits = documents.ids.lengths + self.special_count <= (self.inputs.length or np.inf)
        for rows in self.inputs.add(documents, counts, unwanted):
            assert rows.documents is not None
            counts.truncated += int(np.count_nonzero(((excess > 0) & input_fits)[rows.documents]))
            counts.cut_from_targets += int(excess[rows.documents].sum())
            labels = self.targets.all_rows(targets.take(rows.documents)).columns["input_ids"]
            yield rows._replace(columns=rows.columns | {"labels": labels})

    def _excess(self, documents: Encoded) -> Int64s:
        """The ids by which each target is too long."""
        assert documents.second is not None
        sizes = documents.second.lengths + self.targets.special_count
        excess: Int64s = np.maximum(sizes - (self.targets.length or sizes), 0)
        if self.inputs.overflow == "fail" and excess.any():
            index = int(np.flatnonzero(excess)[0])
            reason = f"its target takes {sizes[index]:,} tokens, and target_length is {self.targets.length:,}"
            raise RecordError(index, f"{reason}. Raise that, or set overflow to truncate or drop.")
        return excess

    def _unwanted(self, excess: Int64s) -> Flags | None:
        return excess > 0 if self.inputs.overflow == "drop" else None


def build(spec: LayoutSpec, template: Template, length: int | None) -> TargetLayout:
    """Build the layout. The template and the length are those of the targets."""
    inputs = documents.build(spec)
    pad = None if inputs.pad is None else IGNORED
    try:
        targets = replace(inputs, prefix=template.prefix, suffix=template.suffix)
        return TargetLayout(inputs, replace(targets, length=length, overflow="truncate", pad=pad, pad_side="right"))
    except SettingError as error:
        raise SettingError(str(error), "target_length") from None
