"""The ways in which a job's stages end: in a new output, in a longer one, or in the repair of one."""

from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import version

from tokenmill.errors import DataError, SettingError
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import CONFIG, DEFINITION
from tokenmill_beam.cleaning.removal_log import Settled
from tokenmill_beam.driver.feed import Scope
from tokenmill_beam.driver.job_run import JobRun
from tokenmill_beam.driver.stages import Products, run_stages
from tokenmill_beam.lifecycle.claim import tokenizer_paths
from tokenmill_beam.lifecycle.situation import Findings
from tokenmill_beam.lifecycle.state import read_tokenizer
from tokenmill_beam.report.completion import finish, pointers, report
from tokenmill_beam.report.totals import Earlier, Making, Totals, add_up
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.steps.encoding.arrangement import arrange
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.manifest import Manifest, Shard, StoredFile
from tokenmill_beam.store.output import LEDGER, REJECTED, REMOVED, REPORT, SHARD_NAME, WorkFile


def make(run: JobRun) -> Manifest:
    totals, products = _make_all(run)
    return finish(run.claim, totals, products.tokenizer)


def append(run: JobRun, found: Findings) -> Manifest:
    """New records are encoded with the output's own tokenizer, even if the job learned it."""
    assert found.description is not None and found.description.ledger is not None
    if run.plan.job.tokenizer.is_learned:
        hashes = {file.path: [file.sha256] for file in found.description.manifest.files}
        files = read_tokenizer(run.claim.output.root, hashes)
        if files is None:
            raise DataError(f"the tokenizer in {run.claim.output.url} changed during the run. Run again.")
        run.claim.write_tokenizer(files)
    totals, products = _make_all(run, Earlier(found.description.ledger, found.prefix))
    return finish(run.claim, totals, products.tokenizer)


def repair(run: JobRun, found: Findings) -> Manifest:
    """Make the damaged files again. No whole file changes."""
    assert found.description is not None and found.situation.finished is not None
    manifest, ledger, _ = found.description
    damaged = {fault.path for fault in found.situation.finished.damage}
    if ledger or damaged.isdisjoint((LEDGER, REPORT)):
        mended = _repair_parts(run, manifest, ledger, damaged, found.is_input_checked)
    else:
        mended = _repair_with_new_ledger(run, manifest, damaged, found.is_input_checked)
    if mended is None:
        raise SettingError(
            f"{run.claim.output.url} can't be repaired, as the job now gives other rows or another tokenizer than it "
            "did. The input, a library or what a step reads must have changed. Nothing was touched.\n"
            "Run with --overwrite to replace it, or choose another output.path."
        )
    return mended


def _repair_parts(
    run: JobRun, manifest: Manifest, ledger: Ledger | None, damaged: set[str], is_input_checked: bool
) -> Manifest | None:
    products = run_stages(run, Scope(_parts_of(damaged), rejections=REJECTED in damaged, removals=REMOVED in damaged))
    run.claim.check_input(run.plan.request.files)
    run.claim.check_shards(products.shards)
    remade = [shard for checkpoint in products.shards for shard in checkpoint.shards]
    broken = [shard for shard in manifest.shards if _is_damaged(shard, damaged)]
    is_same_tokenizer = _is_same_tokenizer(run, products.tokenizer, manifest)
    if not is_same_tokenizer or not _stand_in(remade, broken, is_input_checked and _may_differ_in_bytes(run, manifest)):
        return None
    lists = {made.entry.path: made for made in (products.rejected, products.selected.removed_file) if made}
    return _mend(run, manifest, ledger, damaged, remade, products.tokenizer, lists)


def _repair_with_new_ledger(
    run: JobRun, manifest: Manifest, damaged: set[str], is_input_checked: bool
) -> Manifest | None:
    """Only the whole job gives the figures that a ledger or a report holds."""
    totals, products = _make_all(run)
    remade = totals.ledger.manifest
    has_same_input = is_input_checked or _fingerprint(remade) == _fingerprint(manifest)
    is_same = (
        (remade.rows, remade.rejected) == (manifest.rows, manifest.rejected)
        and _is_same_tokenizer(run, products.tokenizer, manifest)
        and _stand_in(remade.shards, manifest.shards, has_same_input and _may_differ_in_bytes(run, manifest))
    )
    if not is_same:
        return None
    kept_files = (file for file in manifest.files if file.path != LEDGER)
    kept = remade.with_files(kept_files).model_copy(update={"shards": manifest.shards, "versions": manifest.versions})
    ledger = totals.ledger.model_copy(update={"manifest": kept})
    return _mend(run, kept, ledger, damaged, remade.shards, products.tokenizer, totals.lists)


