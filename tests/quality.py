"""datatrove's filters, as the independent answer for the quality rules."""

import functools

from datatrove.data import Document
from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)


@functools.cache
def filters_of(name):
    each = {
        "gopher_repetition": GopherRepetitionFilter(),
        "gopher_quality": GopherQualityFilter(),
        "c4": C4QualityFilter(),
        "fineweb_quality": FineWebQualityFilter(),
    }
    return (
        [each[name]]
        if name in each
        else list((each | {"c4": C4QualityFilter(filter_no_terminal_punct=False)}).values())
    )


def outcome(text, name="fineweb"):
    """The reason for which a text goes and None, or None and what it becomes."""
    document = Document(text, "")
    for one in filters_of(name):
        if (verdict := one.filter(document)) is not True:
            return verdict[1], None
    return None, document.text
