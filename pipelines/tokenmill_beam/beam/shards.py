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
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.job.file import settings
from tokenmill_beam.lifecycle.claim import Claim, look_and_decide
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.situation import Request
from tokenmill_beam.lifecycle.state import read_state
from tokenmill_beam.lifecycle.switch import carry_out
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.records.rows import RowFormat
from tokenmill_beam.report.completion import finish
from tokenmill_beam.report.totals import OutputFacts, add_up
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.stages.encoding import EncodeStage
from tokenmill_beam.stages.writer import PartWriter
from tokenmill_beam.store.checkpoints import Checkpoint, CheckpointStore
from tokenmill_beam.store.manifest import Manifest, read_manifest
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.shards import ShardOptions


class _WritePart:
    """Writes the shards of a part, and gives its checkpoint with its last batch."""

    def __init__(self, output: Output, options: ShardOptions) -> None:
        self._writer = PartWriter(output.target, options)
        self._output = output

    def add(self, batch: Batch) -> Iterator[Checkpoint]:
        self._writer.add(batch)
        if batch.is_last:
            self._output.own_state()
            yield CheckpointStore.of(self._output, EncodeStage.name).write(self._writer.finish(batch.part))


class WriteShards(beam.PTransform):
    """Batches of rows in. Writes a whole output, with its card and tokenizer, and gives its `Manifest`.

    The folder is taken when the graph is built. What a pipeline reads is unknown here, so it does not resume.

    Args:
        layout: The `LayOut` or `CutWindows` that made the rows.
        overwrite: Replace an earlier output, once the new one is complete.
    """

    def __init__(self, path: str | os.PathLike[str], layout: LayOut, *, overwrite: bool = False) -> None:
        super().__init__()
        self._settings = settings(OutputSettings, "output", path=os.fspath(path), format=layout.shard_kind.name)
        self._layout = layout
        self._overwrite = overwrite

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        layout = self._layout
        job = self._describe()
        claim = self._claim(job)
        complete = partial(_complete, claim=claim, job=job, row_format=layout.row_format)
        return (
            rows
            | "Write"
            >> each_part(partial(_WritePart, claim.output, ShardOptions.of(layout.shard_kind, layout.tokenizer)))
            | "Key" >> each(lambda checkpoint: [(0, checkpoint)], output=tuple[int, Any])
            | beam.GroupByKey()
            | beam.Values()
            | "Finish" >> each(complete)
        )

    def _describe(self) -> dict[str, Any]:
        spec = self._layout.tokenizer.spec
        shape = self._layout.row_format.shape
        # By these, the card knows the rows.
        keys = [*shape.chosen_by, *filter(None, [shape.labels and shape.label_key])]
        return {
            "input": {key: key for key in keys},
            "tokenizer": {"special_text": spec.special_text, "add_special_tokens": spec.add_special_tokens},
            "layout": self._layout.settings.resolved(self._layout.shard_kind).model_dump(mode="json"),
            "output": self._settings.model_dump(mode="json", exclude={"path"}),
        }

    def _claim(self, job: dict[str, Any]) -> Claim:
        spec = self._layout.tokenizer.spec
        request = Request(Output.at(self._settings.path), Identity.of_run(job, None, spec))
        with locked(request.output.url):
            claim = Claim.take(request, *look_and_decide(request, overwrite=self._overwrite), self._overwrite)
            claim.share_tokenizer(self._layout.tokenizer.spec)
        return claim


def _complete(
    checkpoints: Iterable[Checkpoint],
    claim: Claim,
    job: dict[str, Any],
    row_format: RowFormat,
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
    tokenizer = StoredTokenizer(claim.output).load()
    yield finish(claim, add_up(ordered, OutputFacts(claim.output, job, tokenizer, row_format)), tokenizer)


def _finished_before(output: Output, checkpoints: list[Checkpoint]) -> Manifest | None:
    """The manifest, if the output is finished already. A runner may run the last step twice."""
    state = read_state(output)
    if state.attempt == output.attempt:
        if state.switch is None:
            return None
        carry_out(output, state.switch)
    manifest = read_manifest(output.url)
    shards = [shard for checkpoint in checkpoints for shard in checkpoint.shards]
    return manifest if manifest and manifest.shards == shards else None
