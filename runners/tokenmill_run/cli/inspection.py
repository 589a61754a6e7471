"""The commands that only look: plan, inspect and verify."""

import json
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from tokenmill import storage
from tokenmill.errors import DataError, SettingError
from tokenmill.loading.loader import load_tokenizer
from tokenmill.wording import counted, size, visible
from tokenmill_beam.report.estimate import Estimate, estimate
from tokenmill_beam.report.row_view import RowView, view_rows
from tokenmill_beam.report.verification import verify
from tokenmill_beam.steps.plan import Plan
from tokenmill_beam.store.manifest import MANIFEST, Manifest, read_manifest
from tokenmill_beam.store.output import TOKENIZER, Output
from tokenmill_run.cli.console import say, table
from tokenmill_run.cli.summary import summarize
from tokenmill_run.launch import prepared

_STYLES = {"token": ("cyan", "green"), "special": ("bold yellow",) * 2}
_LEGEND = "Tokens are separated by │. ~ marks an ignored label, and ‖ a new segment."
_FIRST_ROWS, _REACH = 3, 30


def show_plan(path: str, overrides: Sequence[str], as_json: bool) -> None:
    with prepared(path, overrides) as (plan, _):
        found = estimate(plan)
    corpus = plan.corpus
    if as_json:
        _print_json(
            {"files": len(corpus.files), "input_bytes": corpus.size, "splits": len(corpus.splits)}
            | {"engine": found.tokenizer.engine.name, "sampled": found.sampled, "exact": found.is_whole, **found.totals}
            | {"padding": found.padding, "overflow": found.overflow, "warnings": _warnings(plan, found)}
            | {"first_row": found.first_row and found.first_row.to_json()}
        )
        return
    totals, about = found.totals, "" if found.is_whole else "about "

    def rounded(name: str) -> str:
        return f"{about}{totals[name] if found.is_whole else round(totals[name], 3 - len(str(totals[name]))):,}"

    rows = [
        (
            "Input",
            f"{counted(len(corpus.files), 'file')}, {size(corpus.size)}, in {counted(len(corpus.splits), 'split')}",
        ),
        ("Engine", f"{found.tokenizer.engine.name}, {found.tokenizer.size:,} ids"),
        (
            "Records",
            rounded("documents")
            + "".join(f", {rounded(fate)} {fate}" for fate in ("rejected", "dropped") if totals[fate]),
        ),
        ("Rows", f"{rounded('rows')} {plan.job.layout.kind}"),
        ("Tokens", rounded("tokens")),
        ("Padding", f"{found.padding:.1%}"),
        ("Overflow", f"{found.overflow:.1%} of documents are longer than a row"),
        ("Output", f"about {size(totals['output_bytes'])} of {plan.job.output.format}"),
    ]
    basis = f"{'all' if found.is_whole else 'a sample of'} {counted(found.sampled, 'record')}"
    say(f"The job is valid. From {basis}:\n{table(rows)}")
    for warning in _warnings(plan, found):
        say(warning)
    if found.first_row:
        _print_rows([found.first_row], _REACH)


def _warnings(plan: Plan, found: Estimate) -> list[str]:
    job = plan.job
    warnings = {
        "The run will stop at the first document that is too long. Raise layout.length, or set layout.overflow.": (
            found.overflow and job.layout.resolved(job.output.format).overflow == "fail"
        ),
        "The vocabulary was learned from the sample, so the run's ids will differ.": (
            job.tokenizer.is_learned and (not found.is_whole or job.output.splits)
        ),
        "The row below is from before the shuffle.": job.output.shuffle_seed is not None,
    }
    return [warning for warning, applies in warnings.items() if applies]


def show_output(path: str, row: int | None, as_json: bool) -> None:
    output, manifest = _finished(path)
    if row is not None and not 0 <= row < manifest.rows:
        raise SettingError(f"--row must be from 0 to {manifest.rows - 1}")
    tokenizer = load_tokenizer(f"{output.url}/{TOKENIZER}")
    rows = view_rows(output.url, manifest, tokenizer, row or 0, _FIRST_ROWS if row is None else 1)
    if as_json:
        totals = manifest.model_dump(exclude={"files", "shards"}) | {
            "shards": len(manifest.shards),
            "fill": manifest.fill,
        }
        _print_json(totals | {"shown": [one.to_json() for one in rows]})
        return
    say(f"{output.url}\n{summarize(output.url, manifest)}")
    _print_rows(rows, _REACH if row is None else None)


def show_faults(path: str, as_json: bool) -> bool:
    """Returns whether the output is whole."""
    output, manifest = _finished(path)
    faults = verify(output, manifest)
    if as_json:
        _print_json({"ok": not faults, "shards": len(manifest.shards), "faults": [fault._asdict() for fault in faults]})
    elif faults:
        say("\n".join(f"{output.url}/{visible(fault.path)} is {fault.problem}" for fault in faults))
        say("Remove any extra files. Running the job again makes good the shards that are damaged or missing.")
    else:
        say(f"{output.url} is whole: {counted(len(manifest.shards), 'shard')} as in the manifest.")
    return not faults


def _finished(path: str) -> tuple[Output, Manifest]:
    output = Output.at(path)
    if manifest := read_manifest(output.url):
        return output, manifest
    if storage.listing(output.work):
        raise DataError(f"{output.url} is unfinished. Run its job again to finish it.")
    raise DataError(f"{output.url} holds no {MANIFEST}, so it is not a finished Tokenmill output.")


def _print_json(content: dict[str, Any]) -> None:
    """JSON has no NaN or infinity, so those become text."""
    print(json.dumps(json.loads(json.dumps(content, default=str), parse_constant=str)))


def _print_rows(rows: Sequence[RowView], reach: int | None) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for row in rows:
        others = "".join(f", {name} {str(value)[:80]}" for name, value in row.others.items())
        console.print(Text(f"\nRow {row.number}: {len(row.ids):,} ids{visible(others)}", "bold"))
        line = Text()
        for place, cell in enumerate(row.cells(reach)):
            line.append(*(" ‖ ", "bold magenta") if cell.opens_segment else ("│" * (place > 0), "dim"))
            shown = "~" * cell.is_ignored + visible(cell.text) + " (padding)" * (cell.kind == "padding")
            line.append(shown, "red" if cell.is_ignored else _STYLES.get(cell.kind, ("dim",) * 2)[place % 2])
        console.print(line)
    console.print(Text(f"\n{_LEGEND}", "dim"))
