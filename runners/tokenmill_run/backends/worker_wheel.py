"""A wheel of the running code, for Dataflow's workers. It is the same from a checkout and from an installed wheel."""

import re
from collections.abc import Iterable
from importlib.metadata import requires, version
from pathlib import Path

from tokenmill_beam.job.code import code_files

_WHEEL_FILE = "Wheel-Version: 1.0\nGenerator: tokenmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel_in(folder: Path) -> Path:
    return folder / f"tokenmill-{version('tokenmill')}-py3-none-any.whl"


def build_wheel(folder: Path, more_packages: Iterable[str] = ()) -> Path:
    """Write a wheel that requires the very versions that are installed here."""
    # Only the gcp extra brings this, and the backend has to be importable in order to say that the extra is missing.
    from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

    path = wheel_in(folder)
    with WheelFile(path, "w") as wheel:
        for name, file in code_files():
            wheel.writestr(name, file.read_bytes())
        wheel.writestr(f"{wheel.dist_info_path}/METADATA", _metadata(more_packages))
        wheel.writestr(f"{wheel.dist_info_path}/WHEEL", _WHEEL_FILE)
    return path


def _metadata(more_packages: Iterable[str]) -> str:
    always = (line for line in requires("tokenmill") or () if "extra ==" not in line)
    needed = {*(re.split(r"[^\w.-]", line)[0] for line in always), *more_packages}
    lines = ["Metadata-Version: 2.1", "Name: tokenmill", f"Version: {version('tokenmill')}"]
    lines += [f"Requires-Dist: {name}=={version(name)}" for name in sorted(needed)]
    return "\n".join(lines) + "\n"
