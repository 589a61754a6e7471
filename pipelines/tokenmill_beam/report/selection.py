"""The report's sections on what was removed, and on what each source gave."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from tokenmill.wording import counted, size, visible
from tokenmill_beam.report.blocks import Bar, Histogram, Limit, Panel, ShownPair, SideBySide, Table, render, share_table
from tokenmill_beam.report.differences import differences
from tokenmill_beam.store.manifest import Manifest, StepFigures
from tokenmill_beam.store.output import REMOVED
from tokenmill_beam.store.removals import DUPLICATE, HELD_OUT, DuplicatePair, Examples, ShownRecord

_CONTEXT = 10
_MOST_PIECES = 90
_MOST_CHARS = 600
_BARS = 32
_FAR_APART = 30


def write_private_report(manifest: Manifest, examples: Examples) -> bytes:
    """The page with the examples of what was removed."""
    subtitle = "Private: this page quotes removed records and evaluation texts, which the output does not hold."
    sections = (*steps_panels(manifest), *_of_steps(examples), _pairs(examples), _evaluation(examples))
    return render(subtitle, {}, sections).encode()


def similarity_phrase(pair: DuplicatePair) -> str:
    phrases = {HELD_OUT: "the split key of a held-out record", DUPLICATE: "the same text"}
    return phrases.get(pair.reason) or (f"similarity {pair.similarity:.2f}" if pair.similarity else pair.reason)


def sources_panel(manifest: Manifest) -> Panel | None:
    if not manifest.sources:
        return None
    rows = []
    for name, one in manifest.sources.items():
        counts = (one.documents, one.removed, one.unused, one.available_tokens, one.tokens)
        rows.append((name, *(f"{count:,}" for count in counts), f"{one.share:.1%}", f"{one.epochs:.2f}"))
    head = ("", "Records", "Removed", "Unused", "Tokens available", "Tokens written", "Share", "Epochs")
    if not manifest.has_tokens_by_source:
        return Panel("Sources", "No tokens were counted.", Table([row[:3] for row in rows], head[:3]))
    return Panel("Sources", "Tokens are those of train, after cleaning.", Table(rows, head), is_wide=True)


def removals_panel(manifest: Manifest) -> Panel:
    counts = {visible(reason): count for reason, count in manifest.removed_by.items()}
    note = f"{counted(manifest.removed, 'record')}, each by the first step that caught it."
    note += f" {REMOVED} lists them." if manifest.inputs else ""
    return Panel("Removed", note, share_table(counts, manifest.documents))


def steps_panels(manifest: Manifest) -> list[Panel]:
    """What each step did, and a histogram for each that gives scores."""
    rows = [
        (visible(label), f"{one.removed:,}", size(one.removed_bytes), f"{one.rewritten:,}", f"{one.bytes_cut:,}")
        for label, one in manifest.steps.items()
    ]
    table = Table(rows, ("", "Removed", "Their text", "Rewritten", "Bytes cut"))
    scored = [_scores(label, one) for label, one in manifest.steps.items() if one.scores]
    return [Panel("Steps", "In the order in which they apply.", table, is_wide=True), *scored] if rows else []


def _scores(label: str, figures: StepFigures) -> Panel:
    """A histogram, whose scale doubles where the scores are positive and far apart, as lengths are."""
    scores, counts = np.array(figures.scores).T
    shown = np.concatenate((scores, figures.limits))
    doubles = shown.min() >= 0 and shown.max() > _FAR_APART * max(1, shown.min())
    scale, unscale = (np.log1p, np.expm1) if doubles else (np.asarray, np.asarray)
    low, high = scale(shown.min()), scale(shown.max())
    room = 0 if high - low > 1e-9 * abs(high) else max(0.5, abs(high) / 100)  # For scores that are all but equal.
    heights, edges = np.histogram(scale(scores), np.linspace(low - room, high + room, _BARS + 1), weights=counts)
    tips = [
        f"{low:.3g} to {high:.3g}: {counted(int(count), 'record')}"
        for low, high, count in zip(unscale(edges), unscale(edges[1:]), heights, strict=False)
    ]
    bars = [
        Bar(max(height / heights.max(), 0.01 if height else 0), tip) for height, tip in zip(heights, tips, strict=True)
    ]
    ticks = {index / _BARS: f"{unscale(edges[index]):.3g}" for index in range(0, _BARS + 1, _BARS // 4)}
    note = "The records that reached it, by their value."
    limit = None
    if figures.limits:
        limit = Limit(float((scale(figures.limits[0]) - edges[0]) / (edges[-1] - edges[0])), f"{figures.limits[0]:g}")
        note += f" It cuts at {' and '.join(f'{one:g}' for one in figures.limits)}."
    return Panel(visible(label), note, Histogram(bars, f"{int(heights.max()):,}", ticks, limit))


def _of_steps(examples: Examples) -> Iterator[Panel]:
    for (label, is_rewrite), own in groupby(
        sorted(
            examples.of_steps, key=lambda one: ([other.step for other in examples.of_steps].index(one.step), one.kind)
        ),
        lambda one: (one.step, one.rewritten is not None),
    ):
        if is_rewrite:
            pairs = [
                ShownPair(
                    _place(one),
                    list(
                        zip(
                            ("Before", "After"),
                            differences(one.text, one.rewritten or "", _CONTEXT, _MOST_PIECES),
                            strict=True,
                        )
                    ),
                )
                for one in own
            ]
            yield Panel(f"Rewritten by {label}", "The first that it changed.", SideBySide(pairs), is_wide=True)
        else:
            rows = [
                (
                    f"{one.kind.capitalize()}{'' if one.score is None else f', at {one.score:g}'}: {_place(one)}",
                    one.text[:_MOST_CHARS],
                )
                for one in own
            ]
            yield Panel(
                f"Judged by {label}",
                "The first that it removed, and any beside a threshold.",
                Table(rows),
                is_wide=True,
            )


def _pairs(examples: Examples) -> Panel | None:
    if not examples.pairs:
        return None
    shown = []
    for pair in examples.pairs:
        places = (f"Kept: {_place(pair.kept)}", f"Removed: {_place(pair.removed)}")
        texts = differences(pair.kept.text, pair.removed.text, _CONTEXT, _MOST_PIECES)
        shown.append(ShownPair(similarity_phrase(pair).capitalize(), list(zip(places, texts, strict=True))))
    note = "The least alike come first. If they should both have stayed, raise clean.similarity."
    return Panel("Duplicates", note, SideBySide(shown), is_wide=True)


def _evaluation(examples: Examples) -> Panel | None:
    if not examples.evaluation_hits:
        return None
    rows = [(f"{counted(hit.removed, 'record')}: {_place(hit)}", hit.text) for hit in examples.evaluation_hits]
    note = "Those that removed the most records. One that removes many may be a stock phrase, and no leak."
    return Panel("Evaluation texts", note, Table(rows), is_wide=True)


def _place(record: ShownRecord) -> str:
    return f"{record.file}, line {record.line:,}"
