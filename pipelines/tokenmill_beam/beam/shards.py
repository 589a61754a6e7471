"""The Beam transforms from rows to an output."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill.errors import DataError
from tokenmill.storage import locked
from tokenmill_beam.beam.do_fns import each, each_part
from tokenmill_beam.beam.rows import LayOut
from tokenmill_beam.beam.workers import ANY_MACHINES, Workers
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.job.file import settings
from tokenmill_beam.job.shapes import FIELD_KEYS, IN_ONE_ROW, Shape
from tokenmill_beam.lifecycle.claim import Claim, settle
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.situation import Request
from tokenmill_beam.lifecycle.state import read_state
from tokenmill_beam.lifecycle.switch import carry_out
from tokenmill_beam.report.completion import finish
from tokenmill_beam.report.totals import Making, add_up
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.stages.writer import Destination, PartWriter
from tokenmill_beam.steps.encoding.arrangement import Arrangement
from tokenmill_beam.steps.mixing.selected import Selected
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.manifest import Manifest, read_manifest
from tokenmill_beam.store.output import Output


class WriteParts(beam.PTransform):
    """Batches of rows in, a checkpoint for each part out."""

    def __init__(self, output: Output, layout: LayOut, workers: Workers = ANY_MACHINES) -> None:
        super().__init__()
        self._destination = Destination(output, layout.output_format, layout.tokenizer.size)
        self._workers = workers

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return rows | each_part(partial(PartWriter, self._destination), self._workers)


class WriteShards(beam.PTransform):
    """Batches of rows in. Writes a whole output, with its card and tokenizer, and gives its `Manifest`.

    The folder is taken when the graph is built. What a pipeline reads is unknown here, so it does not resume.

    Args:
        layout: The `LayOut` or `CutWindows` that made the rows.
        overwrite: Replace an earlier output, once the new one is complete.
    """

    def __init__(self, path: str | os.PathLike[str], layout: LayOut, *, overwrite: bool = False) -> None:
        super().__init__()
        self._settings = settings(OutputSettings, "output", path=os.fspath(path), format=layout.output_format)
        self._layout = layout
        self._overwrite = overwrite

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        layout = self._layout
        job = self._describe()
        claim = self._claim(job)
        tokenizer = StoredTokenizer.of(layout.tokenizer, claim.output)
        complete = partial(_complete, claim=claim, job=job, tokenizer=tokenizer, arrangement=layout.arrangement)
        return (
            rows
            | WriteParts(claim.output, layout)
            | "Key" >> each(lambda checkpoint: [(0, checkpoint)], output=tuple[int, Any])
            | beam.GroupByKey()
            | beam.Values()
            | "Finish" >> each(complete)
        )

    def _describe(self) -> dict[str, Any]:
        spec = self._layout.tokenizer.spec
        shape = self._layout.arrangement.shape
        return {
            "input": {key: key for key in _keys_of(shape)},
            "tokenizer": {"special_text": spec.special_text, "add_special_tokens": spec.add_special_tokens},
            "layout": self._layout.settings.resolved(self._layout.output_format).model_dump(mode="json"),
            "output": self._settings.model_dump(mode="json", exclude={"path"}),
        }

    def _claim(self, job: dict[str, Any]) -> Claim:
        spec = self._layout.tokenizer.spec
        request = Request(Output.at(self._settings.path), Identity.of_run(job, None, spec))
        with locked(request.output.url):
            claim = Claim.take(request, *settle(request, overwrite=self._overwrite), self._overwrite)
            claim.write_tokenizer(spec.files)
        return claim


def _keys_of(shape: Shape) -> list[str]:
    """Those that a job would have for such rows, by which the card knows them."""
    if shape.name in IN_ONE_ROW:
        return [*FIELD_KEYS[shape.name], *(["label"] if shape.classes and shape.name != "tags" else [])]
    return ["label"] if shape.classes else []


def _complete(
    checkpoints: Iterable[Checkpoint],
    claim: Claim,
    job: dict[str, Any],
    tokenizer: StoredTokenizer,
    arrangement: Arrangement,
) -> Iterator[Manifest]:
    ordered = sorted(checkpoints, key=lambda checkpoint: checkpoint.part)
    if len({checkpoint.part.name for checkpoint in ordered}) < len(ordered):
        raise DataError(
            "two sources of batches were flattened into one output. Give one ReadDocuments a list of paths.",
        )
    if manifest := _finished_before(claim.output, ordered):
        yield manifest
        return
    claim.check_shards(ordered)
    loaded = tokenizer.load()
    yield finish(claim, add_up(ordered, Making(claim.output, job, None, loaded, arrangement), Selected()), loaded)


def _finished_before(output: Output, checkpoints: list[Checkpoint]) -> Manifest | None:
    """A runner may run the last step again, after it has succeeded or has died on the way."""
    state = read_state(output)
    if state.attempt == output.attempt:
        if state.switch is None:
            return None
        carry_out(output, state.switch)
    manifest = read_manifest(output.url)
    shards = [shard for checkpoint in checkpoints for shard in checkpoint.shards]
    return manifest if manifest and manifest.shards == shards else None
