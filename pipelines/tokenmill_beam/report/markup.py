"""The report's building blocks. Charts are plain elements and SVG lines, so they follow the page's width and theme."""

import html
from collections.abc import Iterable, Sequence

from tokenmill.wording import inert


def text(value: object) -> str:
    return html.escape(inert(str(value)))


def short(number: float) -> str:
    for suffix, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= unit * (10 if suffix == "k" else 0.9995):
            return f"{number / unit:.3g}{suffix}"
    return f"{number:,.0f}"


def section(title: str, note: str, body: str, *, wide: bool = False) -> str:
    return f'<section class="{"wide" * wide}"><h2>{text(title)}</h2><p class="note">{text(note)}</p>{body}</section>'


def table(head: Sequence[str], rows: Iterable[Sequence[object]], style: str = "numbers") -> str:
    def cells(tag: str, row: Sequence[object]) -> str:
        return "".join(f"<{tag}>{text(f'{cell:,}' if type(cell) is int else cell)}</{tag}>" for cell in row)

    lines = ([cells("th", head)] if head else []) + [cells("td", row) for row in rows]
    return f'<table class="{style}">' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def columns(
    counts: Sequence[int], tips: Sequence[str], ticks: dict[float, str], limit: tuple[int, str] | None = None
) -> str:
    """A histogram. Ticks are placed in units of bins. Bins from `limit` on are marked, behind a labelled line."""
    top, first_over = max(counts), len(counts) if limit is None else limit[0]
    bars = "".join(
        f'<i class="{"over" * (index >= first_over)}" title="{text(tip)}" '
        f'style="height:{max(100 * count / top, 1 if count else 0):.1f}%"></i>'
        for index, (count, tip) in enumerate(zip(counts, tips, strict=True))
    )
    if limit:
        side = "left" if 2 * first_over > len(counts) else "right"
        place = f"left:{100 * first_over / len(counts):.2f}%"
        bars += f'<b class="limit {side}" style="{place}"><span>{text(limit[1])}</span></b>'
    return _chart(bars, short(top), {place / len(counts): label for place, label in ticks.items()})


def curve(points: Sequence[tuple[float, float]], ticks: dict[float, str]) -> str:
    """A line through points in the unit square, on a scale up to 100%."""
    line = " ".join(f"{100 * x:.2f},{100 - 100 * y:.2f}" for x, y in points)
    shapes = f'<polygon points="0,100 {line} 100,100"/><polyline points="{line}"/>'
    return _chart(f'<svg viewBox="0 0 100 100" preserveAspectRatio="none">{shapes}</svg>', "100%", ticks)


def ranking(items: Sequence[tuple[str, float]]) -> str:
    top = max((share for _, share in items), default=1)
    rows = (
        f'<code>{text(label)}</code><div><i style="width:{100 * share / top:.1f}%"></i></div><span>{share:.1%}</span>'
        for label, share in items
    )
    return f'<div class="ranking">{"".join(rows)}</div>'


def _chart(plot: str, top: str, ticks: dict[float, str]) -> str:
    labels = "".join(f'<span style="left:{100 * place:.2f}%">{text(label)}</span>' for place, label in ticks.items())
    body = f'<em>{text(top)}</em><div class="plot"><div>{plot}</div></div><div class="ticks">{labels}</div>'
    return f'<div class="chart">{body}</div>'
