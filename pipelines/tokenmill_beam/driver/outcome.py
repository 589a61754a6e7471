"""A run from start to end: look at the output, decide, and apply the decision."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tokenmill import storage
from tokenmill.loading.loader import load_tokenizer
from tokenmill.spec import TokenizerSpec
from tokenmill_beam.driver import finalize
from tokenmill_beam.driver.attempt import Attempt
from tokenmill_beam.driver.repair import repair
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.driver.stages import Order
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.lifecycle.claim import Claim, leave_complete, look_and_decide, permitted, remember
from tokenmill_beam.lifecycle.decision import Action, Decision, decide
from tokenmill_beam.lifecycle.situation import Findings, look
from tokenmill_beam.planning.ambiguities import check_sample
from tokenmill_beam.planning.history import as_begun, with_history
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.settings.paths import MANIFEST
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.stages.documents import Scope
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import TOKENIZER, Output
from tokenmill_beam.store.removals import private_report

_log = logging.getLogger("tokenmill")

GetRunner = Callable[[], Runner]
"""Making a runner may import Beam. A complete job and a refused one are spared that."""


class Outcome(NamedTuple):
    path: str
    manifest: Manifest
    was_complete: bool
    """Whether an earlier run had already done it all."""

    @property
    def private_report(self) -> str | None:
        """The path of the report that quotes what was removed, if there is one on this machine."""
        return private_report(Output(self.path), self.manifest)


def complete_job(plan: Plan, get_runner: GetRunner, *, overwrite: bool, append: bool = False) -> Outcome:
    request = plan.request
    url = request.output.url
    _check_sample(plan, overwrite)
    with storage.locked(url):
        found, decision = _decide(plan, get_runner, overwrite, append)
        if (decision.action == Action.REPAIR and found.has_grown) or _is_finished_first(found, decision):
            _finish(plan, found, decision, get_runner, overwrite)
            found, decision = look_and_decide(request, overwrite=overwrite, append=append)
        if decision.action == Action.COMPLETE:
            if found.situation.finished and found.situation.finished.doubt:
                _log.warning("%s %s", url, decision.reason)
            if decision.keeps_unfinished:
                _log.info("%s also holds another job's unfinished overwrite, which is kept.", url)
            return Outcome(url, leave_complete(request, found, decision), was_complete=True)
        return Outcome(url, _finish(plan, found, decision, get_runner, overwrite), was_complete=False)


def complete_tokenizer(plan: Plan, get_runner: GetRunner, *, overwrite: bool) -> tuple[str, TokenizerSpec]:
    """Do the job as far as its tokenizer. Returns the tokenizer's folder too."""
    request = plan.request
    if plan.tokenizer is None:
        raise JobError("tokenizer", "is required to build one")
    _check_sample(plan, overwrite)
    with storage.locked(request.output.url):
        found, decision = _decide(plan, get_runner, overwrite, append=False)
        if decision.action == Action.REPAIR:
            assert found.situation.finished is not None
            if any(fault.path.startswith(f"{TOKENIZER}/") for fault in found.situation.finished.damage):
                _finish(plan, found, decision, get_runner, overwrite)
        if decision.action in (Action.COMPLETE, Action.REPAIR, Action.APPEND):
            folder = f"{request.output.url}/{TOKENIZER}"
            return folder, load_tokenizer(folder).spec
        run = _begin(plan, found, decision, get_runner, overwrite)
        run.run(Order(Scope(parts=frozenset())), goals=())
        if run.claim.output.is_staged:
            _log.info("The earlier output stays as it is until `tokenmill run` has made the rest.")
        return (run.claim.output.target / TOKENIZER).url, StoredTokenizer(run.claim.output).spec()


def foresee(plan: Plan, *, overwrite: bool, append: bool) -> tuple[Decision, Plan]:
    """What a run would do, and by which plan. This touches nothing."""
    _check_sample(plan, overwrite)
    found = look(plan.request)
    decision = decide(found.situation, overwrite=overwrite, append=append)
    return decision, with_history(plan, found, takes_new_files=True) if decision.action == Action.APPEND else plan


def rehearse(plan: Plan, get_runner: GetRunner, *, overwrite: bool, append: bool = False) -> None:
    """Run with a runner that only builds the graph. That is done for a scratch folder, not for the output."""
    decision = permitted(plan.request, foresee(plan, overwrite=overwrite, append=append)[0])
    _log.info("%s %s", plan.request.output.url, decision.reason)
    with tempfile.TemporaryDirectory() as scratch:
        request = replace(plan.request, output=Output(scratch))
        complete_job(replace(plan, request=request), get_runner, overwrite=False)


def _decide(plan: Plan, get_runner: GetRunner, overwrite: bool, append: bool) -> tuple[Findings, Decision]:
    """Look and decide, once any graph that is still at work on the output has ended."""
    found, decision = look_and_decide(plan.request, overwrite=overwrite, append=append)
    is_under_way = found.state.identity is not None and decision.action != Action.COMPLETE
    if is_under_way and get_runner().wait_for_earlier_run(
        found.state.of(plan.request.output), decision.keeps_unfinished
    ):
        return look_and_decide(plan.request, overwrite=overwrite, append=append)
    return found, decision


def _check_sample(plan: Plan, overwrite: bool) -> None:
    """Refuse what a sample shows to be ambiguous, unless a finished output has decided it."""
    if overwrite or storage.stamp(f"{plan.request.output.url}/{MANIFEST}") is None:
        check_sample(plan)


def _is_finished_first(found: Findings, decision: Decision) -> bool:
    """Whether an unfinished first run goes on without the files that have come since."""
    return decision.action == Action.RESUME and bool(found.begun_with)


def _finish(plan: Plan, found: Findings, decision: Decision, get_runner: GetRunner, overwrite: bool) -> Manifest:
    run = _begin(plan, found, decision, get_runner, overwrite)
    if decision.action == Action.REPAIR:
        manifest = repair(run, found)
    elif decision.action == Action.APPEND:
        manifest = finalize.append(run, found)
    else:
        manifest = finalize.make(run)
    url = plan.request.output.url
    remember(run.plan.request, manifest, storage.listing(url) if storage.scheme(url) else {})
    return manifest


def _begin(plan: Plan, found: Findings, decision: Decision, get_runner: GetRunner, overwrite: bool) -> Attempt:
    for warning in plan.warnings:
        _log.warning("%s", warning)
    runner = get_runner()
    runner.prepare(plan)
    if decision.action == Action.REPAIR:
        _log.info("%s %s Only that is made again.", plan.request.output.url, decision.reason)
        plan = with_history(plan, found, takes_new_files=False)
    elif decision.action == Action.APPEND:
        _log.info("%s %s", plan.request.output.url, decision.reason)
        plan = with_history(plan, found, takes_new_files=True)
    elif _is_finished_first(found, decision):
        _log.info("%s %s", plan.request.output.url, decision.reason)
        plan = as_begun(plan, found)
    return Attempt(plan, Claim.take(plan.request, found, decision, overwrite), runner)
