"""The `tokenmill` command."""

from tokenmill_run.cli.commands import main

__all__ = ["main"]
