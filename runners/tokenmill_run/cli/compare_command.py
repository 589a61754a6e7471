"""`tokenmill compare`."""

from collections.abc import Sequence

from tokenmill.loading.loader import load_tokenizer
from tokenmill.wording import visible
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.job.schema import tokenizer_of
from tokenmill_beam.planning.plan import prepare
from tokenmill_beam.report.comparison import Comparison, compare
from tokenmill_run.cli.console import say, say_json

_HEAD = ("Source", "Tokenizer", "Bytes/token", "Tokens/word", "Unknown")


def show_comparison(file: JobFile, names: Sequence[str], as_json: bool) -> None:
    tokenizers = {name: load_tokenizer(name) for name in names}
    with file.naming_lines():
        results = list(compare(prepare(file.job, tokenizer_of(file.job)), tokenizers))
    if as_json:
        say_json({"results": [one._asdict() for one in results]})
        return
    rows = [_HEAD, *map(_cells, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [(str.ljust if place < 2 else str.rjust)(cell, widths[place]) for place, cell in enumerate(row)]
        say("  ".join(cells if file.job.input.sources else cells[1:]))


def _cells(result: Comparison) -> tuple[str, ...]:
    figures = ((result.bytes_per_token, ".2f"), (result.tokens_per_word, ".2f"), (result.unknown_share, ".2%"))
    shown = ("" if figure is None else format(figure, style) for figure, style in figures)
    return result.source, visible(result.tokenizer), *shown
