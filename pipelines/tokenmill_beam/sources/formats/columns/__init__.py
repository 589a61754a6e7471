"""Parquet and Arrow, whose records arrive as typed columns."""
