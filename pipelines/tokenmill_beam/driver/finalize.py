"""Running a job's stages, and making of them a new output, a longer one, or the repair of one."""

import sys
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import version

from tokenmill.errors import DataError, SettingError
from tokenmill.tokenizer_files import CONFIG, DEFINITION
from tokenmill_beam.cleaning.quoting import QuoteStage
from tokenmill_beam.cleaning.removal_log import EarlierRemovals, RemovalStage
from tokenmill_beam.driver.attempt import Attempt
from tokenmill_beam.driver.stages import Order
from tokenmill_beam.lifecycle.claim import tokenizer_paths
from tokenmill_beam.lifecycle.situation import Findings
from tokenmill_beam.lifecycle.state import read_tokenizer
from tokenmill_beam.report.completion import finish, pointers, report
from tokenmill_beam.report.selected import Selected
from tokenmill_beam.report.totals import Earlier, OutputFacts, Totals, add_up
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.counting import CountRecordsStage
from tokenmill_beam.stages.documents import Scope
from tokenmill_beam.stages.encoding import EncodeStage
from tokenmill_beam.stages.mixing import MixStage
from tokenmill_beam.stages.shuffling import ShuffleStage
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.checkpoints import read_in_full
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.manifest import Manifest, Shard, StoredFile
from tokenmill_beam.store.output import LEDGER, REJECTED, REMOVED, REPORT, SHARD_NAME, WorkFile
from tokenmill_beam.store.rejections import RejectionList


def make(run: Attempt) -> Manifest:
    return finish(run.claim, _make_all(run), run.tokenizer)


def append(run: Attempt, found: Findings) -> Manifest:
    """New records are encoded with the output's own tokenizer, even if the job learned it."""
    assert found.description is not None and found.description.ledger is not None
    if run.plan.job.tokenizer.is_learned:
        hashes = {file.path: [file.sha256] for file in found.description.manifest.files}
        files = read_tokenizer(run.claim.output.root, hashes)
        if files is None:
            raise DataError(f"the tokenizer in {run.claim.output.url} changed during the run. Run again.")
        run.claim.write_tokenizer(files)
    return finish(run.claim, _make_all(run, Earlier(found.description.ledger, found.prefix)), run.tokenizer)


def repair(run: Attempt, found: Findings) -> Manifest:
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
    run: Attempt, manifest: Manifest, ledger: Ledger | None, damaged: set[str], is_input_checked: bool
) -> Manifest | None:
    parts = _parts_of(damaged)
    needs: dict[type[Stage], bool] = {
        EncodeStage: bool(parts),
        RemovalStage: REMOVED in damaged,
        CountRecordsStage: REJECTED in damaged,
    }
    run.run(Order(Scope(parts=parts), lists_rejected=REJECTED in damaged), [stage for stage in needs if needs[stage]])
    remade = [shard for checkpoint in run.checked_shards() for shard in checkpoint.shards]
    broken = [shard for shard in manifest.shards if _is_damaged(shard, damaged)]
    is_same_tokenizer = _is_same_tokenizer(run, manifest)
    if not is_same_tokenizer or not _stand_in(remade, broken, is_input_checked and _may_differ_in_bytes(run, manifest)):
        return None
    lists = {file.entry.path: file for file in map(RemovalStage.listed, run.stages(RemovalStage))}
    if REJECTED in damaged:
        rejections = RejectionList(run.claim.output)
        for checkpoint in read_in_full(run.claim.output, run.checkpoints(CountRecordsStage)):
            rejections.add(checkpoint.counters)
        lists |= rejections.finish()
    return _mend(run, manifest, ledger, damaged, remade, lists)


def _repair_with_new_ledger(
    run: Attempt, manifest: Manifest, damaged: set[str], is_input_checked: bool
) -> Manifest | None:
    """Only the whole job gives the figures that a ledger or a report holds."""
    totals = _make_all(run)
    remade = totals.ledger.manifest
    has_same_input = is_input_checked or _fingerprint(remade) == _fingerprint(manifest)
    is_same = (
        (remade.rows, remade.rejected) == (manifest.rows, manifest.rejected)
        and _is_same_tokenizer(run, manifest)
        and _stand_in(remade.shards, manifest.shards, has_same_input and _may_differ_in_bytes(run, manifest))
    )
    if not is_same:
        return None
    kept_files = (file for file in manifest.files if file.path != LEDGER)
    kept = remade.with_files(kept_files).model_copy(update={"shards": manifest.shards, "versions": manifest.versions})
    ledger = totals.ledger.model_copy(update={"manifest": kept})
    return _mend(run, kept, ledger, damaged, remade.shards, totals.lists)


def _make_all(run: Attempt, earlier: Earlier | None = None) -> Totals:
    order = Order()
    if earlier:
        first, removals = earlier.ledger.next_task, earlier.ledger.removals
        removed_before = EarlierRemovals(first, removals, earlier.prefix) if removals else None
        order = Order(Scope([range(first, sys.maxsize)]), earlier=removed_before)
    run.run(order)
    # The shards of a shuffle don't tell what was read for them.
    shuffled = [stage.train for stage in run.stages(ShuffleStage)]
    counted = (one for one in run.checkpoints(CountRecordsStage) if any(one.part.task in train for train in shuffled))
    checkpoints = sorted([*counted, *run.checked_shards()], key=lambda checkpoint: checkpoint.part)
    selected = Selected(shares=[share for stage in run.stages(MixStage) for share in stage.mixture().shares])
    for stage in run.stages(QuoteStage):
        removed = stage.removed
        selected = selected._replace(removals=removed.removals(), listed=removed.listed(), examples=stage.examples())
    [encoded] = run.stages(EncodeStage)
    facts = OutputFacts(run.claim.output, run.plan.request.identity.job, run.tokenizer, encoded.row_format, run.plan)
    return add_up(checkpoints, facts, selected, earlier)


def _fingerprint(manifest: Manifest) -> str | None:
    return manifest.inputs.fingerprint if manifest.inputs else None


def _is_same_tokenizer(run: Attempt, manifest: Manifest) -> bool:
    """Another release may word the other files of a learned one otherwise."""
    if not run.plan.job.tokenizer.is_learned:
        return run.tokenizer.spec.is_known_by(manifest.tokenizer.sha256)
    own = run.tokenizer.spec.files
    deciding = {DEFINITION} if DEFINITION in own else own.keys() - {CONFIG}
    files = tokenizer_paths({name: own[name] for name in deciding})
    return all(StoredFile.of(path, content) in manifest.files for path, content in files.items())


def _parts_of(paths: Collection[str]) -> frozenset[PartId]:
    names = filter(None, map(SHARD_NAME.fullmatch, paths))
    return frozenset(PartId(int(name["task"]), int(name["part"])) for name in names)


def _is_damaged(shard: Shard, damaged: Collection[str]) -> bool:
    return any(file.path in damaged for file in shard.files)


def _may_differ_in_bytes(run: Attempt, manifest: Manifest) -> bool:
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
    run: Attempt,
    manifest: Manifest,
    ledger: Ledger | None,
    damaged: Collection[str],
    remade: Iterable[Shard],
    lists: Mapping[str, WorkFile],
) -> Manifest:
    tokenizer = run.tokenizer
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
