"""What an append remembers of the records before it, so that the next one need not clean them again.

The files lie in a hidden folder of the output, and hold hashes, numbers and the names of input files, but no text.
The ledger lists them. They can be made again, so losing one only costs time.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokenmill import storage
from tokenmill_beam.settings.paths import WORK
from tokenmill_beam.store.files import Model, Temporary
from tokenmill_beam.store.integrity import find_faults
from tokenmill_beam.store.output import Folder, Output

OF_A_PART = ".measured"
"""The ending of a stage's files that every later append needs."""
SO_FAR = ".so-far"
"""The ending of those that cover the whole corpus, and that the next append replaces."""
_FOLDER = f"{WORK}-memory"


class Remembered(Model):
    """The ledger's entry for the memory."""

    key: str
    """What the files' form depends on, beside the job."""
    corpus_size: int
    files: list[Temporary]

    def is_whole(self, output: Output) -> bool:
        folder = output.root / _FOLDER
        return not find_faults(folder.url, self.files, folder.listing(), lambda file, stamp: False)


class Memory(NamedTuple):
    """The memory as an append's stages see it. A file's name begins with the group of the stage that made it."""

    output: Output
    end: int = 0
    """The tasks before this are remembered. The append cleans the others, old or new."""
    corpus_size: int = 0
    """The size of those tasks' text, by a guess."""

    @property
    def folder(self) -> Folder:
        return self.output.root / _FOLDER

    def url_of(self, name: str) -> str:
        return f"{self.folder.url}/{self._path(name)}"

    def fetch(self, name: str) -> bytes:
        return self.folder.fetch(self._path(name))

    def add(self, group: str, folder: Folder, files: Iterable[Temporary]) -> list[Temporary]:
        """Copy in those of a stage's files that are to be remembered, and give their entries."""

        def copy(file: Temporary) -> Temporary:
            storage.copy(f"{folder.url}/{file.path}", self.url_of(group + file.path), self.folder.drafts)
            return file.model_copy(update={"path": self._path(group + file.path)})

        wanted = [file for file in files if file.path.endswith((OF_A_PART, SO_FAR))]
        return list(storage.in_parallel(copy, wanted, self.folder.url))

    def keep_only(self, files: Sequence[Temporary]) -> None:
        listing = self.folder.listing()
        ours = {name for name in listing if name.endswith((OF_A_PART, SO_FAR))}
        if files or len(ours) < len(listing):
            storage.remove(self.folder.url, ours - {file.path for file in files})
        else:
            storage.remove_all(self.folder.url)

    def _path(self, name: str) -> str:
        return f"{self.end}-{name}" if name.endswith(SO_FAR) else name
