"""Rows on a terminal, token by token."""

import json
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.text import Text

from tokenmill.wording import visible
from tokenmill_beam.report.row_view import Cell, RowView
from tokenmill_run.cli.console import say

REACH = 30
"""How many tokens are shown at each end of a long segment."""

_MOST_CHARS = 400
_LEGEND = "Tokens are separated by │. ~ marks an ignored label, and ‖ a new segment."


def print_rows(rows: Sequence[RowView], reach: int | None) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for row in rows:
        others = "".join(f", {name} {str(value)[:80]}" for name, value in row.others.items())
        console.print(Text(f"\nRow {row.number}: {len(row.ids):,} ids{visible(others)}", "bold"))
        line = Text()
        for place, cell in enumerate(row.cells(reach)):
            if cell.opens_segment:
                line.append(" ‖ ", "bold magenta")
            elif place:
                line.append("│", "dim")
            line.append(_text(cell), _style(cell, place))
        console.print(line)
    console.print(Text(f"\n{_LEGEND}", "dim"))


def print_records(records: Mapping[int, Mapping[str, object]], is_whole: bool) -> None:
    for number, record in records.items():
        say(f"\nRow {number}")
        for name, value in record.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            is_cut = not is_whole and len(text) > _MOST_CHARS
            say(visible(f"  {name}: {text[:_MOST_CHARS]}…" if is_cut else f"  {name}: {text}"))


def _text(cell: Cell) -> str:
    if cell.kind == "padding":
        return f"{visible(cell.text)} (padding)"
    return f"~{visible(cell.text)}" if cell.is_ignored else visible(cell.text)


def _style(cell: Cell, place: int) -> str:
    if cell.is_ignored:
        return "red"
    if cell.kind == "token":
        return "green" if place % 2 else "cyan"
    return "bold yellow" if cell.kind == "special" else "dim"
