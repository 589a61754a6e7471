"""The headers that stand amid the rows of CSV files which were joined."""

from tokenmill_beam.sources.formats import BrokenFile
from tokenmill_beam.sources.formats.csv.header import Header, plain_name


class LaterHeaders:
    """A test that tells a header from a row by its names, in any letter case and order.

    Attributes:
        anchor: The name that any header of these records has, which is that of the text's column.
    """

    def __init__(self, header: Header, text_place: int) -> None:
        self._names = _without_blank_end(list(map(plain_name, header.names)))
        self._known = frozenset(filter(None, self._names))
        self.anchor = plain_name(header.names[text_place])

    def is_repeat(self, cells: list[str], line: int) -> bool:
        """Whether a row is the header again. One with other columns is refused, as later rows would be misread."""
        has_mark = cells[0].startswith("\ufeff")
        first = cells[0][1:].strip('"') if has_mark else cells[0]  # After the mark, the reader took quotes for text.
        # With one column, only a byte-order mark tells the header from a text that happens to be its name.
        if len(self._names) == 1 and not has_mark:
            return False
        longest = 4 * len(self.anchor) + 8
        if not any(len(cell) < longest and plain_name(cell) == self.anchor for cell in (first, *cells[1:])):
            return False
        names = _without_blank_end(list(map(plain_name, (first, *cells[1:]))))
        if names == self._names:
            return True
        shared = len(self._known.intersection(names))
        if shared > 1 and 2 * shared >= min(len(names), len(self._known)):
            raise BrokenFile(
                f"line {line} is a second header, with other columns or in another order. "
                "If files were joined, give them apart"
            )
        return False


def _without_blank_end(names: list[str]) -> list[str]:
    while len(names) > 1 and not names[-1]:
        names.pop()
    return names
