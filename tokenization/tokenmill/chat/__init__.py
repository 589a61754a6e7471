"""Conversations as ids and labels: a record's messages, through a chat template, to text with its trained parts."""

from tokenmill.errors import DataError


class Refused(DataError):
    """A conversation that can't be used. The message says why, in words that can follow a record's place.

    Attributes:
        reason: The same without any value from the record, so that it may be stored and passed on.
        setting: The keyword that settles it, where the fault lies with the settings and not with the record.
    """

    def __init__(self, reason: str, in_full: str | None = None, setting: str | None = None) -> None:
        super().__init__(in_full or reason)
        self.reason = reason
        self.setting = setting
