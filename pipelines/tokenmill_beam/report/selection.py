"""The report's sections on what was removed, and on what each source gave."""

from tokenmill.wording import counted, visible
from tokenmill_beam.report.blocks import Panel, ShownPair, SideBySide, Table, render, share_table
from tokenmill_beam.report.differences import differences
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import REMOVED
from tokenmill_beam.store.removals import DUPLICATE, HELD_OUT, DuplicatePair, Examples, ShownRecord

_CONTEXT = 10
_MOST_PIECES = 90


def write_private_report(manifest: Manifest, examples: Examples) -> bytes:
    """The page with the examples of what was removed."""
    subtitle = "Private: this page quotes removed records and evaluation texts, which the output does not hold."
    sections = (removals_panel(manifest), _pairs(examples), _evaluation(examples))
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
    return Panel("Sources", "Tokens are those of train, after cleaning.", Table(rows, head), is_wide=True)


def removals_panel(manifest: Manifest) -> Panel:
    counts = {visible(reason): count for reason, count in manifest.removed_by.items()}
    note = f"{counted(manifest.removed, 'record')}, each by the first step that caught it."
    note += f" {REMOVED} lists them." if manifest.inputs else ""
    return Panel("Removed", note, share_table(counts, manifest.documents))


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
