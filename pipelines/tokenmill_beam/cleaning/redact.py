"""`redact`: fixed stand-ins for e-mail and IP addresses, from the ranges that are reserved for examples."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.kernels.arrays import arrow, view
from tokenmill_beam.cleaning.step import KEPT, Step, Verdicts
from tokenmill_beam.offload import offload
from tokenmill_beam.records.batch import Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import Distinct, JobError, OneOrMore
from tokenmill_beam.shapes.shape import Shape

_LETTER = "A-Za-zÀ-ÖØ-öø-ӿ"
"""Latin, Greek and Cyrillic. A script without spaces would lose the words around an address."""
_LOCAL = f"{_LETTER}0-9_%+\\-"
_NOT_AFTER_A_GROUP = "".join(rf"(?<!\b[0-9a-f]{{{digits}}}:)" for digits in range(1, 5))
"""So that the end of a key's fingerprint is no address."""


class _Address(NamedTuple):
    hint: re.Pattern[str]
    """A quick pattern, which Arrow takes too, that matches within every such address."""
    pattern: re.Pattern[str]
    stand_in: Callable[[re.Match[str]], str]

    def redacted(self, text: str) -> str:
        """The text with stand-ins. The slow pattern sees only the lines that have a hint."""
        pieces = []
        done = 0
        while hint := self.hint.search(text, done):
            start = text.rfind("\n", 0, hint.start()) + 1
            end = text.find("\n", hint.end()) + 1 or len(text)
            pieces += [text[done:start], self.pattern.sub(self.stand_in, text[start:end])]
            done = end
        return "".join([*pieces, text[done:]])


def _for_ip(found: re.Match[str]) -> str:
    """The stand-in, unless it only looks like an address, as a time or `a::b` does."""
    if found["v4"]:
        return "192.0.2.1" if all(int(part) < 256 for part in found[0].split(".")) else found[0]
    try:
        ipaddress.IPv6Address(found[0])
    except ValueError:
        return found[0]
    groups = list(filter(None, found[0].split(":")))
    return "2001:db8::1" if len(groups) > 2 or re.fullmatch(r"[23]\w{3}|fe80", groups[0], re.IGNORECASE) else found[0]


_ADDRESSES = {
    "email": _Address(
        re.compile(r"@[^\s@.]+\."),
        re.compile(
            rf"(?<![{_LOCAL}])[{_LOCAL}][{_LOCAL}.']{{0,255}}+@(?:[{_LETTER}0-9-]{{1,63}}\.){{1,8}}[{_LETTER}]{{2,24}}"
        ),
        lambda found: "email@example.com",
    ),
    "ip": _Address(
        re.compile(r"\.[0-9]+\.[0-9]+\.[0-9]|:[0-9A-Fa-f]{1,4}:|::[0-9A-Fa-f]"),
        re.compile(
            r"(?<![a-z\d])(?<!\w\.)(?P<v4>\d{1,3}(?:\.\d{1,3}){3})(?!\w|\.\d)"
            rf"|(?<!\w)(?<!::){_NOT_AFTER_A_GROUP}[0-9a-f]{{1,4}}(?:::?[0-9a-f]{{1,4}}){{1,7}}(?:::)?(?!\w|:[\w:]|\.\d)",
            re.ASCII | re.IGNORECASE,
        ),
        _for_ip,
    ),
}


class RedactKeys(Section):
    redact: Annotated[tuple[Literal["email", "ip"], ...], OneOrMore, Distinct] = ()
    """The addresses that become `email@example.com`, and `192.0.2.1` or `2001:db8::1`."""


class Redact(Step):
    keys = RedactKeys
    is_per_source = True
    rewrites = True
    reasons = ()

    def check_shape(self, shape: Shape) -> None:
        if not shape.can_be_rewritten:
            raise JobError(
                "clean.redact", f"rewrites text, and those of input.{shape.chosen_by[0]} can only be filtered"
            )

    def apply(self, batch: Batch) -> Verdicts:
        bad: dict[int, str] = {}
        for kind in self.settings.redact:
            hint = _ADDRESSES[kind].hint.pattern
            has_hint = view(pc.match_substring_regex(batch.contents, hint).cast(pa.int8()), np.bool_)
            has_hint = has_hint | batch.shape.is_rendered  # A conversation holds more than it says.
            if has_hint.any():
                places = np.flatnonzero(has_hint), np.flatnonzero(~has_hint)
                hinted, others = map(batch.take, places)
                redacted, spoilt = offload(hinted.table.nbytes, _redacted, hinted, kind)
                bad = {int(places[0][place]): reason for place, reason in spoilt.items()} | bad
                tables = [redacted, others.table]
                batch = replace(batch, table=pa.concat_tables(tables).take(arrow(np.argsort(np.concatenate(places)))))
        return Verdicts(np.full(len(batch), KEPT, np.int16), batch, bad=bad)


def _redacted(batch: Batch, kind: str) -> tuple[pa.Table, dict[int, str]]:
    redacted, bad = batch.rewrite(_ADDRESSES[kind].redacted)
    return redacted.table, bad