def _make_all(run: JobRun, earlier: Earlier | None = None) -> tuple[Totals, Products]:
    plan = run.plan
    products = run_stages(run, _after(earlier, run) if earlier else Scope())
    run.claim.check_input(plan.request.files)
    run.claim.check_shards(products.shards)
    arrangement = arrange(plan.job.layout, products.tokenizer, plan.job.output.format, products.shape)
    making = Making(run.claim.output, plan.description, plan.corpus, products.tokenizer, arrangement)
    checkpoints = sorted([*products.survey, *products.shards], key=lambda checkpoint: checkpoint.part)
    return add_up(checkpoints, making, products.selected, earlier), products


def _after(earlier: Earlier, run: JobRun) -> Scope:
    ledger, prefix = earlier
    listed = f"{run.claim.output.url}/{REMOVED}"
    settled = Settled(ledger.next_task, ledger.removals, listed, prefix) if ledger.removals else None
    return Scope(first_task=ledger.next_task, settled=settled)


def _fingerprint(manifest: Manifest) -> str | None:
    return manifest.inputs.fingerprint if manifest.inputs else None


def _is_same_tokenizer(run: JobRun, tokenizer: Tokenizer, manifest: Manifest) -> bool:
    """Another release may word the other files of a learned one otherwise."""
    if not run.plan.job.tokenizer.is_learned:
        return tokenizer.spec.is_known_by(manifest.tokenizer.sha256)
    own = tokenizer.spec.files
    deciding = {DEFINITION} if DEFINITION in own else own.keys() - {CONFIG}
    files = tokenizer_paths({name: own[name] for name in deciding})
    return all(StoredFile.of(path, content) in manifest.files for path, content in files.items())


def _parts_of(paths: Collection[str]) -> frozenset[PartId]:
    names = filter(None, map(SHARD_NAME.fullmatch, paths))
    return frozenset(PartId(int(name["task"]), int(name["part"])) for name in names)


def _is_damaged(shard: Shard, damaged: Collection[str]) -> bool:
    return any(file.path in damaged for file in shard.files)


def _may_differ_in_bytes(run: JobRun, manifest: Manifest) -> bool:
    """Another writer may give the same rows other bytes. A step may give other rows of the same size, so not then."""
    is_other_writer = manifest.format_version == 1 or manifest.versions.get("pyarrow") != version("pyarrow")
    may_have_had_others = bool(manifest.appended)  # Its versions are those of the last append.
    return (is_other_writer or may_have_had_others) and not run.plan.request.identity.has_steps


def _stand_in(remade: Iterable[Shard], shards: Iterable[Shard], by_counts: bool) -> bool:
    """Whether the shards came out again: with the same bytes, or else with as many rows and tokens."""

    def marks(shard: Shard) -> tuple[object, ...]:
        return (shard.path, shard.rows, shard.tokens) if by_counts else tuple(f.sha256 for f in shard.files)

    return set(map(marks, shards)) <= set(map(marks, remade))


def _mend(
    run: JobRun,
    manifest: Manifest,
    ledger: Ledger | None,
    damaged: Collection[str],
    remade: Iterable[Shard],
    tokenizer: Tokenizer,
    lists: Mapping[str, WorkFile],
) -> Manifest:
    by_path = {shard.path: shard for shard in remade}
    shards = [by_path[shard.path] if _is_damaged(shard, damaged) else shard for shard in manifest.shards]
    intact = {(file.path, file.sha256) for file in manifest.shard_files if file.path not in damaged}
    manifest = manifest.model_copy(update={"shards": shards})
    if ledger:
        ledger = ledger.model_copy(update={"manifest": ledger.manifest.model_copy(update={"shards": shards})})
    run.claim.restore_shards([file.path for file in manifest.shard_files if (file.path, file.sha256) not in intact])
    files: dict[str, bytes | WorkFile] = {
        **tokenizer_paths(tokenizer.spec.files),
        **pointers(manifest, tokenizer),
        **lists,
    }
    if ledger and REPORT in damaged:
        files[REPORT] = report(ledger, tokenizer, run.claim.output.url)
    return run.claim.restore({name: files[name] for name in files if name in damaged}, manifest, ledger)
