"""The commands that look at a finished output: inspect and verify."""

from tokenmill.loading.loader import load_tokenizer
from tokenmill.wording import counted, visible
from tokenmill_beam.report.row_view import shard_with_row, view_records, view_rows
from tokenmill_beam.report.verification import EDITED, verify
from tokenmill_beam.store.finished import finished_manifest
from tokenmill_beam.store.output import TOKENIZER, Output
from tokenmill_run.cli.console import say, say_json
from tokenmill_run.cli.rows import REACH, print_records, print_rows
from tokenmill_run.cli.summary import summarize

_FIRST_ROWS = 3


def show_output(path: str, row: int | None, split: str | None, as_json: bool) -> None:
    output = Output.at(path)
    manifest = finished_manifest(output)
    viewed = manifest.of_split(split)
    if row is not None:
        shard_with_row(viewed, row)
    first, most = row or 0, _FIRST_ROWS if row is None else 1
    if manifest.layout_kind.is_text:
        records = view_records(output.url, viewed, first, most)
        rows = []
    else:
        tokenizer = load_tokenizer(f"{output.url}/{manifest.prefix}{TOKENIZER}")
        records = {}
        rows = view_rows(output.url, viewed, tokenizer, first, most)
    if as_json:
        totals = manifest.model_dump(exclude={"files", "shards"})
        shown = [one.to_json() for one in rows] + [{"row": number, "columns": one} for number, one in records.items()]
        say_json(totals | {"shards": len(manifest.shards), "fill": manifest.fill, "shown": shown})
        return
    say(f"{output.url}\n{summarize(output.url, manifest)}")
    if records:
        print_records(records, is_whole=row is not None)
    else:
        print_rows(rows, REACH if row is None else None)


def show_faults(path: str, as_json: bool) -> bool:
    """Print what is wrong with an output, and return whether it is whole."""
    output = Output.at(path)
    manifest = finished_manifest(output)
    faults = verify(output, manifest)
    if as_json:
        say_json({"ok": not faults, "shards": len(manifest.shards), "faults": [fault._asdict() for fault in faults]})
    elif faults:
        say("\n".join(f"{output.url}/{visible(str(fault))}" for fault in faults))
        say("Remove any extra files. Running the job again repairs the others.")
        if any(fault.problem == EDITED for fault in faults):
            say("An edited tokenizer may not give the rows' ids. A run restores it only once it is moved away.")
    else:
        say(f"{output.url} is whole: {counted(len(manifest.shards), 'shard')} as in the manifest.")
        if manifest.prefix:
            say("An overwrite was stopped as it put them in place. Run the job again to finish that.")
    return not faults
