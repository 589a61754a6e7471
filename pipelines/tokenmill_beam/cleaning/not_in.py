"""`not_in`: taking out the records that an earlier output holds, going by the hashes in its origins."""

import hashlib
import tempfile
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import PlainSerializer

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import view
from tokenmill.kernels.jit import Int64s
from tokenmill_beam.cleaning.disk_arrays import on_disk
from tokenmill_beam.cleaning.step import CorpusStep, CorpusVerdicts, Measured, StepSetup
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.content_hashes import content_hashes
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.paths import last_name
from tokenmill_beam.settings.values import JobError, Location, OneOrMore
from tokenmill_beam.store.finished import finished_manifest
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.origins import read_origins
from tokenmill_beam.store.output import SHARD_NAME, Output


class NotInKeys(Section):
    not_in: Annotated[tuple[Annotated[Location, PlainSerializer(last_name, when_used="json")], ...], OneOrMore] = ()
    """The folders of earlier outputs. A record goes if one of them holds the same content, in any split."""


class NotIn(CorpusStep):
    keys = NotInKeys
    paths = ("not_in",)
    reasons = ("not_in",)

    def __init__(self, keys: NotInKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        self._outputs = [Output.at(path) for path in keys.not_in]
        self._digests = [_digest(_manifest_of(output)) for output in self._outputs]

    @classmethod
    def digests(cls, steps: Sequence[Self]) -> dict[str, str | None]:
        return {"not_in_sha256": " ".join(digest for step in steps for digest in step._digests) or None}

    def measure(self, batch: Batch) -> Int64s:
        return content_hashes(batch.shape.hashed(batch.columns))

    def decide(self, measured: Measured, first_new: int) -> CorpusVerdicts:
        held = self._held()
        numbering = measured.stage.numbering
        goes = on_disk(numbering.record_count, np.uint8)
        for records in map(numbering.records_at, range(len(numbering.parts))):
            hashes = np.frombuffer(measured.read(records, held.itemsize), np.int64)
            order = np.argsort(hashes)  # So that the file is read from its start to its end.
            nearest = np.minimum(np.searchsorted(held, hashes[order]), len(held) - 1)
            goes[records.start + order] = held[nearest] == hashes[order]
        return CorpusVerdicts(goes, {1: (self.reasons[0], None)})

    def _held(self) -> Int64s:
        """The hashes of all records that have a row, sorted, in a temporary file."""
        with tempfile.TemporaryFile() as file:
            for output, digest in zip(self._outputs, self._digests, strict=True):
                manifest = _manifest_of(output)
                if _digest(manifest) != digest:
                    raise DataError(f"{output.url}, which clean.not_in names, changed during the run. Run again.")
                for origins in manifest.origins:
                    table = read_origins(f"{output.url}/{origins.path}", ["content", "row"]).drop_null()
                    file.write(np.unique(view(table["content"], np.int64)).data)
            file.flush()
            held = np.memmap(file, np.int64, "r+")
        held.sort()
        return np.asarray(held)


def _manifest_of(output: Output) -> Manifest:
    """An output's manifest, if all its rows have a hash."""
    try:
        manifest = finished_manifest(output)
    except DataError as error:
        raise JobError("clean.not_in", str(error)) from None
    if manifest.inputs is None:
        raise JobError("clean.not_in", f"{output.url} was not written by a job, so it has no hashes of its records")
    with_shards, with_origins = (
        {found.group("task", "part") for file in files if (found := SHARD_NAME.search(file.path))}
        for files in (manifest.shards, manifest.origins)
    )
    if with_shards - with_origins:
        raise JobError("clean.not_in", f"{output.url} has rows without origins, from an earlier release. Build it anew")
    return manifest


def _digest(manifest: Manifest) -> str:
    return hashlib.sha256("".join(file.sha256 for file in manifest.origins).encode()).hexdigest()
