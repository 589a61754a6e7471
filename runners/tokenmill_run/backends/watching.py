"""Showing the progress of other processes from the checkpoints that they write, which works on every runner."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from tokenmill_beam.store.checkpoints import CheckpointStore
from tokenmill_beam.store.graph_log import Workload
from tokenmill_beam.store.output import Folder
from tokenmill_run.backends.progress import Advance, every, showing

Begun = Callable[[int], Sequence[Workload]]
"""Gives the stages that have begun, without so many of the first."""


@contextlib.contextmanager
def watching(begun: Begun) -> Iterator[None]:
    with contextlib.ExitStack() as display:
        watcher = _Watcher(begun, display)
        watcher.look_if_due()
        with every(1, watcher.look_if_due):
            yield
        for workload in begun(watcher.shown):
            display.close()
            display.enter_context(showing(workload))


class _Watcher:
    """Shows the newest stage, and lists only its checkpoints."""

    def __init__(self, begun: Begun, display: contextlib.ExitStack) -> None:
        self.shown = 0
        self._begun = begun
        self._display = display
        self._next_look = 0.0
        self._seen: set[str] = set()
        self._current: tuple[CheckpointStore, Advance] | None = None

    def look_if_due(self) -> None:
        started = time.monotonic()
        if started >= self._next_look:
            with contextlib.suppress(Exception):  # The job itself doesn't depend on this.
                self._look()
            # Listing a large output takes long and costs money, so it gets a tenth of the time at most.
            self._next_look = started + 10 * (time.monotonic() - started)

    def _look(self) -> None:
        begun = self._begun(self.shown)
        for place, workload in enumerate(begun, 1):
            self._show(workload, is_newest=place == len(begun))
        if self._current and not begun:
            checkpoints, advance = self._current
            advance(self._new_progress(checkpoints))

    def _show(self, workload: Workload, is_newest: bool) -> None:
        """Begin with what is done already, which says nothing of the rate."""
        folder = Folder(workload.checkpoints, drafts="")
        checkpoints = CheckpointStore(folder, folder)
        self._seen = set()
        if is_newest:
            workload = workload.model_copy(update={"done": min(self._new_progress(checkpoints), workload.total)})
        self._display.close()
        self._current = checkpoints, self._display.enter_context(showing(workload))
        self.shown += 1

    def _new_progress(self, checkpoints: CheckpointStore) -> int:
        new = set(checkpoints.names()) - self._seen
        progress = sum(checkpoint.counters.progress for checkpoint in checkpoints.read(new))
        self._seen |= new
        return progress
