"""The job: its schema, reading, Beam transforms, shards and the manifest."""

from typing import TYPE_CHECKING

from tokenmill.lazy import on_first_use

if TYPE_CHECKING:
    from tokenmill_beam.beam.transforms import CutWindows, Encode, FromRecords, LayOut, ReadDocuments, WriteShards
    from tokenmill_beam.beam.vocabulary import BuildVocabulary, CountTokens
    from tokenmill_beam.sources.batch import Batch

__all__ = [
    "Batch",
    "BuildVocabulary",
    "CountTokens",
    "CutWindows",
    "Encode",
    "FromRecords",
    "LayOut",
    "ReadDocuments",
    "WriteShards",
]
_ELSEWHERE = {"Batch": "sources.batch", "BuildVocabulary": "beam.vocabulary", "CountTokens": "beam.vocabulary"}
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "beam.transforms") | _ELSEWHERE)
