"""What the report says."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import Template

import numpy as np

from tokenmill.tokenizer import Tokenizer
from tokenmill.wording import counted, size, visible
from tokenmill_beam.report.markup import columns, curve, ranking, section, short, table, text
from tokenmill_beam.report.row_view import Cell, RowView
from tokenmill_beam.sources.places import Rejection
from tokenmill_beam.steps.figures import LENGTH_EDGES, histogram
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import REJECTED

_COMMONEST, _MOST_REJECTED, _REACH, _MOST_WINDOWS = 12, 8, 40, 24
_BOUNDARY = '<b class="boundary"></b>'
_LEGEND = (
    '<p class="row legend"><span class="token">token</span> <span class="special">special</span> '
    '<span class="token ignored">not in the loss</span> <span class="padding">padding</span> '
    f"{_BOUNDARY}new segment</p>"
)


def write_report(
    manifest: Manifest,
    counts: Counter[str],
    rejections: Sequence[Rejection],
    tokenizer: Tokenizer,
    rows: Sequence[RowView],
) -> bytes:
    length = manifest.setting("layout.length")
    parts = [
        _lengths(counts, manifest),
        _windows(counts),
        _coverage(manifest, tokenizer),
        _commonest(counts, tokenizer),
        _records(manifest, counts),
        _splits(manifest),
        _rejected(manifest, rejections),
        _rows(rows),
        _job(manifest),
    ]
    tiles = {
        "Tokens": short(manifest.tokens),
        "Rows": short(manifest.rows),
        "Records read": short(manifest.documents),
        "Padding": f"{1 - (manifest.fill or 1):.1%}",
        "On disk": size(sum(file.bytes for file in manifest.shard_files)),
    }
    rows_are = f"{manifest.setting('layout.kind').capitalize().removesuffix('s')} rows" + (
        f" of {'up to ' * (not manifest.fill)}{length:,} ids" if length else ""
    )
    page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
        subtitle=text(
            f"{rows_are}, from a vocabulary of {manifest.tokenizer.size:,}. Engine: {manifest.tokenizer.engine}."
        ),
        tiles="".join(f"<div><strong>{value}</strong><span>{label}</span></div>" for label, value in tiles.items()),
        sections="\n".join(filter(None, parts)),
    )
    return page.encode()


def _lengths(counts: Counter[str], manifest: Manifest) -> str:
    found, length = histogram(counts, "length"), manifest.setting("layout.length")
    limit = int(np.searchsorted(LENGTH_EDGES, length, side="right")) if length else None
    first, last = min(*found, limit or 999), max(*found, limit or 0)
    bins = range(max(0, first - 2), last + 3)
    tips = [f"up to {LENGTH_EDGES[index]:,} tokens: {counted(found.get(index, 0), 'document')}" for index in bins]
    powers = [index for index in bins[:-2] if int(LENGTH_EDGES[index]).bit_count() == 1]
    ticks = {index + 1.0 - bins[0]: _power(int(LENGTH_EDGES[index])) for index in powers[:: 1 + len(powers) // 8]}
    note = "Tokens in a document, on a doubling scale."
    if length:
        note += f" {counts['too_long']:,} ({counts['too_long'] / sum(found.values()):.1%}) are longer than {length:,}."
    marker = None if limit is None else (limit - bins[0], f"length {length:,}")
    return section("Document lengths", note, columns([found.get(index, 0) for index in bins], tips, ticks, marker))


def _power(number: int) -> str:
    return f"{number >> 20}M" if number >> 20 else f"{number >> 10}k" if number >> 10 else str(number)


def _windows(counts: Counter[str]) -> str:
    found: Counter[int] = Counter()
    for windows, pairs in histogram(counts, "windows").items():
        found[min(windows, _MOST_WINDOWS)] += pairs
    if not found:
        return ""
    labels = {n: f"{n}{'+' * (n == _MOST_WINDOWS)}" for n in range(1, max(*found, 6) + 1)}
    tips = [f"{label}: {counted(found[n], 'pair')}" for n, label in labels.items()]
    ticks = {n - 0.5: label for n, label in labels.items() if len(labels) < 12 or n == 1 or n % 4 == 0}
    note = f"Of {counted(counts['pairs'], 'pair')}, {counts['capped_queries']:,} had their query capped."
    return section("Windows per pair", note, columns([found[n] for n in labels], tips, ticks))


def _coverage(manifest: Manifest, tokenizer: Tokenizer) -> str:
    learned = manifest.tokenizer.learned
    if not learned.get("covered_tokens"):
        return ""
    from tokenmill.learning.vocabulary import RESERVED, TABLE, Vocabulary

    covered = (
        np.cumsum(Vocabulary.from_parquet(tokenizer.spec.files[TABLE]).counts[len(RESERVED) :])
        / learned["counted_tokens"]
    )
    span = math.log10(max(len(covered), 2))
    points = [
        (math.log10(rank) / span, covered[rank - 1])
        for rank in np.unique(np.geomspace(1, len(covered), 120).round().astype(int))
    ]
    note = (
        f"The share of the counted text that the commonest tokens make up. The {len(covered):,} that were kept, "
        f"of {learned['distinct_tokens']:,} distinct ones, cover {covered[-1]:.2%}."
    )
    return section(
        "Vocabulary coverage", note, curve(points, {power / span: short(10**power) for power in range(int(span) + 1)})
    )


def _commonest(counts: Counter[str], tokenizer: Tokenizer) -> str:
    best = Counter(histogram(counts, "token")).most_common(_COMMONEST)
    items = [(visible(tokenizer.show(id_)).replace(" ", "␣")[:24], count / counts["encoded"]) for id_, count in best]
    return section(
        "Commonest tokens", "Their share of the documents' ids, estimated from an even sample.", ranking(items)
    )


def _records(manifest: Manifest, counts: Counter[str]) -> str:
    fates = {
        "Written in full": counts["written"] - manifest.truncated,
        "Truncated": manifest.truncated,
        "Dropped": manifest.dropped,
        "Rejected as bad": manifest.rejected,
    }
    rows = [(name, count, f"{count / manifest.documents:.2%}") for name, count in fates.items()]
    note = f"Each of the {manifest.documents:,} read is accounted for."
    if counts["special_text"]:
        note += f" The text of a special token is in {counted(counts['special_text'], 'document')}."
    if counts["unknown"]:
        note += f" {counts['unknown'] / counts['encoded']:.2%} of tokens are unknown."
    return section("What became of the records", note, table(("", "Records", "Share"), rows))


def _splits(manifest: Manifest) -> str:
    rows = []
    for split, shards in manifest.by_split().items():
        count, tokens = sum(shard.rows for shard in shards), sum(shard.tokens for shard in shards)
        padding = 1 - tokens / (count * manifest.setting("layout.length")) if manifest.fill else 0
        rows.append((split, len(shards), count, tokens, f"{padding:.1%}"))
    return section(
        "Splits", "Tokens are counted without padding.", table(("", "Shards", "Rows", "Tokens", "Padding"), rows)
    )


def _rejected(manifest: Manifest, rejections: Sequence[Rejection]) -> str:
    if not rejections:
        return ""
    rows = [
        (f"{one.file.rpartition('/')[2]}, {one.unit} {one.number}", one.reason) for one in rejections[:_MOST_REJECTED]
    ]
    return section(
        "Rejected records", f"All {manifest.rejected:,} are listed in {REJECTED}.", table((), rows, "words"), wide=True
    )


def _rows(rows: Sequence[RowView]) -> str:
    shown = []
    for row in rows:
        cells = "".join(map(_cell, row.cells(_REACH)))
        others = "".join(f" · {name} {str(value)[:60]}" for name, value in row.others.items())
        shown.append(f'<h3>Row {row.number:,}<span class="note">{text(others)}</span></h3><p class="row">{cells}</p>')
    return section("The first rows", "As a trainer will get them.", _LEGEND + "".join(shown), wide=True)


def _cell(cell: Cell) -> str:
    label = text(visible(cell.text)[:80])
    return _BOUNDARY * cell.opens_segment + f'<span class="{cell.kind}{" ignored" * cell.is_ignored}">{label}</span>'


def _job(manifest: Manifest) -> str:
    settings = [
        (f"{name}.{key}", value)
        for name, values in manifest.job.items()
        for key, value in values.items()
        if value not in (None, [], {})
    ]
    rows = [
        (key, ", ".join(map(str, value))[:400] if isinstance(value, list) else str(value)) for key, value in settings
    ]
    listed = table((), [*rows, *manifest.versions.items()], "words")
    body = f"<details><summary>All settings and versions</summary>{listed}</details>"
    return section("The job", "manifest.json holds the same, and every shard's checksum.", body, wide=True)
