"""What the report is made of, and its rendering. Each kind of block has a macro in blocks.html."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from tokenmill.wording import inert
from tokenmill_beam.report.differences import Stretch
from tokenmill_beam.report.row_view import Cell

Ticks = Mapping[float, str]
"""Labels by their place on the axis, from 0 to 1."""


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]
    head: Sequence[str] = ()
    """With one, the table is of numbers."""
    folded_as: str | None = None
    macro = "table"


class Bar(NamedTuple):
    height: float
    tip: str
    is_over: bool = False


class Limit(NamedTuple):
    place: float
    label: str


@dataclass(frozen=True)
class Histogram:
    bars: Sequence[Bar]
    top: str
    ticks: Ticks
    limit: Limit | None = None
    macro = "histogram"


@dataclass(frozen=True)
class Curve:
    points: Sequence[tuple[float, float]]
    """In the unit square."""
    ticks: Ticks
    macro = "curve"


@dataclass(frozen=True)
class Ranking:
    shares: Sequence[tuple[str, float]]
    """The largest first."""
    macro = "ranking"


class ShownRow(NamedTuple):
    title: str
    note: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class ShownRows:
    rows: Sequence[ShownRow]
    macro = "rows"


class ShownPair(NamedTuple):
    title: str
    sides: Sequence[tuple[str, Sequence[Stretch]]]
    """Each with its caption."""


@dataclass(frozen=True)
class SideBySide:
    pairs: Sequence[ShownPair]
    macro = "pairs"


class Section(NamedTuple):
    title: str
    note: str
    body: Table | Histogram | Curve | Ranking | ShownRows | SideBySide
    is_wide: bool = False


def render(subtitle: str, tiles: Mapping[str, str], sections: Sequence[Section]) -> str:
    return _page().render(subtitle=subtitle, tiles=tiles, sections=sections)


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
    """What a macro gives is a subclass of str, and has been through here already."""
    return inert(value) if type(value) is str else value
