"""The cleaning steps. Each is one module with a `Step` or a `CorpusStep`, and a line in this table."""

from tokenmill_beam.cleaning.bounds import CharBounds, TokenBounds
from tokenmill_beam.cleaning.duplicates import Duplicates
from tokenmill_beam.cleaning.exclude import Exclude
from tokenmill_beam.cleaning.functions import Function
from tokenmill_beam.cleaning.step import Cleaning
from tokenmill_beam.cleaning.where import Where

STEPS: tuple[type[Cleaning], ...] = (
    Where,
    Function,
    CharBounds,
    TokenBounds,
    Exclude,
    Duplicates,
)
"""In the order in which they apply."""
