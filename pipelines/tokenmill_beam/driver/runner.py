"""What a job needs from whoever launches it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tokenmill_beam.store.checkpoints import CheckpointStore
from tokenmill_beam.store.output import Folder

if TYPE_CHECKING:
    from tokenmill_beam.beam.workers import Workers


class Stage(NamedTuple):
    """One Beam pipeline of a job."""

    title: str
    build: Callable[[Any, "Workers"], Any]
    """Adds the stage's transforms to an empty pipeline."""
    task_count: int
    total: int
    done: int
    """Input bytes: in all, and finished by an earlier run."""
    checkpoints: CheckpointStore
    pages: Folder
    """For what is too large for the graph."""


class Runner(Protocol):
    is_local: bool
    """Whether its workers share this machine's disk, and can take turns at a stream."""

    def run(self, stage: Stage) -> None:
        """Make a Beam pipeline, let the stage build on it, and run it to its end, showing progress."""
