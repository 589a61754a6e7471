"""The command that shows what a job would give, and what it would do to its output folder."""

from typing import Any

from tokenmill.wording import counted, size
from tokenmill_beam.driver.outcome import foresee
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.lifecycle.decision import Action, Decision
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.report.estimate import Estimate, estimate
from tokenmill_run.cli.console import say, say_json, table
from tokenmill_run.cli.rows import REACH, print_records, print_rows
from tokenmill_run.cli.summary import (
    answer_rows,
    class_rows,
    lost_rows,
    passed_over,
    removed_rows,
    source_rows,
    step_rows,
    unread_rows,
    without_tokens,
)
from tokenmill_run.launch import prepared

_WOULD = {
    Action.START: "start",
    Action.COMPLETE: "do nothing",
    Action.RESUME: "resume",
    Action.REPAIR: "repair the output",
    Action.APPEND: "append",
    Action.REPLACE: "replace the output",
    Action.REFUSE: "be refused",
}


def show_plan(file: JobFile, overwrite: bool, append: bool, as_json: bool) -> None:
    with prepared(file) as (plan, _):
        decision, plan = foresee(plan, overwrite=overwrite, append=append)
        found = estimate(plan)
    if as_json:
        say_json(_as_json(plan, found, decision))
        return
    noun = "new record" if decision.action == Action.APPEND else "record"
    basis = "all" if found.is_whole else "a sample of"
    figures = without_tokens(_figures(plan, found)) if plan.job.layout.is_text else _figures(plan, found)
    say(f"The job is valid. From {basis} {counted(found.sampled, noun)}:\n{table(figures)}")
    say(f"A run would {_WOULD[decision.action]}: {plan.request.output.url} {decision.reason}")
    for warning in _warnings(plan, found):
        say(warning)
    if found.first_row:
        print_rows([found.first_row], REACH)
    elif found.first_record:
        print_records({0: found.first_record}, is_whole=False)


def _as_json(plan: Plan, found: Estimate, decision: Decision) -> dict[str, Any]:
    return {
        "action": decision.action,
        "reason": f"{plan.request.output.url} {decision.reason}",
        "files": len(plan.corpus.files),
        "input_bytes": plan.corpus.size,
        "tasks": len(plan.corpus.tasks),
        "splits": list(plan.request.splits),
        "passed_over": plan.corpus.passed_over,
        "engine": found.tokenizer and found.tokenizer.engine.name,
        "sampled": found.sampled,
        "exact": _is_exact(plan, found),
        **found.totals._asdict(),
        "removed": found.removed,
        "steps": [
            {"step": label, **(one.model_dump(exclude={"scores", "limits"}) if one else {})}
            for label, one in found.steps.items()
        ],
        "sources": {one.name: one._asdict() for one in found.sources if one.name},
        "padding": found.padding,
        "overflow": found.overflow,
        "lengths": found.lengths,
        "classes": found.classes,
        "trained": found.trained,
        "left_out": found.left_out,
        "unread_fields": plan.unread_fields,
        "unread_keys": found.unread_keys,
        "warnings": _warnings(plan, found),
        "first_row": found.first_row.to_json() if found.first_row else None,
        "first_record": found.first_record,
    }


def _corpus_steps(plan: Plan) -> list[str]:
    return [step.label for step in plan.recipe.for_corpus]


def _is_exact(plan: Plan, found: Estimate) -> bool:
    return found.is_whole and not _corpus_steps(plan) and not plan.job.input.has_budget


def _figures(plan: Plan, found: Estimate) -> list[tuple[str, str]]:
    corpus = plan.corpus
    totals = found.totals

    def shown(figure: int) -> str:
        """A figure in full, or to three digits if it is an estimate."""
        return f"{figure:,}" if _is_exact(plan, found) else f"about {round(figure, 3 - len(str(figure))):,}"

    files = counted(len(corpus.files), "file")
    records = shown(totals.documents)
    if totals.rejected:
        records += f", {shown(totals.rejected)} rejected"
    if totals.dropped:
        records += f", {shown(totals.dropped)} dropped"
    names = {50: "median", 100: "longest"}
    lengths = ", ".join(f"{names.get(share, f'{share}% up to')} {length:,}" for share, length in found.lengths.items())
    return [
        (
            "Input",
            f"{files}, {size(corpus.size)}, in {counted(len(corpus.tasks), 'task')}",
        ),
        *passed_over(corpus.passed_over),
        ("Splits", ", ".join(plan.request.splits)),
        ("Engine", f"{found.tokenizer.engine.name}, {found.tokenizer.size:,} ids" if found.tokenizer else ""),
        ("Records", records),
        *removed_rows(found.removed, shown=shown),
        *step_rows(found.steps, shown),
        *source_rows(
            {one.name: (one.tokens, one.share, one.epochs) for one in found.sources if one.name and one.tokens}, shown
        ),
        ("Rows", f"{shown(totals.rows)} {plan.job.layout.kind}"),
        ("Tokens", shown(totals.tokens)),
        *answer_rows(found.trained, found.left_out),
        *unread_rows(plan.unread_fields, found.unread_keys),
        ("Padding", f"{found.padding:.1%}"),
        ("Overflow", f"{found.overflow:.1%} of documents are longer than a row"),
        ("Lengths", lengths),
        *lost_rows(totals.tokens_lost, totals.tokens, shown),
        *class_rows(found.classes),
        ("Output", f"about {size(totals.output_bytes)} of {plan.job.output.format}{_joining(plan)}"),
    ]


def _warnings(plan: Plan, found: Estimate) -> list[str]:
    job = plan.job
    warnings = plan.warnings
    overflow = job.layout.resolved(job.output.shard_kind).overflow
    if found.has_several_windows and (overflow == "fail" or (overflow is None and plan.shape.labels)):
        warnings.append("The run will stop at the first document that takes several windows. Set layout.overflow.")
    elif found.overflow and overflow == "fail":
        warnings.append(
            "The run will stop at the first document that is too long. Raise layout.length, or set layout.overflow."
        )
    if job.tokenizer.is_learned and (not found.is_whole or len(plan.request.splits) > 1):
        warnings.append("The vocabulary was learned from the sample, so the run's ids will differ.")
    if unknown := [label for label, figures in found.steps.items() if figures is None]:
        warnings.append(f"These figures leave out what {' and '.join(unknown)} will remove. Only the run can tell.")
    if found.refusal:
        warnings.append(f"By these figures, the run will stop before it encodes. {found.refusal}.")
    if job.shuffle_seed is not None and (found.first_row or found.first_record):
        warnings.append("The row below is from before the shuffle.")
    return warnings


def _joining(plan: Plan) -> str:
    most = plan.grouping and plan.grouping.most
    return f", in up to {counted(most, 'shard')} a split. Joining them takes as much room again" if most else ""
