"""The command that finds the records of a row, and the rows of a record."""

from typing import Any

from tokenmill.errors import SettingError
from tokenmill.wording import counted, visible
from tokenmill_beam.report.trace import Tracer
from tokenmill_run.cli.console import say, say_json

_MOST_ROWS_SHOWN = 20
_USUAL_REASONS = {
    "dropped": ": it was empty, too long for the layout, or had nothing to train on",
    "unused": ": the budget of tokens had no room for it",
}


def show_trace(
    path: str, row: int | None, split: str | None, record: str | None, id_: str | None, text: str | None, as_json: bool
) -> None:
    if sum(one is not None for one in (row, record, id_, text)) != 1:
        raise SettingError("give one of --row, --record, --id and --text")
    if split is not None and row is None:
        raise SettingError("--split only applies with --row")
    tracer = Tracer(path)
    if row is not None:
        found = tracer.row(row, split)
        lines = [f"Row {row}, in {found['split']}:", *(f"  {_ids(one)}: {_record(one)}" for one in found["segments"])]
    elif text is not None:
        found = tracer.text(text)
        lines = [f"Row {one['row']}, in {one['split']}: {_record(one)}" for one in found["matches"]]
        lines.append("There are more." if found["has_more"] else f"It was found in {counted(len(lines), 'segment')}.")
    else:
        found = tracer.id(id_) if record is None else tracer.record(*_file_and_line(record))
        lines = [line for one in (found, *found["others"]) for line in _fate(one)]
    if as_json:
        say_json(found)
    else:
        say("\n".join(map(visible, lines)))


def _file_and_line(record: str) -> tuple[str, int]:
    file, _, line = record.rpartition(":")
    if not (file and line.isdecimal()):
        raise SettingError("--record takes a file and a line, such as part-1.jsonl:17")
    return file, int(line)


def _ids(segment: dict[str, Any]) -> str:
    return f"{counted(segment['length'], 'id')} from {segment['start']:,}" if segment["length"] else "all of it"


def _record(record: dict[str, Any]) -> str:
    named = "".join(f", {key} {record[key]}" for key in ("id", "source") if record[key] is not None)
    return f"{record['file']}, line {record['line']}{named}"


def _fate(record: dict[str, Any]) -> list[str]:
    reason = f": {record['reason']}" if record.get("reason") else _USUAL_REASONS.get(record["fate"], "")
    match = f", for {record['matched_file']}, line {record['matched_line']}" if record.get("matched_file") else ""
    rows = [f"  Row {one['row']}, in {one['split']}: {_ids(one)}" for one in record["rows"]]
    if len(rows) > _MOST_ROWS_SHOWN:
        rows[_MOST_ROWS_SHOWN:] = [f"  And {len(rows) - _MOST_ROWS_SHOWN:,} more"]
    return [f"{_record(record)} was {record['fate']}{reason}{match}.", *rows]
