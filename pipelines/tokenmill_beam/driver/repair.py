"""Making the damaged files of an output again. No whole file changes."""

from collections.abc import Collection, Iterable
from importlib.metadata import version
from typing import cast

from tokenmill.errors import SettingError
from tokenmill.tokenizer_files import CONFIG, DEFINITION
from tokenmill_beam.cleaning.passes.removal_stage import RemovalStage
from tokenmill_beam.driver.attempt import WRITING, Attempt
from tokenmill_beam.driver.finalize import lists_of, make_all
from tokenmill_beam.driver.stages import Order
from tokenmill_beam.lifecycle.identity import Identity
from tokenmill_beam.lifecycle.situation import Findings
from tokenmill_beam.lifecycle.state import tokenizer_paths
from tokenmill_beam.report.completion import pointers, report
from tokenmill_beam.report.totals import origins_in
from tokenmill_beam.sources.tasks import PartId
from tokenmill_beam.stages.counting import CountRecordsStage
from tokenmill_beam.stages.documents import Scope
from tokenmill_beam.stages.mixing import MixStage
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.store.checkpoints import Checkpoint, read_in_full
from tokenmill_beam.store.files import Shard, StoredFile
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import LEDGER, REJECTED, REMOVED, REPORT, SHARD_NAME, UNUSED, WorkFile
from tokenmill_beam.store.rejections import RejectionList


def repair(run: Attempt, found: Findings) -> Manifest:
    assert found.description is not None and found.situation.finished is not None
    manifest, ledger, _ = found.description
    damaged = {fault.path for fault in found.situation.finished.damage}
    broken = {shard.path: shard for shard in manifest.shards if any(file.path in damaged for file in shard.files)}
    parts = _with_joined(_parts_of(damaged), manifest)
    has_same_input = found.is_input_checked
    if ledger or damaged.isdisjoint((LEDGER, REPORT)):
        checkpoints, lists = _make_damaged(run, parts, damaged)
        remade = [shard for checkpoint in checkpoints for shard in checkpoint.shards]
        remade_origins = origins_in(checkpoints)
        compared: Iterable[Shard] = [shard for shard in manifest.shards if _parts_of([shard.path]) <= parts]
        is_same = True
    else:
        # Only the whole job gives the figures that a ledger or a report holds.
        totals = make_all(run)
        new = totals.ledger.manifest
        remade, lists, compared = new.shards, totals.lists, manifest.shards
        remade_origins = new.origins
        is_same = (new.rows, new.rejected) == (manifest.rows, manifest.rejected)
        has_same_input = has_same_input or Identity.of_manifest(new).inputs == Identity.of_manifest(manifest).inputs
        new = new.with_files(file for file in manifest.files if file.path != LEDGER)
        ledger = totals.ledger.model_copy(update={"manifest": new.model_copy(update={"versions": manifest.versions})})
    by_counts = has_same_input and _may_differ_in_bytes(run, manifest)
    if not (is_same and _is_same_tokenizer(run, manifest) and _stand_in(remade, compared, by_counts)):
        raise SettingError(
            f"{run.claim.output.url} can't be repaired, as the job now gives other rows or another tokenizer than it "
            "did. The input, a library or what a step reads must have changed. Nothing was touched.\n"
            "Run with --overwrite to replace it, or choose another output.path."
        )
    mended = {shard.path: shard for shard in remade if shard.path in broken}
    intact = {(file.path, file.sha256) for file in manifest.part_files if file.path not in damaged}
    origins = {file.path: file for file in remade_origins if file.path in damaged}
    shards = {
        "shards": [mended.get(shard.path, shard) for shard in manifest.shards],
        "origins": [origins.get(file.path, file) for file in manifest.origins],
    }
    manifest = (ledger.manifest if ledger else manifest).model_copy(update=shards)
    ledger = ledger and ledger.model_copy(update={"manifest": manifest})
    run.claim.restore_shards([file.path for file in manifest.part_files if (file.path, file.sha256) not in intact])
    files: dict[str, bytes | WorkFile] = {**tokenizer_paths(run.tokenizer.spec.files if run.tokenizer else {}), **lists}
    files |= pointers(manifest, run.tokenizer)
    if ledger and REPORT in damaged:
        files[REPORT] = report(ledger, run.tokenizer, run.claim.output.url)
    return run.claim.restore({name: files[name] for name in files if name in damaged}, manifest, ledger)


def _parts_of(paths: Iterable[str]) -> frozenset[PartId]:
    names = filter(None, map(SHARD_NAME.fullmatch, paths))
    return frozenset(PartId(int(name["task"]), int(name["part"])) for name in names)


def _with_joined(parts: frozenset[PartId], manifest: Manifest) -> frozenset[PartId]:
    """Some parts, and those that were joined to them."""
    groups = (list(map(PartId.named, file.parts)) for file in manifest.origins if file.parts)
    return parts.union(*(group for group in groups if group[0] in parts))


def _make_damaged(
    run: Attempt, parts: frozenset[PartId], damaged: Collection[str]
) -> tuple[list[Checkpoint], dict[str, WorkFile]]:
    """Run only what the damaged shards and lists come from."""
    makers = {REMOVED: RemovalStage, UNUSED: MixStage, REJECTED: CountRecordsStage}
    goals = cast(list[type[Stage]], [makers[name] for name in makers if name in damaged] + [*WRITING] * bool(parts))
    run.run(Order(Scope(parts=parts), lists_rejected=REJECTED in damaged, lists_unused=UNUSED in damaged), goals)
    rejections = RejectionList(run.claim.output)
    for checkpoint in read_in_full(run.claim.output, run.checkpoints(CountRecordsStage) if REJECTED in damaged else ()):
        rejections.add(checkpoint.counters)
    lists = {file.entry.path: file for file in lists_of(run)}
    return run.checked_shards(), lists | rejections.finish()


def _is_same_tokenizer(run: Attempt, manifest: Manifest) -> bool:
    """Whether the tokenizer gives the output's ids. Another release may word its other files otherwise."""
    if run.tokenizer is None:
        return True
    if not run.plan.job.tokenizer.is_learned:
        return run.tokenizer.spec.is_known_by(manifest.tokenizer.sha256)
    own = run.tokenizer.spec.files
    deciding = {DEFINITION} if DEFINITION in own else own.keys() - {CONFIG}
    files = tokenizer_paths({name: own[name] for name in deciding})
    return all(StoredFile.of(path, content) in manifest.files for path, content in files.items())


def _may_differ_in_bytes(run: Attempt, manifest: Manifest) -> bool:
    """Whether the same rows may now take other bytes. A step may give other rows of one size, so not then."""
    is_other_writer = manifest.format_version == 1 or manifest.versions.get("pyarrow") != version("pyarrow")
    may_have_had_others = bool(manifest.appended)  # Its versions are those of the last append.
    return (is_other_writer or may_have_had_others) and not run.plan.request.identity.has_steps


def _stand_in(remade: Iterable[Shard], shards: Iterable[Shard], by_counts: bool) -> bool:
    """Whether the shards came out again: with the same bytes, or else with as many rows and tokens."""

    def marks(shard: Shard) -> tuple[object, ...]:
        return (shard.path, shard.rows, shard.tokens) if by_counts else tuple(f.sha256 for f in shard.files)

    return set(map(marks, shards)) <= set(map(marks, remade))
