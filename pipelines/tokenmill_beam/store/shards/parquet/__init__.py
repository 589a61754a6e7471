"""Parquet shards: `file` puts one together, and the other modules encode its lists of ids."""

from tokenmill_beam.store.shards.parquet.file import companions, create, read

__all__ = ["companions", "create", "read"]
