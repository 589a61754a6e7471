"""The job: its schema, reading, Beam transforms, shards and the manifest."""

from typing import TYPE_CHECKING

from tokenmill.lazy import on_first_use

if TYPE_CHECKING:
    from tokenmill_beam.batch import Batch
    from tokenmill_beam.transforms import CutWindows, Encode, FromRecords, LayOut, ReadDocuments, WriteShards
    from tokenmill_beam.vocabulary_transforms import BuildVocabulary, CountTokens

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
_ELSEWHERE = {"Batch": "batch", "BuildVocabulary": "vocabulary_transforms", "CountTokens": "vocabulary_transforms"}
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "transforms") | _ELSEWHERE)
