"""The options of a Dataflow job: checking the user's, and sizing the workers where those are silent."""

import math
import re
from typing import Any

from tokenmill import storage
from tokenmill_beam.job.schema import Job
from tokenmill_beam.planning.demand import Demand
from tokenmill_beam.settings.values import JobError

_GB = 10**9
_CORES = 4
"""Of a worker, each of which runs one task at a time."""
_TASKS_FOR_A_CORE = 4
"""A machine takes minutes to start, so it should have more to do than one task for each core."""
_MOST_AT_THE_START = 100
"""Unless the job allows more. Dataflow adds workers as it needs them."""
_MOST_WORKERS = 1000
_DISK_OF_THE_SYSTEM = 30 * _GB
_MEMORY_OF_THE_SYSTEM = 2 * _GB
_WITHOUT_HINTS = ("machine_type", "worker_machine_type", "flexrs_goal")
"""Options that choose the machine, or that Dataflow doesn't take with resource hints."""


def check_job(job: Job) -> None:
    options = job.runner.options
    for name in ("project", "region", "temp_location"):
        if not isinstance(options.get(name), str):
            raise JobError(f"runner.options.{name}", "is required on Dataflow")
    if storage.scheme(options["temp_location"]) != "gs":
        raise JobError("runner.options.temp_location", "must be a gs:// folder")
    paths = [("input.path", path) for path in job.input.all_paths]
    for key, path in [*paths, ("output.path", job.output.path)]:
        if not storage.scheme(path):
            raise JobError(key, f"Dataflow's workers can't reach {path} on this machine. Use a gs:// path")
        if storage.scheme(path) == "s3" and not options.get("sdk_container_image"):
            raise JobError(key, "workers are sent no credentials, so s3:// needs a runner.options.sdk_container_image")


def sized(options: dict[str, Any], demand: Demand) -> dict[str, Any]:
    """The options with the workers' number, disk and memory. What is set already stays."""
    most = int(options.get("max_num_workers") or 0)
    wanted = math.ceil(demand.tasks / (_CORES * _TASKS_FOR_A_CORE))
    first = int(options.get("num_workers") or min(wanted, most or _MOST_AT_THE_START))
    useful = min(math.ceil(demand.tasks / _CORES), _MOST_WORKERS)
    counts = {"num_workers": first, "max_num_workers": most or max(first, useful)}

    cores = _cores_of(options)
    disk = _DISK_OF_THE_SYSTEM + cores * demand.disk_for_a_task + demand.disk_once
    memory = _MEMORY_OF_THE_SYSTEM + cores * demand.memory_for_a_task + demand.memory_once
    defaults = {"disk_size_gb": math.ceil(disk / _GB)}
    return defaults | options | counts | {"resource_hints": _hints(options, math.ceil(memory / _GB))}


def as_list(value: Any) -> list[str]:
    """An option that may be given once or several times."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(one) for one in values if one]


def _cores_of(options: dict[str, Any]) -> int:
    """The cores of the machine that the user chose, as in n2-standard-16 or custom-16-65536, or else of ours."""
    choices = [options.get("machine_type"), options.get("worker_machine_type"), *_own_hints(options, "cpucount")]
    numbers = (re.search(r"[-=](\d+)\b", str(choice)) for choice in choices)
    return next((int(found[1]) for found in numbers if found), _CORES)


def _hints(options: dict[str, Any], gigabytes: int) -> list[str]:
    """One set of resource hints for the whole job, as steps with others would get machines of their own."""
    hints = as_list(options.get("resource_hints"))
    services = " ".join(as_list(options.get("dataflow_service_options")))
    if any(map(options.get, _WITHOUT_HINTS)) or "worker_accelerator" in services:
        return hints
    if not _own_hints(options, "minram"):
        hints.append(f"min_ram={gigabytes}GB")
    if not _own_hints(options, "cpucount") and "enable_prime" not in services:
        hints.append(f"cpu_count={_CORES}")
    return hints


def _own_hints(options: dict[str, Any], name: str) -> list[str]:
    """The user's hints of one name, which Beam takes as min_ram or as minRam."""
    return [hint for hint in as_list(options.get("resource_hints")) if hint.replace("_", "").lower().startswith(name)]
