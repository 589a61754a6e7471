"""The files that describe an output's shards, and finishing an output with them."""

import json
import logging
from collections.abc import Sequence

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.report.page import write_report
from tokenmill_beam.report.row_view import view_rows
from tokenmill_beam.sources.tally import Rejection
from tokenmill_beam.steps.totals import Totals
from tokenmill_beam.store.card import write_card
from tokenmill_beam.store.claim import Claim
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import CARD, REJECTED, REMOVED, REPORT, Made
from tokenmill_beam.store.shards import shard_format

_ROWS_IN_REPORT = 3
_NO_REPORT = b"<!doctype html><title>Tokenmill report</title><p>It could not be made. Remove it, and run the job again."
_log = logging.getLogger("tokenmill")


def finish(claim: Claim, totals: Totals, tokenizer: Tokenizer) -> Manifest:
    manifest = totals.ledger.manifest
    files: dict[str, bytes | Made] = {REJECTED: rejected_lines(totals.rejections)} if totals.rejections else {}
    if totals.removed_file:
        files[REMOVED] = totals.removed_file
    files[REPORT] = report(totals.ledger, tokenizer, claim.output.target.url)
    files |= pointers(manifest, tokenizer)
    interim = pointers(manifest.under(claim.output.prefix), tokenizer) if claim.output.is_staged else {}
    return claim.finish(files, totals.ledger, interim)


def pointers(manifest: Manifest, tokenizer: Tokenizer) -> dict[str, bytes]:
    """The files by which `datasets` finds the shards. The card comes last, since it is what lets the folder load."""
    companions = shard_format(manifest.setting("output.format")).companions(manifest.by_split())
    return companions | {CARD: write_card(manifest, tokenizer)}


def report(ledger: Ledger, tokenizer: Tokenizer, folder: str) -> bytes:
    """The shards have taken hours, and no failure here may keep them from being used."""
    try:
        rows = view_rows(folder, ledger.manifest, tokenizer, 0, _ROWS_IN_REPORT)
        return write_report(ledger, tokenizer, rows)
    except Exception as error:
        _log.warning("The report could not be made (%r). The shards are whole. Please report this.", error)
        return _NO_REPORT


def rejected_lines(rejections: Sequence[Rejection]) -> bytes:
    lines = (json.dumps({"file": one.file, "line": one.number, "reason": one.reason}) for one in rejections)
    return "".join(f"{line}\n" for line in lines).encode()
