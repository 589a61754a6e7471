"""Conversations as ids and labels: a record's messages, through a chat template, to text with its trained parts."""

from tokenmill.errors import DataError


class Refused(DataError):
    """A conversation can't be used. The message says why, in words that can follow a record's place."""
