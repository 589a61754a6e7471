"""The options of a Dataflow job: checking the user's, and sizing the workers where those are silent."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

from tokenmill import storage
from tokenmill_beam.job.schema import Job
from tokenmill_beam.planning.demand import Demand
from tokenmill_beam.settings.values import JobError
from tokenmill_run.backends.options import beam_options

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


def sizes_for(options: dict[str, Any], demand: Demand) -> dict[str, Any]:
    """The options for the workers' number, disk and memory. What a job's own options set stays."""
    # Beam has several names for some options, and gives each value its type.
    given = beam_options(options).get_all_options()
    most = given["max_num_workers"]
    wanted = math.ceil(demand.tasks / (_CORES * _TASKS_FOR_A_CORE))
    first = given["num_workers"] or min(wanted, most or _MOST_AT_THE_START)
    useful = min(math.ceil(demand.tasks / _CORES), _MOST_WORKERS)

    pairs = (hint.partition("=") for hint in given["resource_hints"])
    hints = {name.replace("_", "").lower(): value for name, _, value in pairs}  # Beam takes min_ram and minRam.
    machine = re.search(r"-(\d+)\b", given["machine_type"] or "")  # As in n2-standard-16, or custom-16-65536.
    cores = int(machine[1] if machine else hints.get("cpucount", _CORES))
    disk = _DISK_OF_THE_SYSTEM + cores * demand.disk_for_a_task + demand.disk_once
    memory = _MEMORY_OF_THE_SYSTEM + cores * demand.memory_for_a_task + demand.memory_once
    sizes = {
        "num_workers": first,
        "max_num_workers": most or max(first, useful),
        "disk_size_gb": given["disk_size_gb"] or math.ceil(disk / _GB),
        "resource_hints": [*given["resource_hints"], *_our_hints(given, hints, math.ceil(memory / _GB))],
    }
    return {name: value for name, value in sizes.items() if value}


def _our_hints(given: dict[str, Any], hints: Collection[str], gigabytes: int) -> Iterator[str]:
    """Resource hints for the whole job, as steps with others would get machines of their own."""
    switches = " ".join([*(given["dataflow_service_options"] or ()), *(given["experiments"] or ())])
    # Dataflow takes no hints with FlexRS or worker_accelerator, and no count of cores with Prime.
    if given["machine_type"] or given["flexrs_goal"] or "accelerator" in hints or "worker_accelerator" in switches:
        return
    if "minram" not in hints:
        yield f"min_ram={gigabytes}GB"
    if "cpucount" not in hints and "enable_prime" not in switches:
        yield f"cpu_count={_CORES}"
