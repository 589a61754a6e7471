"""Draw docs/benchmarks.svg from the first table of docs/benchmarks.md."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW = re.compile(r"\| (?P<job>[^|]+) \| (?P<ours>[\d.]+) s[^|]*\| (?P<peer>[^|]+) \| (?P<theirs>[\d.]+) s")

WIDTH = 820
MARGIN = 16
TOP = 52
ROW_HEIGHT = 42
BAR_HEIGHT = 14
BARS_LEFT = 290
LONGEST_BAR = 300
OURS = "#1f6feb"
THEIRS = "#afb8c1"


def rows_in(page):
    section = page.partition("## Beside the fastest peer")[2].partition("\n## ")[0]
    return [row.groupdict() for row in ROW.finditer(section)]


def text(x, y, content, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{escape(content.replace("`", ""))}</text>'


def bar(y, share, colour, label):
    width = LONGEST_BAR * share
    yield f'<rect x="{BARS_LEFT}" y="{y}" width="{width:.0f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'
    yield text(BARS_LEFT + width + 6, y + BAR_HEIGHT - 2, label)


def chart(rows):
    height = TOP + ROW_HEIGHT * len(rows) + MARGIN // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"',
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        text(MARGIN, 28, "Whole jobs on 2 cores. Shorter is faster, and each pair has its own scale.", "bold"),
    ]
    for number, row in enumerate(rows):
        y = TOP + ROW_HEIGHT * number
        longest = max(float(row["ours"]), float(row["theirs"]))
        parts.append(text(MARGIN, y + BAR_HEIGHT + 5, row["job"]))
        parts += bar(y, float(row["ours"]) / longest, OURS, f"{row['ours']} s, Tokenmill")
        parts += bar(y + BAR_HEIGHT + 2, float(row["theirs"]) / longest, THEIRS, f"{row['theirs']} s, {row['peer']}")
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "benchmarks.svg").write_text(chart(rows_in((DOCS / "benchmarks.md").read_text())))
