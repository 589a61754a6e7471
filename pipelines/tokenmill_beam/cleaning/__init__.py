"""The cleaning steps. Each is one module with a kind of `Cleaning`, and a line in this table."""

from pkgutil import resolve_name

from tokenmill_beam.cleaning.step import Cleaning

_TABLE = (
    "web.block_urls:BlockUrls",
    "web.extract:Extract",
    "web.language:Language",
    "where:Where",
    "web.rules:Rules",
    "web.score:Score",
    "functions:Function",
    "redact:Redact",
    "bounds:CharBounds",
    "bounds:TokenBounds",
    "exclude:Exclude",
    "not_in:NotIn",
    "repeated_lines:RepeatedLines",
    "duplicates:Duplicates",
)
STEPS: tuple[type[Cleaning], ...] = tuple(resolve_name(f"{__name__}.{line}") for line in _TABLE)
"""All steps, in the order in which they apply."""
