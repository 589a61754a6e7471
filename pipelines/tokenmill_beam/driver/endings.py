"""The two ways in which a job's stages end: in a new output, or in the repair of one."""

import logging
from collections.abc import Collection, Sequence

from tokenmill.errors import SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.driver.job_run import JobRun, Scope
from tokenmill_beam.driver.stages import Products, run_stages
from tokenmill_beam.report.completion import finish, pointers, rejected_lines, report
from tokenmill_beam.sources.batch import PartId
from tokenmill_beam.sources.tally import Rejection
from tokenmill_beam.steps.arranger import arrange
from tokenmill_beam.steps.totals import Totals, add_up
from tokenmill_beam.store.claim import tokenizer_paths
from tokenmill_beam.store.decision import Difference, refusal_to_lose
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import LEDGER, REJECTED, REPORT, SHARD_NAME
from tokenmill_beam.store.situation import Found

_log = logging.getLogger("tokenmill")


def make(run: JobRun) -> Manifest:
    totals, products = _make_all(run)
    return finish(run.claim, totals, products.tokenizer)


def repair(run: JobRun, found: Found, overwrite: bool) -> Manifest:
    """Make the damaged files again. If they don't come out as they were, the whole output is replaced."""
    manifest = found.manifest
    assert manifest is not None and found.situation.finished is not None
    damaged = {fault.path for fault in found.situation.finished.damage}
    needs_all_figures = found.ledger is None and not damaged.isdisjoint((LEDGER, REPORT))
    if not needs_all_figures:
        products = run_stages(run, Scope(_parts_of(damaged), rejections=REJECTED in damaged))
        run.claim.check_input(run.plan.corpus.files)
        run.claim.check_shards(products.shards)
        if _came_out_the_same(products, manifest, damaged):
            return _mend(run, manifest, found.ledger, damaged, products.tokenizer, products.rejections)
        _log.info("It came out otherwise with these library versions, so the whole output is made again.")

    totals, products = _make_all(run)
    remade = totals.ledger.manifest
    has_other_input = not found.is_input_checked and remade.inputs != manifest.inputs
    if has_other_input and not overwrite:
        refusal = refusal_to_lose("the output of", Difference(inputs=["their content"]))
        raise SettingError(f"{run.claim.output.url} {refusal.reason}")
    if has_other_input or _hashes(remade) != _hashes(manifest):
        return finish(run.claim, totals, products.tokenizer)
    remade = remade.with_files(file for file in manifest.files if file.path != LEDGER)
    ledger = totals.ledger.model_copy(update={"manifest": remade})
    return _mend(run, remade, ledger, damaged, products.tokenizer, totals.rejections)


def _make_all(run: JobRun) -> tuple[Totals, Products]:
    job = run.plan.job
    products = run_stages(run)
    run.claim.check_input(run.plan.corpus.files)
    run.claim.check_shards(products.shards)
    arrangement = arrange(job.layout, products.tokenizer, job.output.format)
    receipts = sorted([*products.survey, *products.shards], key=lambda receipt: receipt.part)
    return add_up(receipts, run.plan.description, run.plan.corpus, products.tokenizer, arrangement), products


def _parts_of(paths: Collection[str]) -> frozenset[PartId]:
    names = filter(None, map(SHARD_NAME.fullmatch, paths))
    return frozenset(PartId(int(name["task"]), int(name["part"])) for name in names)


def _came_out_the_same(products: Products, manifest: Manifest, damaged: Collection[str]) -> bool:
    remade = {file.path: file.sha256 for receipt in products.shards for file in receipt.files}
    wanted = {file.path: file.sha256 for file in manifest.shard_files if file.path in damaged}
    return wanted.items() <= remade.items() and products.tokenizer.spec.sha256 == manifest.tokenizer.sha256


def _hashes(manifest: Manifest) -> list[str]:
    return [manifest.tokenizer.sha256, *(f"{file.sha256} {file.path}" for file in manifest.shard_files)]


def _mend(
    run: JobRun,
    manifest: Manifest,
    ledger: Ledger | None,
    damaged: Collection[str],
    tokenizer: Tokenizer,
    rejections: Sequence[Rejection],
) -> Manifest:
    run.claim.restore_shards([file.path for file in manifest.shard_files if file.path in damaged])
    files = tokenizer_paths(tokenizer.spec.files) | pointers(manifest, tokenizer)
    files[REJECTED] = rejected_lines(rejections)
    if ledger and REPORT in damaged:
        files[REPORT] = report(ledger, tokenizer, run.claim.output.url)
    return run.claim.restore({name: files[name] for name in files if name in damaged}, manifest, ledger)
