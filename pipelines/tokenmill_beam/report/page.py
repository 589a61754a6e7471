"""report.html: one page, with no script and nothing to fetch."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from tokenmill.tokenizer import Tokenizer
from tokenmill.wording import counted, size, visible
from tokenmill_beam.encoding.figures import LENGTH_EDGES
from tokenmill_beam.report import blocks
from tokenmill_beam.report.blocks import Panel, Table
from tokenmill_beam.report.row_view import RowView
from tokenmill_beam.report.selection import removals_panel, sources_panel, steps_panels
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import REJECTED

_COMMONEST = 12
_REACH = 40
_MOST_CLASSES = 200
_MOST_CHARS = 600
_MOST_CURVES = 40
_MOST_WINDOWS = 24
_SPARE_BINS = 2
_LOWEST_BAR = 0.01


def write_report(ledger: Ledger, tokenizer: Tokenizer, rows: Sequence[RowView]) -> bytes:
    manifest = ledger.manifest
    counters = ledger.counters
    tiles = {
        "Tokens": _short(manifest.tokens),
        "Rows": _short(manifest.rows),
        "Records read": _short(manifest.documents),
        "Padding": f"{1 - (manifest.fill or 1):.1%}",
        "On disk": size(sum(file.bytes for file in manifest.shard_files)),
    }
    if lost := counters.cut + counters.cut_from_targets:
        tiles["Tokens lost"] = _short(lost)
    if counters.trained:
        tiles["Trained"] = f"{counters.trained / manifest.tokens:.1%}"
    sections = [
        _lengths(counters, manifest.setting("layout.length")),
        _windows(counters),
        _coverage(manifest, tokenizer),
        *_growth(counters),
        _commonest(counters, tokenizer),
        *_what_became(ledger),
        _rows(rows),
        _job(manifest),
    ]
    return blocks.render(_subtitle(manifest), tiles, sections).encode()


def write_report_of_records(ledger: Ledger, first: Mapping[int, Mapping[str, object]]) -> bytes:
    manifest = ledger.manifest
    tiles = {
        "Records written": _short(manifest.rows),
        "Records read": _short(manifest.documents),
        "On disk": size(sum(file.bytes for file in manifest.shard_files)),
    }
    shown = [
        (f"Row {number}, {name}", visible(str(value)[:_MOST_CHARS]))
        for number, record in first.items()
        for name, value in record.items()
    ]
    rows = Panel("The first rows", "The beginning of each field.", Table(shown), is_wide=True)
    return blocks.render("Records, as text.", tiles, [*_what_became(ledger), rows, _job(manifest)]).encode()


def _what_became(ledger: Ledger) -> list[Panel | None]:
    manifest, counters = ledger.manifest, ledger.counters
    return [
        _records(manifest, counters),
        sources_panel(manifest),
        removals_panel(manifest) if manifest.removed else None,
        *steps_panels(manifest),
        _left_out(counters),
        _classes(manifest, counters),
        _splits(manifest),
        _rejected(ledger),
    ]


def _subtitle(manifest: Manifest) -> str:
    rows = manifest.setting("layout.kind").capitalize().removesuffix("s") + " rows"
    if length := manifest.setting("layout.length"):
        rows += f" of {length:,} ids" if manifest.fill else f" of up to {length:,} ids"
    return f"{rows}, from a vocabulary of {manifest.tokenizer.size:,}. Engine: {manifest.tokenizer.engine}."


def _lengths(counters: Counters, length: int | None) -> Panel:
    note = "Tokens in a document, on a doubling scale."
    shown = list(counters.lengths)
    first_over = len(LENGTH_EDGES)
    if length:
        share = counters.too_long / counters.lengths.total()
        note += f" {counters.too_long:,} ({share:.1%}) are longer than {length:,}."
        first_over = int(np.searchsorted(LENGTH_EDGES, length, side="right"))
        shown.append(first_over)
    bins = range(max(0, min(shown) - _SPARE_BINS), max(shown) + _SPARE_BINS + 1)

    def place(index: int) -> float:
        """Where a bin begins."""
        return (index - bins[0]) / len(bins)

    top = max(counters.lengths.values())
    bars = []
    for index in bins:
        tip = f"up to {LENGTH_EDGES[index]:,} tokens: {counted(counters.lengths[index], 'document')}"
        bars.append(blocks.Bar(_height(counters.lengths[index], top), tip, is_over=index >= first_over))
    powers = [index for index in bins[:-_SPARE_BINS] if int(LENGTH_EDGES[index]).bit_count() == 1]
    labelled = powers[:: 1 + len(powers) // 8]
    ticks = {place(index + 1): _power_of_two(int(LENGTH_EDGES[index])) for index in labelled}
    limit = blocks.Limit(place(first_over), f"length {length:,}") if length else None
    return Panel("Document lengths", note, blocks.Histogram(bars, _short(top), ticks, limit))


def _windows(counters: Counters) -> Panel | None:
    if not counters.windows:
        return None
    pairs = Counter[int]()
    for windows, count in counters.windows.items():
        pairs[min(windows, _MOST_WINDOWS)] += count
    numbers = range(1, max(*pairs, 6) + 1)
    labels = {number: str(number) for number in numbers} | {_MOST_WINDOWS: f"{_MOST_WINDOWS}+"}
    top = max(pairs.values())
    bars = [blocks.Bar(_height(pairs[n], top), f"{labels[n]}: {counted(pairs[n], 'pair')}") for n in numbers]
    labelled = numbers if len(numbers) < 12 else [1, *numbers[3::4]]
    ticks = {(number - 0.5) / len(numbers): labels[number] for number in labelled}
    note = f"Of {counted(counters.pairs, 'pair')}, {counters.capped_queries:,} had their query capped."
    return Panel("Windows per pair", note, blocks.Histogram(bars, _short(top), ticks))


def _coverage(manifest: Manifest, tokenizer: Tokenizer) -> Panel | None:
    learned = manifest.tokenizer.learned
    if not learned.get("covered_tokens"):
        return None
    from tokenmill.learning.vocabulary import RESERVED, TABLE, Vocabulary

    counts = Vocabulary.from_parquet(tokenizer.spec.files[TABLE]).counts[len(RESERVED) :]
    covered = np.cumsum(counts) / learned["counted_tokens"]
    decades = math.log10(max(len(covered), 2))
    ranks = np.array(sorted({round(rank) for rank in np.geomspace(1, len(covered), 120)}))
    points = [(math.log10(rank) / decades, covered[rank - 1]) for rank in ranks]
    ticks = {power / decades: _short(10**power) for power in range(int(decades) + 1)}
    note = (
        f"The share of the counted text that the commonest tokens make up. The {len(covered):,} that were kept, "
        f"of {learned['distinct_tokens']:,} distinct ones, cover {covered[-1]:.2%}."
    )
    return Panel("Vocabulary coverage", note, blocks.Curve(points, ticks))


def _growth(counters: Counters) -> Iterator[Panel]:
    by_source: dict[str, dict[int, int]] = defaultdict(dict)
    for key, count in sorted(counters.growth.items()):
        size, _, source = key.partition(" ")
        by_source[source][int(size)] = count
    for source, counts in islice(sorted(by_source.items()), _MOST_CURVES):
        ratios = {size: counts[0] / count for size, count in sorted(counts.items()) if size and count}
        if not ratios:
            continue
        first, *_, last = ratios
        top = math.ceil(ratios[last])
        places = {size: (size - first) / (last - first) for size in ratios}
        ticks = {places[size]: _short(size) for size in list(ratios)[:: max(1, len(ratios) // 4)]}
        curve = blocks.Curve([(places[size], ratio / top) for size, ratio in ratios.items()], ticks, str(top))
        note = (
            f"By the number of ids, in a sample: {ratios[first]:.2f} at {first:,}, and {ratios[last]:.2f} at {last:,}."
        )
        yield Panel("Bytes for each token" + (f", {source}" if source else ""), note, curve)


def _commonest(counters: Counters, tokenizer: Tokenizer) -> Panel:
    best = sorted(counters.commonest, key=lambda id_: (-counters.commonest[id_], id_))[:_COMMONEST]
    shares = []
    for id_ in best:
        token = visible(tokenizer.show(id_)).replace(" ", "␣")
        shares.append((token[:24], counters.commonest[id_] / counters.encoded))
    note = "Their share of the documents' ids, estimated from an even sample."
    return Panel("Commonest tokens", note, blocks.Ranking(shares))


def _records(manifest: Manifest, counters: Counters) -> Panel:
    fates = {
        "Written in full": counters.written - counters.truncated,
        "Truncated": counters.truncated,
        "Dropped": counters.dropped,
        "Rejected as bad": counters.rejected,
    }
    fates |= {fate: count for fate, count in (("Removed", manifest.removed), ("Unused", manifest.unused)) if count}
    repeats = f", and of {counted(manifest.repeats, 'repeat')}," if manifest.repeats else ""
    note = f"Each of the {counters.documents:,} read{repeats} is accounted for."
    if counters.untrained:
        note += f" Of the dropped ones, {counters.untrained:,} had nothing to train on."
    if counters.special_text:
        note += f" The text of a special token is in {counted(counters.special_text, 'document')}."
    if counters.unknown:
        note += f" {counters.unknown / counters.encoded:.2%} of tokens are unknown."
    return Panel("What became of the records", note, blocks.share_table(fates, sum(fates.values())))


def _classes(manifest: Manifest, counters: Counters) -> Panel | None:
    if not manifest.classes:
        return None
    splits = list(manifest.by_split())
    rows = [
        (f"{number} {visible(name)[:60]}", *(f"{counters.classes[f'{split} {number}']:,}" for split in splits))
        for number, name in enumerate(manifest.classes[:_MOST_CLASSES])
    ]
    note = "How often each is in the rows."
    if len(rows) < len(manifest.classes):
        note += f" These are the first of {len(manifest.classes):,}."
    return Panel("Classes", note, Table(rows, ("", *splits)))


def _left_out(counters: Counters) -> Panel | None:
    if not counters.left_out:
        return None
    counts = {kind.capitalize(): count for kind, count in sorted(counters.left_out.items())}
    note = "The chat template does not print these, so the model will not see them. Another template may."
    return Panel("Left out by the template", note, blocks.share_table(counts, counters.documents))


def _splits(manifest: Manifest) -> Panel:
    rows = []
    for split, shards in manifest.by_split().items():
        count = sum(shard.rows for shard in shards)
        tokens = sum(shard.tokens for shard in shards)
        padding = 1 - tokens / (count * manifest.setting("layout.length")) if manifest.fill else 0
        rows.append((split, f"{len(shards):,}", f"{count:,}", f"{tokens:,}", f"{padding:.1%}"))
    head = ("", "Shards", "Rows", "Tokens", "Padding")
    if manifest.layout_kind.is_text:
        return Panel("Splits", "Each row is a record.", Table([row[:3] for row in rows], head[:3]))
    return Panel("Splits", "Tokens are counted without padding.", Table(rows, head))


def _rejected(ledger: Ledger) -> Panel | None:
    if not ledger.first_rejections:
        return None
    rows = [(f"{one.file}, {one.unit} {one.number}", one.reason) for one in ledger.first_rejections]
    note = f"All {ledger.counters.rejected:,} are listed in {REJECTED}."
    return Panel("Rejected records", note, Table(rows), is_wide=True)


def _rows(rows: Sequence[RowView]) -> Panel | None:
    if not rows:
        return None
    shown = []
    for row in rows:
        cells = [cell._replace(text=visible(cell.text)[:80]) for cell in row.cells(_REACH)]
        others = "".join(f" · {name} {str(value)[:60]}" for name, value in row.others.items())
        shown.append(blocks.ShownRow(f"Row {row.number:,}", others, cells))
    return Panel("The first rows", "As a trainer will get them.", blocks.ShownRows(shown), is_wide=True)


def _job(manifest: Manifest) -> Panel:
    rows = []
    for section, settings in manifest.job.items():
        for key, value in settings.items():
            if value not in (None, [], {}):
                text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
                rows.append((f"{section}.{key}", text[:400]))
    table = Table([*rows, *manifest.versions.items()], folded_as="All settings and versions")
    return Panel("The job", "manifest.json holds the same, and every shard's checksum.", table, is_wide=True)


def _height(count: int, top: int) -> float:
    """A bar's height, from 0 to 1. One that is not empty stays visible."""
    return max(count / top, _LOWEST_BAR) if count else 0


def _short(number: float) -> str:
    # Each threshold is the least number that rounds to the unit. Thousands are spelled out up to 9,999.
    for suffix, unit, least in (("T", 1e12, 0.9995), ("B", 1e9, 0.9995), ("M", 1e6, 0.9995), ("k", 1e3, 10)):
        if number >= unit * least:
            return f"{number / unit:.3g}{suffix}"
    return f"{number:,.0f}"


def _power_of_two(number: int) -> str:
    if number >= 1 << 20:
        return f"{number >> 20}M"
    if number >= 1 << 10:
        return f"{number >> 10}k"
    return str(number)
