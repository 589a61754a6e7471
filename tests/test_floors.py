import re
import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from jobs import ROOT


def test_the_lowest_versions_that_are_tested_are_the_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"(?m)^(\S+)==(\S+)$", (ROOT / "constraints-lowest.txt").read_text()))
    extras = project["optional-dependencies"]
    for needed in map(Requirement, [*project["dependencies"], *extras["dask"], *extras["s3"]]):
        [floor] = (bound for bound in needed.specifier if bound.operator == ">=")
        assert Version(pins[needed.name]) == Version(floor.version), needed.name
