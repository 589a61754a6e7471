"""Running all of a job's stages, and finalizing a new output or a longer one."""

from dataclasses import replace

from tokenmill.errors import DataError
from tokenmill_beam.cleaning.passes.removal_log import EarlierRemovals
from tokenmill_beam.cleaning.passes.removal_stage import RemovalStage
from tokenmill_beam.driver.attempt import Attempt
from tokenmill_beam.driver.remembering import recall, remember
from tokenmill_beam.driver.stages import Order
from tokenmill_beam.lifecycle.situation import Findings
from tokenmill_beam.lifecycle.state import read_tokenizer
from tokenmill_beam.report.completion import finish
from tokenmill_beam.report.selected import Selected
from tokenmill_beam.report.totals import Earlier, OutputFacts, Totals, add_up
from tokenmill_beam.stages.counting import CountRecordsStage
from tokenmill_beam.stages.documents import Scope
from tokenmill_beam.stages.encoding import EncodeStage
from tokenmill_beam.stages.mixing import MixStage
from tokenmill_beam.stages.shuffling import ShuffleStage
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.memory import Memory
from tokenmill_beam.store.output import WorkFile


def make(run: Attempt) -> Manifest:
    totals = make_all(run)
    Memory(run.claim.output).keep_only([])
    return finish(run.claim, totals, run.tokenizer)


def append(run: Attempt, found: Findings) -> Manifest:
    """Add the new files' records, encoded with the output's own tokenizer even if the job learned it."""
    assert found.description is not None and found.description.ledger is not None
    if run.plan.job.tokenizer.is_learned:
        hashes = {file.path: [file.sha256] for file in found.description.manifest.files}
        files = read_tokenizer(run.claim.output.root, hashes)
        if files is None:
            raise DataError(f"the tokenizer in {run.claim.output.url} changed during the run. Run again.")
        run.claim.write_tokenizer(files)
    ledger = found.description.ledger
    memory = recall(run, ledger)
    totals = make_all(run, Earlier(ledger, found.prefix), memory)
    remembered = remember(run, memory, ledger, totals.ledger)
    totals = replace(totals, ledger=totals.ledger.model_copy(update={"remembered": remembered}))
    manifest = finish(run.claim, totals, run.tokenizer)
    memory.keep_only(remembered.files if remembered else [])
    return manifest


def lists_of(run: Attempt) -> list[WorkFile]:
    """The lists of the records that cleaning and a budget have left out."""
    return [*map(RemovalStage.listed, run.stages(RemovalStage)[-1:]), *map(MixStage.listed, run.stages(MixStage))]


def make_all(run: Attempt, earlier: Earlier | None = None, memory: Memory | None = None) -> Totals:
    order = Order()
    if earlier:
        first, removals = earlier.ledger.next_task, earlier.ledger.removals
        removed_before = EarlierRemovals(first, removals, earlier.prefix) if removals else None
        order = Order(Scope.since(first), earlier=removed_before, memory=memory)
    run.run(order)
    # The shards of a shuffle don't tell what was read for them.
    shuffled = [stage.train for stage in run.stages(ShuffleStage)]
    counted = (one for one in run.checkpoints(CountRecordsStage) if any(one.part.task in train for train in shuffled))
    checkpoints = sorted([*counted, *run.checked_shards()], key=lambda checkpoint: checkpoint.part)
    shares = [share for stage in run.stages(MixStage) for share in stage.mixture().shares]
    selected = Selected(shares=shares, lists=lists_of(run))
    for stage in run.stages(RemovalStage)[-1:]:
        selected = selected._replace(removals=stage.removals(), examples=stage.examples())
    [encoded] = run.stages(EncodeStage)
    facts = OutputFacts(run.claim.output, run.plan.request.identity.job, run.tokenizer, encoded.row_format, run.plan)
    return add_up(checkpoints, facts, selected, earlier)
