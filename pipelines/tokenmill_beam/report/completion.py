"""From the receipts of all parts to a finished output."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from tokenmill.errors import DataError
from tokenmill.loading.files import DEFINITION, learned_figures
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.schema import TRAIN
from tokenmill_beam.report.page import write_report
from tokenmill_beam.report.row_view import view_rows
from tokenmill_beam.sources.batch import Tally
from tokenmill_beam.sources.places import rejections
from tokenmill_beam.steps.arranger import Arrangement
from tokenmill_beam.store.card import write_card
from tokenmill_beam.store.claim import Claim
from tokenmill_beam.store.identity import DECIDING
from tokenmill_beam.store.manifest import Inputs, Manifest, TokenizerFacts
from tokenmill_beam.store.output import CARD, REJECTED, REPORT
from tokenmill_beam.store.receipts import Receipt
from tokenmill_beam.store.shards import shard_format

_TOTALS = ("documents", "rejected", "dropped", "truncated")
_ROWS_IN_REPORT = 3


def finish(
    claim: Claim,
    receipts: Sequence[Receipt],
    job: dict[str, dict[str, Any]],
    inputs: Inputs | None,
    tokenizer: Tokenizer,
    arrangement: Arrangement,
) -> Manifest:
    """Check that nothing was lost, and write the card and the manifest. The receipts are in the order of the rows."""
    tally = Tally()
    for receipt in receipts:
        tally.add(receipt.tally)
    counts, rejected, splits = (
        tally.counts,
        rejections([receipt.tally for receipt in receipts]),
        [TRAIN, *job["output"]["splits"]],
    )
    shards = sorted((shard for receipt in receipts for shard in receipt.shards), key=lambda s: splits.index(s.split))
    if counts["documents"] != counts["written"] + counts["rejected"] + counts["dropped"]:
        raise DataError(
            f"records went missing: {counts['documents']:,} were read, but {counts['written']:,} written, "
            f"{counts['rejected']:,} rejected and {counts['dropped']:,} dropped. "
            "A step of your own should leave records out with Batch.filter."
        )
    if not shards:
        first = "\nThe first rejected: {}, {} {}: {}".format(*rejected[0]) if rejected else ""
        fates = f"{counts['rejected']:,} were rejected and {counts['dropped']:,} dropped"
        raise DataError(f"there are no rows: of {counts['documents']:,} records, {fates}.{first}")
    for split in set(splits) - {shard.split for shard in shards}:
        raise DataError(
            f"the split {split!r} came out empty, as none of {counts['documents']:,} records gave it a row. "
            "Change the shares in output.splits, and run with --overwrite."
        )
    manifest = Manifest(
        job=job,
        inputs=inputs,
        tokenizer=TokenizerFacts(
            sha256=tokenizer.spec.sha256,
            engine=tokenizer.engine.name,
            size=tokenizer.size,
            pad_id=arrangement.pad_id,
            eos_id=arrangement.eos_id,
            learned=learned_figures(tokenizer.spec.files),
        ),
        columns=arrangement.columns,
        versions={name: version(name) for name in (*DECIDING, "apache-beam", "numba")},
        **{name: counts[name] for name in _TOTALS},
        rows=sum(shard.rows for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        statistics={name: counts[name] for name in sorted(+counts) if _is_statistic(name)},
        files=[],
        shards=shards,
    )
    files = shard_format(job["output"]["format"]).companions(manifest.by_split())
    if rejected:
        lines = ({"file": one.file, "line": one.number, "reason": one.reason} for one in rejected)
        files[REJECTED] = "".join(json.dumps(line) + "\n" for line in lines).encode()
    rows = view_rows(claim.output.url, manifest, tokenizer, 0, _ROWS_IN_REPORT)
    files[REPORT] = write_report(manifest, counts, rejected, tokenizer, rows)
    # The card comes last, since it is what lets the folder load.
    return claim.finish(files | {CARD: write_card(manifest, DEFINITION in tokenizer.spec.files)}, manifest)


def _is_statistic(name: str) -> bool:
    return "/" not in name and name not in (*_TOTALS, "bytes", "written", "tokens")
