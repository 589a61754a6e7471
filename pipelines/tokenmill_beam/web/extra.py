"""The libraries of the `web` extra, which are imported only where they are used."""

from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version

from tokenmill.storage import install_hint
from tokenmill_beam.settings.values import JobError


def require(key: str, packages: Iterable[str]) -> None:
    for package in packages:
        try:
            version(package)
        except PackageNotFoundError:
            raise JobError(key, f"needs {package}, of the extra `web`. {install_hint('web')}") from None
