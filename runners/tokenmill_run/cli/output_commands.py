"""The commands that look at a finished output: inspect and verify."""

from tokenmill.errors import DataError, SettingError
from tokenmill.loading.loader import load_tokenizer
from tokenmill.wording import counted, visible
from tokenmill_beam.report.row_view import view_rows
from tokenmill_beam.report.verification import EDITED, verify
from tokenmill_beam.store.manifest import MANIFEST, Manifest, read_manifest
from tokenmill_beam.store.output import LEDGER, STATE, TOKENIZER, Output
from tokenmill_run.cli.console import say, say_json
from tokenmill_run.cli.rows import REACH, print_rows
from tokenmill_run.cli.summary import summarize

_FIRST_ROWS = 3


def show_output(path: str, row: int | None, split: str | None, as_json: bool) -> None:
    output, manifest = _finished(path)
    splits = manifest.by_split()
    if split is not None and split not in splits:
        raise SettingError(f"--split must be one of {', '.join(splits)}")
    viewed = manifest if split is None else manifest.model_copy(update={"shards": splits[split]})
    count = sum(shard.rows for shard in viewed.shards)
    if row is not None and not 0 <= row < count:
        raise SettingError(f"--row must be from 0 to {count - 1}")
    tokenizer = load_tokenizer(f"{output.url}/{manifest.prefix}{TOKENIZER}")
    rows = view_rows(output.url, viewed, tokenizer, row or 0, _FIRST_ROWS if row is None else 1)
    if as_json:
        totals = manifest.model_dump(exclude={"files", "shards"})
        shown = [one.to_json() for one in rows]
        say_json(totals | {"shards": len(manifest.shards), "fill": manifest.fill, "shown": shown})
        return
    say(f"{output.url}\n{summarize(output.url, manifest)}")
    print_rows(rows, REACH if row is None else None)


def show_faults(path: str, as_json: bool) -> bool:
    """Print what is wrong with an output, and return whether it is whole."""
    output, manifest = _finished(path)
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


def _finished(path: str) -> tuple[Output, Manifest]:
    output = Output.at(path)
    if manifest := read_manifest(output.url):
        return output, manifest
    if output.root.read(STATE) is not None:
        raise DataError(f"{output.url} is unfinished. Run its job again to finish it.")
    if output.root.read(LEDGER) is not None:
        raise DataError(f"{output.url} has lost its {MANIFEST}. Run its job again to repair it.")
    raise DataError(f"{output.url} holds no {MANIFEST}, so it is not a finished Tokenmill output.")
