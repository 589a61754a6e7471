"""From a row to the records that it came from, and from a record to what became of it."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill.loading.loader import load_tokenizer
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.report.row_view import batches_of, shard_with_row
from tokenmill_beam.report.text_search import IdSearch, RecordSearch
from tokenmill_beam.sources.reading.mapping import LEFT_OUT
from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.finished import finished_manifest
from tokenmill_beam.store.ledger import read_ledger
from tokenmill_beam.store.manifest import PASSED_OVER
from tokenmill_beam.store.origins import read_origins
from tokenmill_beam.store.output import LEDGER, REJECTED, REMOVED, TOKENIZER, UNUSED, Output

Json = dict[str, Any]
_RECORD = ("source", "file", "line", "id")
_MOST_MATCHES = 100


class Tracer:
    """The origins of a finished output. Rows count from 0 through all splits, or through the one that is named."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._output = Output.at(path)
        self._manifest = manifest = finished_manifest(self._output)
        if not manifest.origins:
            raise DataError(f"{self._output.url} has no origins, as an earlier release wrote it. Build it anew.")
        self._origins = {_part_of(file.path): file for file in manifest.origins}

    def row(self, row: int, split: str | None = None) -> Json:
        """The `segments` of a row, each with its `start`, its `length` and its record."""
        shard, place = shard_with_row(self._manifest.of_split(split), row)
        origins = self._of_shard(shard)
        found = origins.filter(pc.equal(origins["row"], place)).sort_by("start")
        segments = [{key: one[key] for key in ("start", "length", *_RECORD)} for one in found.to_pylist()]
        return {"row": row, "split": shard.split, "segments": segments}

    def record(self, file: str, line: int) -> Json:
        """The `fate` of the record on a line of a file, with its `rows` or the `reason`."""
        names = [file, *(f"{file} ({source})" for source in self._manifest.sources)]
        return self._fate(
            f"{file}, line {line}",
            lambda table: pc.and_(pc.is_in(table["file"], pa.array(names)), pc.equal(table["line"], line)),
        )

    def id(self, id_: object) -> Json:
        """The same for the record with a value in the field of `input.id`."""
        if not self._manifest.has_ids:
            raise SettingError(f"the job of {self._output.url} had no input.id. Give the record's file and line")
        return self._fate(f"the id {id_}", lambda table: pc.equal(table["id"], str(id_)))

    def text(self, text: str, most: int = _MOST_MATCHES) -> Json:
        """The first `matches` of a text, each with its record, and the `split` and the `row` in which it begins."""
        if not text.strip():
            raise SettingError("the text to look for is empty")
        kind = self._manifest.layout_kind
        search = RecordSearch(text) if kind.is_text else IdSearch(text, self._tokenizer, not kind.takes_queries)
        matches: list[Json] = []
        for shard in self._manifest.shards:
            batches = partial(batches_of, self._output.url, self._manifest, shard)
            for segment in search.in_shard(self._of_shard(shard), batches):
                if len(matches) == most:
                    return {"matches": matches, "has_more": True}
                matches.append(self._place(shard, segment) | {key: segment[key] for key in _RECORD})
        return {"matches": matches, "has_more": False}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(f"{self._output.url}/{self._manifest.prefix}{TOKENIZER}")

    def _fate(self, name: str, is_wanted: Callable[[pa.Table], pa.Array]) -> Json:
        """The fate of the first record that is wanted, with any `others` that are, as ids may repeat."""
        found: dict[tuple[Any, ...], Json] = {}
        for fate, part, table in self._lists():
            for one in table.filter(is_wanted(table)).to_pylist():
                record = {key: one.get(key) for key in _RECORD}
                record["file"] = _without_source(record["file"], record["source"])
                entry = found.setdefault(tuple(record.values()), record | {"fate": fate, "rows": []})
                entry |= {
                    key: one[key] for key in ("reason", "matched_file", "matched_line", "similarity") if key in one
                }
                if one.get("row") is not None:
                    entry["fate"] = "written"
                    entry["rows"].append(self._place(self._shards[part, one["split"]], one))
        if not found:
            is_partial = len(self._origins) < len({_part_of(shard.path) for shard in self._manifest.shards})
            doubt = " The rows that an earlier release wrote have no origins." if is_partial else ""
            if self._manifest.statistics.get(LEFT_OUT + PASSED_OVER):
                doubt += " Those for which input.map gave nothing are not listed."
            raise DataError(
                f"{self._output.url} has no record with {name}. Files are named from the input's folder.{doubt}"
            )
        first, *others = sorted(found.values(), key=lambda one: (one["file"], one["line"], one["source"] or ""))
        return first | {"others": others}

    def _lists(self) -> Iterator[tuple[str, str, pa.Table]]:
        """Every record, in tables. Each comes with the fate of those that have no row, and with its part."""
        for part, file in self._origins.items():
            yield "dropped", part, self._read(file.path, file.prefix)
        paths = {file.path.removeprefix(self._manifest.prefix): file.path for file in self._manifest.files}
        if UNUSED in paths:
            yield "unused", "", self._read(paths[UNUSED])
        if REMOVED in paths:
            with storage.open_file(f"{self._output.url}/{paths[REMOVED]}") as opened:
                listed = pq.ParquetFile(opened)
                yield from (("removed", "", listed.read_row_group(group)) for group in range(listed.num_row_groups))
        if REJECTED in paths:
            with storage.open_file(f"{self._output.url}/{paths[REJECTED]}") as opened:
                schema = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "id": pa.string()})
                while lines := opened.readlines(1 << 24):
                    yield "rejected", "", pa.Table.from_pylist(list(map(json.loads, lines)), schema)

    def _of_shard(self, shard: Shard) -> pa.Table:
        file = self._origins.get(_part_of(shard.path))
        if file is None:
            raise DataError(f"{self._output.url}/{shard.path} has no origins, as an earlier release wrote it.")
        origins = self._read(file.path, file.prefix)
        return origins.filter(pc.equal(origins["split"], shard.split))

    def _read(self, path: str, prefix: str = "") -> pa.Table:
        """Some origins, with their files as the output now names them, and lines that count from the files' starts."""
        table = read_origins(f"{self._output.url}/{path}")
        files = table["file"].combine_chunks().dictionary_encode()
        names = [prefix + name for name in files.dictionary.to_pylist()]
        numbers, offsets = np.asarray(files.indices, np.int64), np.asarray(table["offset"])
        # Each range of a file is looked up once.
        ranges, places = np.unique(offsets * len(names) + numbers, return_inverse=True)
        pairs = zip(*np.divmod(ranges, len(names)), strict=True)
        before = np.array(
            [self._lines_before[names[file], offset] if offset else 0 for offset, file in pairs], np.int64
        )
        lines = np.asarray(table["line"]) + before[places]
        table = table.drop_columns(["file", "offset", "line"])
        return table.append_column("file", pa.array(names, pa.string()).take(files.indices)).append_column(
            "line", [lines]
        )

    @cached_property
    def _lines_before(self) -> dict[tuple[str, int], int]:
        """For each range of a file, the lines that come before it."""
        stored = read_ledger(self._output.root / self._manifest.prefix if self._manifest.prefix else self._output.root)
        if stored is None:
            raise DataError(f"{self._output.url} has lost its {LEDGER}. Run its job again to repair it.")
        lines: dict[str, int] = defaultdict(int)
        before = {}
        for read in sorted(stored[1].reads, key=lambda read: read.start):
            before[read.file, read.start] = lines[read.file]
            lines[read.file] += read.lines
        return before

    @cached_property
    def _shards(self) -> dict[tuple[str, str], Shard]:
        return {(_part_of(shard.path), shard.split): shard for shard in self._manifest.shards}

    @cached_property
    def _first_rows(self) -> dict[str, tuple[int, int]]:
        """Each shard's first row, counted through all splits and through its own."""
        firsts = {}
        before = 0
        in_split: dict[str, int] = defaultdict(int)
        for shard in self._manifest.shards:
            firsts[shard.path] = before, in_split[shard.split]
            before += shard.rows
            in_split[shard.split] += shard.rows
        return firsts

    def _place(self, shard: Shard, segment: Json) -> Json:
        in_all, in_split = (first + segment["row"] for first in self._first_rows[shard.path])
        place = {"split": shard.split, "row": in_all, "row_in_split": in_split}
        return place | {"start": segment["start"], "length": segment["length"]}


def _part_of(path: str) -> str:
    return path.rpartition("/data-")[2].partition(".")[0]


def _without_source(file: str, source: str | None) -> str:
    """A file's name, without what tells it apart where two sources read it."""
    return file.removesuffix(f" ({source})")
