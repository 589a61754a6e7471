"""The files that describe an output's shards, and finishing an output with them."""

import logging

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.encoding.figures import LENGTH_EDGES
from tokenmill_beam.lifecycle.claim import Claim
from tokenmill_beam.report.card import write_card
from tokenmill_beam.report.page import write_report, write_report_of_records
from tokenmill_beam.report.row_view import view_records, view_rows
from tokenmill_beam.report.selection import write_private_report
from tokenmill_beam.report.totals import Totals
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import CARD, REPORT, Output, WorkFile
from tokenmill_beam.store.removals import Examples
from tokenmill_beam.store.shards import ShardOptions

_ROWS_IN_REPORT = 3
_LONGEST_ROW_READ = 1 << 23
"""The most ids in a row that is shown. It can only be read whole, which takes several times its size."""
_NO_REPORT = b"<!doctype html><title>Tokenmill report</title><p>It could not be made. Remove it, and run the job again."
_log = logging.getLogger("tokenmill")


def finish(claim: Claim, totals: Totals, tokenizer: Tokenizer | None) -> Manifest:
    manifest = totals.ledger.manifest
    files: dict[str, bytes | WorkFile] = {**totals.lists}
    output = claim.output
    # A staged output has only the shards that this run wrote.
    shards = [shard.under(output.prefix) if shard.path in totals.written else shard for shard in manifest.shards]
    readable = totals.ledger.model_copy(update={"manifest": manifest.model_copy(update={"shards": shards})})
    files[REPORT] = report(readable, tokenizer, output.url)
    files |= pointers(manifest, tokenizer)
    _keep_examples(totals.examples, output, manifest)
    interim = pointers(manifest.under(output.prefix), tokenizer) if output.is_staged else {}
    return claim.finish(files, totals.ledger, interim)


def _keep_examples(examples: Examples, output: Output, manifest: Manifest) -> None:
    try:
        if examples != Examples():
            examples.save(output, manifest, write_private_report(manifest, examples))
    except OSError as error:
        _log.warning("The private report could not be written (%s). The output is whole.", error)


def pointers(manifest: Manifest, tokenizer: Tokenizer | None) -> dict[str, bytes]:
    """The files by which `datasets` finds the shards. The card comes last, since it is what lets the folder load."""
    companions = ShardOptions.in_output(manifest).format.companions(manifest)
    return companions | {CARD: write_card(manifest, tokenizer)}


def report(ledger: Ledger, tokenizer: Tokenizer | None, folder: str) -> bytes:
    """The report's page, or a notice if that fails. The shards have taken hours, and must stay usable all the same."""
    try:
        if tokenizer is None or ledger.manifest.layout_kind.is_text:
            return write_report_of_records(ledger, view_records(folder, ledger.manifest, 0, _ROWS_IN_REPORT))
        longest = LENGTH_EDGES[max(ledger.counters.lengths)]
        is_readable = longest < _LONGEST_ROW_READ or ledger.manifest.setting("layout.length")
        rows = view_rows(folder, ledger.manifest, tokenizer, 0, _ROWS_IN_REPORT if is_readable else 0)
        return write_report(ledger, tokenizer, rows)
    except Exception as error:
        _log.warning("The report could not be made (%r). The shards are whole. Please report this.", error)
        return _NO_REPORT
