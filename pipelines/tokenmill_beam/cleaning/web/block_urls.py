"""`block_urls`: taking out the records from some domains. Those are known by their hashes, which stay on disk."""

import tempfile
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill_beam.cleaning.step import StepSetup, Verdicts
from tokenmill_beam.cleaning.web.shared_file import SharedFile
from tokenmill_beam.cleaning.web.step import StepWithFile
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.paths import last_name
from tokenmill_beam.settings.values import JobError, Location, OneOrMore
from tokenmill_beam.sources.formats import Role
from tokenmill_beam.sources.planning.corpus import plan_corpus
from tokenmill_beam.sources.planning.fields import SourceRequest
from tokenmill_beam.sources.reading.parts import cut_parts, read_part
from tokenmill_beam.web.hosts import Hashes, domains_in, hosts_of, lie_under

_URL = "url"


class BlockUrlKeys(Section):
    block_urls: Annotated[tuple[Annotated[Location, PlainSerializer(last_name, when_used="json")], ...], OneOrMore] = ()
    """Files of domains, one a line. A record goes if the host of its `url` is one of them, or lies under one."""


class BlockUrls(StepWithFile):
    keys = BlockUrlKeys
    paths = ("block_urls",)
    reasons = ("block_urls",)
    fields = (_URL,)

    def __init__(self, keys: BlockUrlKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        with tempfile.NamedTemporaryFile(prefix="tokenmill-") as file:
            try:
                file.writelines(hashes.data for path in keys.block_urls for hashes in _domains_at(path))
            except (JobError, DataError) as error:
                raise JobError("clean.block_urls", error.args[-1]) from error
            file.flush()
            if not file.tell():
                raise JobError("clean.block_urls", "lists no domain")
            np.memmap(file.name, np.uint64, "r+").sort()
            self.file = SharedFile(file.name, storage.sha256(file.name)).cached()

    def apply(self, batch: Batch) -> Verdicts:
        assert self.file is not None
        domains = np.memmap(self.file.local_path(), np.uint64, "r")
        return Verdicts.of(lie_under(hosts_of(batch.field(_URL)), domains))


def _domains_at(path: str) -> Iterator[Hashes]:
    request = SourceRequest(ReadSettings(path={"train": (path,)}, format="text"), {"text": Role("text")})
    corpus = plan_corpus({"": request})
    spec = corpus.sources[0].spec
    for block in (block for task in corpus.tasks for part in cut_parts(task, spec) for block in read_part(part, spec)):
        hashes, is_wrong = domains_in(block.by_key["text"].fill_null(""))
        for index in sorted({*block.bad, *np.flatnonzero(is_wrong).tolist()})[:1]:
            raise DataError(f"{block.place(index)}: it is not a domain in UTF-8, such as example.com")
        yield hashes
