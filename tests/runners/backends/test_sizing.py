"""The size of Dataflow's workers, for jobs too large to make."""

import pytest

from tokenmill_beam.planning.demand import Demand
from tokenmill_run.backends.dataflow_options import sizes_for

GB = 10**9
LARGE = Demand(tasks=16_000, memory_for_a_task=5 * GB, disk_for_a_task=8 * GB, memory_once=GB, disk_once=100 * GB)
OURS = {
    "num_workers": 100,
    "max_num_workers": 1000,
    "disk_size_gb": 162,
    "resource_hints": ["min_ram=23GB", "cpu_count=4"],
}


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        ({}, {}),
        ({"max_num_workers": 7}, {"num_workers": 7, "max_num_workers": 7}),
        ({"max_num_workers": "500"}, {"num_workers": 500, "max_num_workers": 500}),
        ({"num_workers": 1500, "disk_size_gb": 40}, {"num_workers": 1500, "max_num_workers": 1500, "disk_size_gb": 40}),
        ({"machine_type": "n2-standard-16"}, {"disk_size_gb": 258, "resource_hints": []}),
        ({"disk_size_gb": None}, {}),
        ({"resource_hint": "min_ram=64GB"}, {"resource_hints": ["min_ram=64GB", "cpu_count=4"]}),
        ({"experiments": ["enable_prime"]}, {"resource_hints": ["min_ram=23GB"]}),
        ({"flexrs_goal": "COST_OPTIMIZED"}, {"resource_hints": []}),
        ({"dataflow_service_options": "enable_prime"}, {"resource_hints": ["min_ram=23GB"]}),
        ({"resource_hints": "minRam=9GB"}, {"resource_hints": ["minRam=9GB", "cpu_count=4"]}),
        ({"resource_hints": ["cpu_count=1"]}, {"disk_size_gb": 138, "resource_hints": ["cpu_count=1", "min_ram=8GB"]}),
    ],
)
def test_what_the_user_sets_wins_and_the_rest_fits_it(given, changes):
    expected = {name: value for name, value in (OURS | changes).items() if value}
    assert sizes_for(given, LARGE) == expected
