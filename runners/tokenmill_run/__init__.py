"""The command line, and launching jobs on the local runner, Dask and Dataflow."""

from typing import TYPE_CHECKING

from tokenmill.lazy import on_first_use

if TYPE_CHECKING:
    from tokenmill_run.launch import run_job

__all__ = ["run_job"]
__getattr__ = on_first_use(__name__, {"run_job": "launch"})
