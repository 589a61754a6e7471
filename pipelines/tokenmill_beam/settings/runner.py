"""A job's `runner`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import JobError, Number


class RunnerSettings(Section):
    kind: Literal["local", "dask", "dataflow"] = "local"
    """Where the job runs. Nothing under `runner` changes the rows."""
    workers: Annotated[Number, Field(ge=1, le=4096)] | None = None
    """By default, all cores. On Dataflow, the most machines. For a Dask cluster that grows, the threads to plan for."""
    processes: Annotated[Number, Field(ge=1, le=1024)] | None = None
    """For `local`: among how many processes the workers are shared. By default, one for every four workers where
    there is a gigabyte or more to do."""
    address: str | None = None
    """For `dask`: the scheduler. Without it, worker processes start on this machine."""
    options: dict[str, Any] = {}
    """Passed to Beam, such as `project` and `region`. A `runner` among them picks any other Beam runner."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._only_for("runner", self.kind, {"address": ["dask"], "processes": ["local"]})
        if "runner" in self.options and self.kind != "local":
            raise JobError("runner.options.runner", "picks a runner, so leave runner.kind out")
        if self.address and "@" in self.address:
            raise JobError("runner.address", "must not hold credentials")
        return self
