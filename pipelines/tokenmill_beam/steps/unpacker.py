"""Sharing one large stream among the machines of a cluster.

Threads can take turns at a stream, but machines can't. So one worker first cuts it into its parts and stores
them, unparsed, for any worker to take. The parts are those of a local run, and so are the shards.
"""

import pickle
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.kernels.spans import SLACK
from tokenmill_beam.sources.batch import Tally
from tokenmill_beam.sources.formats import ReadSpec, format_named
from tokenmill_beam.sources.parts import Loaded, cut_parts
from tokenmill_beam.sources.tasks import Split
from tokenmill_beam.store.manifest import StoredFile
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.receipts import Receipt


def is_large_stream(split: Split, reading: ReadSpec) -> bool:
    file = split.stretches[0].file
    is_stream = bool(file.compression) or not format_named(file.format).can_cut(reading.settings)
    return is_stream and split.size > 2 * reading.shard_size


def unpack(split: Split, reading: ReadSpec, folder: Output) -> Iterator[Receipt]:
    for part in cut_parts(split, reading):
        chunks, draft = list(map(_trimmed, part.chunks)), storage.Draft(f"{folder.url}/{part.id.name}", folder.drafts)
        with pa.output_stream(draft.path, compression="zstd") as stream:
            stream.write(pickle.dumps(chunks, protocol=5))
        progress = Tally(Counter(bytes=sum(chunk.progress for chunk in chunks)))
        yield folder.ledger("unpacked").write(
            Receipt(part.id, progress, temporary=StoredFile.publish(draft, part.id.name))
        )


def with_parts_apart(splits: Sequence[Split], unpacked: Sequence[Receipt], folder: Output) -> list[Split]:
    """Each unpacked split is replaced by its parts that are still to do."""
    waiting, streams = {split.number: split for split in splits}, {receipt.part.split for receipt in unpacked}
    parts = (receipt.part for receipt in unpacked if receipt.part.split in waiting)
    return [split for split in splits if split.number not in streams] + [
        Split(part.split, (), stored=(part, f"{folder.url}/{part.name}"))
        for part in parts
        if part.part not in waiting[part.split].done
    ]


def _trimmed(loaded: Loaded) -> Loaded:
    """A view would be pickled with all that lies around it."""
    content = loaded.chunk.content
    if isinstance(content, np.ndarray):
        content = content[: loaded.chunk.size + SLACK]
    elif isinstance(content, pa.RecordBatch):
        content = pa.concat_batches([content])
    return loaded._replace(chunk=loaded.chunk._replace(content=content))
