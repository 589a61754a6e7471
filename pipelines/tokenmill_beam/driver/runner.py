"""What a pipeline needs from whoever launches it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tokenmill_beam.store.receipts import Ledger


class Stage(NamedTuple):
    """One pipeline of a job."""

    title: str
    total: int
    done: int
    """Input bytes: in all, and finished by an earlier run."""
    ledger: Ledger
    """Where its workers leave receipts."""


class Runner(Protocol):
    is_local: bool
    """Whether its workers are threads of this process."""

    def run(self, stage: Stage, build: Callable[[Any], Any]) -> None:
        """Make a Beam pipeline, let `build` add to it, and run it to its end, showing progress."""
