"""What the steps have in common."""

from collections.abc import Iterable
from typing import Any, Protocol

from tokenmill_beam.records.batch import Batch


class PartStep(Protocol):
    """A step that needs a part's batches together. Each part gets one of its own."""

    def add(self, batch: Batch) -> Iterable[Any]:
        """Take the part's next batch, and give whatever is ready."""
