"""A wheel of the running code, for Dataflow's workers. It is the same from a checkout and from an installed wheel."""

import base64
import hashlib
import zipfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import tokenmill
import tokenmill_beam
from tokenmill_run.backends.cluster import SAME_ON_WORKERS

_ALSO_NEEDED = ("fsspec", "gcsfs", "ruamel.yaml")


def build_wheel(folder: Path, more_packages: Iterable[str] = ()) -> Path:
    """It requires the very versions that are installed here."""
    files = {
        path.relative_to(root.parent).as_posix(): path.read_bytes()
        for root in (Path(package.__path__[0]) for package in (tokenmill, tokenmill_beam))
        for path in sorted(root.rglob("*"))
        if path.suffix in (".py", ".json", ".html")
    }
    ours = version("tokenmill")
    info, needed = (
        f"tokenmill-{ours}.dist-info",
        sorted({*SAME_ON_WORKERS, *_ALSO_NEEDED, *more_packages} - {"tokenmill"}),
    )
    pins = "".join(f"Requires-Dist: {name}=={version(name)}\n" for name in needed)
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: tokenmill\nVersion: {ours}\n{pins}".encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: tokenmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = "".join(f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    path = folder / f"tokenmill-{ours}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
