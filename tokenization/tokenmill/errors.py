"""The mistakes a user can make, as exceptions whose message is all that needs showing."""

import difflib
from collections.abc import Iterable


class TokenmillError(Exception):
    """A failure whose message names the cause and the remedy."""


class SettingError(TokenmillError, ValueError):
    """A job or call that is wrong whatever the data holds. `setting` is the keyword to change, if it is one."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class DataError(TokenmillError, ValueError):
    """Input that can't be turned into rows."""


class RecordError(DataError):
    """A fault in one text of a batch. Callers that know where it came from add the file and line."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        return f"text {self.index}: {self.reason}"


class DryRun(Exception):
    """The signal that ends a job whose runner was only asked to check it."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence to append to an error about `name`: the nearest valid name, if there is one."""
    by_case = {choice.lower(): choice for choice in valid}
    nearest = difflib.get_close_matches(name.lower(), by_case, n=1, cutoff=0.5)
    return f" Did you mean {by_case[nearest[0]]!r}?" if nearest else ""
