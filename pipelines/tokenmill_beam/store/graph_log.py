"""What the workers of a graph tell its launcher: the stages that have begun, and why one failed.

It goes through storage, as Dask has no metrics and Dataflow gives an error only as a traceback.
"""

import contextlib
import json
from dataclasses import dataclass

from tokenmill import storage
from tokenmill.errors import DataError, SettingError, TokenmillError
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.store.files import Model
from tokenmill_beam.store.output import Folder, Output

_FAILURE = "failure.json"
_ERRORS = {kind.__name__: kind for kind in (JobError, SettingError, DataError)}


class Workload(Model):
    """A stage, as far as showing its progress needs it."""

    title: str
    checkpoints: str
    """The URL of their folder."""
    total: int
    done: int
    """The stage's progress at its end, and that of an earlier run."""
    counts_bytes: bool


@dataclass(frozen=True)
class GraphLog:
    output: Output

    def clear(self) -> None:
        storage.remove_all(self._folder.url)

    def begin(self, place: int, workload: Workload) -> None:
        """Note that the stage at some place in the graph has found work to do."""
        self._folder.write(f"{place:04}.json", workload.model_dump_json().encode())

    def begun(self, first: int = 0) -> list[Workload]:
        """The stages that have found work so far, in order, from the one that was `first` to do so."""
        return [Workload.model_validate_json(self._folder.fetch(name)) for name in self._stage_files()[first:]]

    def fail(self, place: int, error: TokenmillError) -> None:
        kind = next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), DataError.__name__)
        arguments = error.args if isinstance(error, JobError) else [str(error)]
        with contextlib.suppress(Exception):  # The failure may be that storage is out of reach.
            self.output.own_state()
            self._folder.write(_FAILURE, json.dumps([place, kind, arguments]).encode())

    def failure(self) -> TokenmillError | None:
        """The last error of ours, unless a retry got past it to a later stage."""
        content = self._folder.read(_FAILURE)
        if content is None:
            return None
        place, kind, arguments = json.loads(content)
        is_past = any(name > f"{place:04}.json" for name in self._stage_files())
        return None if is_past else _ERRORS[kind](*arguments)

    @property
    def _folder(self) -> Folder:
        return self.output.work / "graph"

    def _stage_files(self) -> list[str]:
        return sorted(self._folder.listing().keys() - {_FAILURE})
