"""What a job needs from whoever launches it, and running its stages with that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tokenmill.errors import DataError
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.stages.stage import Backlog, Stage
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.output import Output


class Runner(ABC):
    is_local: bool = False
    """Whether its workers share this machine's disk, and can take turns at a stream."""
    owns_process: bool = False
    """Whether it may take short cuts that a library must not take in its caller's process."""

    def wait_for_earlier_run(self, output: Output, is_same_job: bool) -> bool:
        """Follow a graph that has outlived its launcher to its end, and return whether there was one."""
        return False

    def prepare(self, plan: Plan) -> None:  # noqa: B027
        """Size the workers for a job, and refuse one that they can't do. Nothing has been written yet."""

    @abstractmethod
    def run(self, backlog: Backlog, later: Sequence[Stage]) -> None:
        """Run what is left of a stage, showing progress. Unless it is local, its graph has the later stages too."""


def run_stages(stages: Sequence[Stage], runner: Runner, may_reject: Sequence[bool]) -> dict[str, list[Checkpoint]]:
    """Run whatever an earlier run left undone, and check that all is done. Returns the checkpoints, by stage."""
    for stage in stages:
        stage.checkpoints.prune(may_reject=may_reject)
    finished = {}
    has_run_all = False
    for place, stage in enumerate(stages):
        if not has_run_all and (backlog := stage.backlog()).tasks:
            runner.run(backlog, stages[place + 1 :])
            has_run_all = not runner.is_local
        finished[stage.name] = stage.finished()
        stage.conclude(finished[stage.name])
    return finished


def worker_failure(report: str) -> DataError:
    return DataError(f"a worker failed: {report.strip()[-2000:]}")
