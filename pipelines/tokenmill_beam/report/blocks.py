"""What the report is made of, and its rendering. Each kind of block has a macro of its name in blocks.html."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from tokenmill.wording import inert
from tokenmill_beam.report.differences import Stretch
from tokenmill_beam.report.row_view import Cell

Ticks = Mapping[float, str]
"""Labels by their place on the axis, from 0 to 1."""


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]
    head: Sequence[str] = ()
    """The columns' titles. A table that has them is of numbers."""
    folded_as: str | None = None


class Bar(NamedTuple):
    height: float
    tip: str
    is_over: bool = False


class Limit(NamedTuple):
    place: float
    label: str


class Histogram(NamedTuple):
    bars: Sequence[Bar]
    top: str
    ticks: Ticks
    limit: Limit | None = None


class Curve(NamedTuple):
    points: Sequence[tuple[float, float]]
    """The curve's points, in the unit square."""
    ticks: Ticks
    top: str = "100%"


class Ranking(NamedTuple):
    shares: Sequence[tuple[str, float]]
    """Labels with their shares, the largest first."""


class ShownRow(NamedTuple):
    title: str
    note: str
    cells: Sequence[Cell]


class ShownRows(NamedTuple):
    rows: Sequence[ShownRow]


class ShownPair(NamedTuple):
    title: str
    sides: Sequence[tuple[str, Sequence[Stretch]]]
    """The two texts, each with its caption."""


class SideBySide(NamedTuple):
    pairs: Sequence[ShownPair]


def share_table(counts: Mapping[str, int], total: int) -> Table:
    """A table of counts of records, each with its share of a total."""
    rows = [(name, f"{count:,}", f"{count / total:.2%}") for name, count in counts.items()]
    return Table(rows, ("", "Records", "Share"))


class Panel(NamedTuple):
    title: str
    note: str
    body: Table | Histogram | Curve | Ranking | ShownRows | SideBySide
    is_wide: bool = False


def render(subtitle: str, tiles: Mapping[str, str], sections: Sequence[Panel | None]) -> str:
    return _page().render(subtitle=subtitle, tiles=tiles, sections=filter(None, sections))


@functools.cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.2f}"
    return environment.get_template("page.html")


def _without_controls(value: Any) -> Any:
    """Make a value's control characters inert. A macro's result is a subclass of str, and has been through here."""
    return inert(value) if type(value) is str else value
