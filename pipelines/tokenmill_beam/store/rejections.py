"""rejected.jsonl, written from checkpoints as they come."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from tokenmill import storage
from tokenmill_beam.sources.origins import LineCounter
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import REJECTED, Output, WorkFile

_FIRST_KEPT = 8


@dataclass(frozen=True)
class Rejection:
    file: str
    unit: str
    number: int
    reason: str


class RejectionList:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._draft = output.temporaries.draft(REJECTED)
        self._lines = LineCounter()
        self._is_empty = True
        self.first: list[Rejection] = []

    def go_on_from(self, first: list[Rejection], prefix: str) -> None:
        """Begin with the output's own list. `prefix` now comes before the names of its files."""
        self.first = first[:]
        with storage.open_file(f"{self._output.url}/{REJECTED}") as old:
            entries = map(json.loads, old)
            self._write((prefix + one["file"], one["line"], one["reason"], one.get("id")) for one in entries)

    def add(self, counters: Counters) -> None:
        """List the bad records in a part's counters. The parts must come in order."""
        lines_before = self._lines.lines_before(counters.reads)
        for block in counters.rejections:
            first_line = lines_before if block.start else 0
            placed = [(first_line + number, reason, id_) for number, reason, id_ in block.reasons]
            first = placed[: _FIRST_KEPT - len(self.first)]
            self.first += (Rejection(block.file, block.unit, line, reason) for line, reason, _ in first)
            self._write((block.file, *one) for one in placed)

    def finish(self) -> dict[str, WorkFile]:
        """The file by its name, unless it would be empty."""
        folder = self._output.temporaries
        return {} if self._is_empty else {REJECTED: WorkFile(folder, folder.publish(self._draft))}

    def _write(self, entries: Iterable[tuple[str, int, str, str | None]]) -> None:
        self._is_empty = False
        with self._draft.writing() as path, open(path, "a") as listed:
            for file, line, reason, id_ in entries:
                named = {} if id_ is None else {"id": id_}
                listed.write(json.dumps({"file": file, "line": line, "reason": reason} | named) + "\n")
