"""A file that a step needs on every worker, and that is too large for a graph."""

import os
import re
import shutil
import threading
from typing import NamedTuple, Self

from tokenmill import storage
from tokenmill.errors import SettingError
from tokenmill.loading.files import is_hub_id
from tokenmill_beam.store.output import Output

_ON_THE_HUB = re.compile(r"hf://(?P<name>[^/]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")
_USUAL_MODEL = "model.bin"
_fetching = threading.Lock()


class SharedFile(NamedTuple):
    url: str
    sha256: str

    @classmethod
    def of_model(cls, name: str) -> Self:
        """A model by its path, its URL, or the id of a repository on the Hub that has the usual file."""
        url = f"hf://{name}/{_USUAL_MODEL}" if is_hub_id(name) and not os.path.exists(name) else name
        if found := _ON_THE_HUB.fullmatch(url):
            from tokenmill.loading.hub import download_file

            url = download_file(found["name"], found["file"], found["revision"])
        if storage.stamp(url) is None:
            raise SettingError(f"there is no file {url}")
        return cls(url, storage.sha256(url))

    def shared(self, output: Output) -> Self:
        """The file's copy in an attempt's folder, which all workers can reach."""
        if storage.stamp(url := f"{output.work.url}/{self.sha256}") is None:
            _copy(self.url, url, output.work.drafts)
        return self._replace(url=url)

    def local_path(self) -> str:
        """Its path on this machine. A remote one is fetched into the cache."""
        return self.cached().url if storage.scheme(self.url) else self.url

    def cached(self) -> Self:
        folder = os.path.join(storage.cache_folder(), "files")
        with _fetching:
            if not os.path.exists(path := os.path.join(folder, self.sha256)):
                _copy(self.url, path, folder)
        return self._replace(url=path)


def _copy(url: str, target: str, drafts: str) -> None:
    draft = storage.Draft(target, drafts)
    with storage.open_file(url) as file, draft.writing() as path, open(path, "wb") as copy:
        shutil.copyfileobj(file, copy)
    draft.publish()
