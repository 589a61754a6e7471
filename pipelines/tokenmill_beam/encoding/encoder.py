"""From columns of text to ids, with the checks and the counts that go with that."""

import dataclasses
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import Ragged
from tokenmill.loading import loader
from tokenmill.shapes.encoded import Flags
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer import Tokenizer, already_built
from tokenmill.tokenizer_files import read_files
from tokenmill_beam.encoding.spot_check import Checked, spot_check
from tokenmill_beam.offload import offload
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import TOKENIZER, Output

_DESCRIPTION = "tokenizer.json"


@dataclass(frozen=True)
class StoredTokenizer:
    """A stand-in for a job's tokenizer, whose files are in its output. It is small, and may be made before they are."""

    output: Output

    def describe(self, spec: TokenizerSpec) -> None:
        """Store what it takes, beside the files, to load the same one."""
        options = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec) if field.name != "files"}
        self.output.work.write(_DESCRIPTION, json.dumps([spec.key, list(spec.files), options]).encode())

    def store(self, tokenizer: Tokenizer) -> None:
        """Write and describe one in a folder that no run has to claim."""
        for name, content in tokenizer.spec.files.items():
            (self.output.target / TOKENIZER).write(name, content)
        self.describe(tokenizer.spec)

    def load(self) -> Tokenizer:
        key, *_ = self._description
        return already_built(key) or loader.shared(self.spec())

    def spec(self) -> TokenizerSpec:
        key, names, options = self._description
        folder = (self.output.target / TOKENIZER).url
        spec = TokenizerSpec(read_files(folder, names), **options)
        if spec.key != key:
            raise DataError(f"a worker did not find the job's tokenizer in {folder}. Can all workers reach it?")
        return spec

    @cached_property
    def _description(self) -> Any:
        return json.loads(self.output.work.fetch(_DESCRIPTION))


class TextEncoder:
    """The encoder of one batch's texts, which checks their ids."""

    def __init__(self, tokenizer: Tokenizer | StoredTokenizer, seed: str | None) -> None:
        """Make an encoder. With a seed, the passages that it picks are compared with the reference."""
        self.tokenizer = loaded(tokenizer)
        self.counts = Counters()
        self.special_texts: list[Flags] = []
        """For each column of texts: which of them spell out a special token."""
        self._stored = tokenizer
        self._seed = seed

    def encode(self, texts: pa.Array) -> Ragged:
        """The ids of texts that go into rows."""
        ids = self.ids_of(texts)
        self.check(texts, ids, self.tokenizer)
        self.note_special_text(texts)
        return ids

    def ids_of(self, texts: pa.Array) -> Ragged:
        """Ids that are not checked."""
        # Only a stored tokenizer is small enough to send with every batch.
        is_sent = self.tokenizer.engine.holds_gil and isinstance(self._stored, StoredTokenizer)
        return offload(texts.nbytes if is_sent else 0, _encode, self._stored, texts)

    def check(self, texts: pa.Array, ids: Ragged, encoder: Checked) -> None:
        """Compare passages of the ids that an encoder gave with its reference."""
        if self._seed is not None:
            self.counts.checked_bytes += spot_check(encoder, texts, ids, self._seed)

    def note_special_text(self, texts: pa.Array) -> None:
        """Note the special tokens that a text of each document spells out."""
        self.special_texts.append(self.tokenizer.has_special_text(texts))


def loaded(tokenizer: Tokenizer | StoredTokenizer) -> Tokenizer:
    return tokenizer.load() if isinstance(tokenizer, StoredTokenizer) else tokenizer


def _encode(tokenizer: Tokenizer | StoredTokenizer, texts: pa.Array) -> Ragged:
    return loaded(tokenizer).engine.encode(texts)
