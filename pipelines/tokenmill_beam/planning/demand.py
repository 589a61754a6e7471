"""What a job asks of a cluster's machines, by generous guesses from its plan."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.settings.formats import INPUT_FORMATS
from tokenmill_beam.sources.tasks import unpacked_size
from tokenmill_beam.stages.stage import Backlog, Stage
from tokenmill_beam.stages.unpacking import UnpackStage

_GB = 10**9
_PROCESS = _GB
"""The memory of a process with its libraries, its tokenizer and one batch."""
_COPIES_OF_A_PART = 4
"""How often a task may hold its part: read, parsed, and on its way to a shuffle."""
_SHARDS_OF_A_PART = 8
"""How many times its text a part's shards may take, with labels, positions and padding."""
_IDS_OF_A_TEXT = 2
"""The same for a large corpus as a whole."""
_MEMORY_FOR_A_CHECKPOINT = 16_000
_MEMORY_TO_RANK = 8 * _GB
_MEMORY_FOR_A_PIECE_BYTE = 100
_DISK_FOR_A_RECORD = 48
"""What listing the removals keeps of every record, on one worker's disk."""


class Demand(NamedTuple):
    """Sizes are in bytes. Some work is done by a single task, which any worker may get."""

    tasks: int
    """How many can run side by side."""
    memory_for_a_task: int
    disk_for_a_task: int
    memory_once: int
    disk_once: int

    def for_graph(self, backlog: Backlog, later: Sequence[Stage]) -> "Demand":
        """The demand of what is left to do, which for a repair or an append may be little of the corpus."""
        is_whole_pass = backlog.workload.counts_bytes and not backlog.workload.done
        tells_of_later = is_whole_pass and not isinstance(backlog.stage, UnpackStage)
        return self._replace(tasks=len(backlog.tasks)) if tells_of_later or not later else self


def demand_of(plan: Plan) -> Demand:
    corpus = plan.corpus
    shard_size = max(append.shard_size for append in corpus.appends)
    size = unpacked_size(corpus.files)
    # A large stream is one task, until it has been unpacked.
    tasks = max(len(corpus.tasks), math.ceil(corpus.size / shard_size))
    # An archive, or a table within a compressed file, may have to be copied to be read from its end.
    in_streams = (one for one in corpus.files if one.is_compressed and not _is_read_in_order(one.format))
    copied = max((unpacked_size([one]) for one in in_streams), default=0)
    tokenizer = plan.job.tokenizer.resolved()
    for_pieces = tokenizer.max_pieces and _MEMORY_FOR_A_PIECE_BYTE * min(size, tokenizer.max_pieces)
    to_learn = for_pieces or min(size, _MEMORY_TO_RANK) if tokenizer.is_learned else 0
    grouping = plan.grouping
    joined = (
        min(_IDS_OF_A_TEXT * size // (grouping.most or 1), plan.job.output.shard_kind.most_bytes) if grouping else 0
    )
    return Demand(
        tasks=tasks,
        memory_for_a_task=_PROCESS + _COPIES_OF_A_PART * shard_size,
        disk_for_a_task=max(_SHARDS_OF_A_PART * shard_size + copied, joined),
        memory_once=tasks * _MEMORY_FOR_A_CHECKPOINT + to_learn,
        disk_once=round(size / _record_size(plan) * _DISK_FOR_A_RECORD) if plan.recipe.steps else 0,
    )


def _is_read_in_order(format_: str) -> bool:
    return format_ in INPUT_FORMATS and not INPUT_FORMATS[format_].is_columnar


def _record_size(plan: Plan) -> float:
    """The bytes of a record, in the source whose first ones are the shortest."""
    blocks = (block for source in plan.corpus.sources for block in source.first_records())
    return min((block.size / len(block.numbers) for block in blocks if block.size and len(block.numbers)), default=1000)
