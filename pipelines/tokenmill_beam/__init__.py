"""A job, from its file to its shards: reading, cleaning, stages, Beam transforms and the output folder."""

from typing import TYPE_CHECKING

from tokenmill.lazy import on_first_use

if TYPE_CHECKING:
    from tokenmill_beam.beam.corpus import Clean, Mix, Shuffle
    from tokenmill_beam.beam.documents import FromRecords, ReadDocuments
    from tokenmill_beam.beam.rows import CutWindows, Encode, LayOut
    from tokenmill_beam.beam.shards import WriteShards
    from tokenmill_beam.beam.vocabulary import BuildVocabulary, CountTokens
    from tokenmill_beam.records.batch import Batch
    from tokenmill_beam.report.trace import Tracer

__all__ = [
    "Batch",
    "BuildVocabulary",
    "Clean",
    "CountTokens",
    "CutWindows",
    "Encode",
    "FromRecords",
    "LayOut",
    "Mix",
    "ReadDocuments",
    "Shuffle",
    "Tracer",
    "WriteShards",
]
__getattr__ = on_first_use(
    __name__,
    {
        "Batch": "records.batch",
        "BuildVocabulary": "beam.vocabulary",
        "Clean": "beam.corpus",
        "CountTokens": "beam.vocabulary",
        "CutWindows": "beam.rows",
        "Encode": "beam.rows",
        "FromRecords": "beam.documents",
        "LayOut": "beam.rows",
        "Mix": "beam.corpus",
        "ReadDocuments": "beam.documents",
        "Shuffle": "beam.corpus",
        "Tracer": "report.trace",
        "WriteShards": "beam.shards",
    },
)
