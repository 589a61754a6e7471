"""What a job needs from whoever launches it, and running its stages with that."""

from collections.abc import Sequence
from typing import Protocol

from tokenmill_beam.stages.stage import Backlog, Stage
from tokenmill_beam.store.checkpoints import Checkpoint


class Runner(Protocol):
    is_local: bool
    """Whether its workers share this machine's disk, and can take turns at a stream."""

    def run(self, backlog: Backlog) -> None:
        """Run what is left of a stage as a Beam pipeline, to its end, showing progress."""


def run_stages(stages: Sequence[Stage], runner: Runner, may_reject: Sequence[bool]) -> dict[str, list[Checkpoint]]:
    """Run each in turn, on whatever an earlier run left undone. Returns their checkpoints, by their names."""
    finished = {}
    for stage in stages:
        backlog = stage.backlog(may_reject)
        if backlog.tasks:
            runner.run(backlog)
        finished[stage.name] = stage.finished()
        stage.conclude(finished[stage.name])
    return finished
