"""Which members of an archive are read. A tar tells its names only as it goes, so some rules wait for its end."""

import io
from collections.abc import Iterator

from tokenmill.wording import some_of
from tokenmill_beam.sources.containers.archives import Member
from tokenmill_beam.sources.finding import names, numbered, rules, tables
from tokenmill_beam.sources.formats import BrokenFile

_MOST_BYTES_HELD = 16 << 20
_UNPACK = "Unpack it, and give a glob of the files to read"


class Selection:
    """A choice of members. `chosen` is `input.format`, and `fallback` the format of those whose names tell none."""

    def __init__(self, chosen: str | None, fallback: str, has_siblings: bool) -> None:
        """Begin an archive. `has_siblings` says whether other archives may hold the rest of its numbered shards."""
        self._has_siblings = has_siblings
        self._empty: dict[str, int] = {}
        self._chosen = chosen
        self._fallback = fallback
        self._sizes: dict[str, int] = {}
        self._read: rules.Formats = {}
        self._first_of_format: tuple[str, str] | None = None
        self._table: str | None = None
        self._has_data = False
        self._held: list[Member] = []
        """Notes and scripts, which are the data of a text corpus if nothing else comes."""
        self._size_of_notes = 0
        self.seen = 0

    def of(self, members: Iterator[Member]) -> Iterator[tuple[Member, str]]:
        """Yield the members to read, each with its format."""
        for member in members:
            self.seen += 1
            self._table = self._table or tables.table_marked_by(member.name)
            if not member.size and names.SHARD_NUMBER.search(member.name):
                self._empty[member.name] = 0
            if member.content is None or not member.size or names.is_never_data(member.name):
                continue
            if names.is_beside_data(member.name) or self._is_note_beside_others(member.name):
                yield from self._note(member)
            elif format_ := self._format_of(member.name):
                if format_ == "text":
                    yield from (self._taken(held, format_) for held in self._held if names.format_of(held.name))
                self._has_data = True
                self._held.clear()
                self._sizes[member.name] = member.size
                yield self._taken(member, format_)
        yield from self._released()
        self._check()

    def _is_note_beside_others(self, name: str) -> bool:
        """Whether to hold a note until the job or another member tells the format. A tar can't wait to see its data."""
        is_of_texts = "text" in (self._chosen, self._fallback, self._first_of_format and self._first_of_format[1])
        return names.is_titled_as_a_note(name) and not is_of_texts

    def _note(self, member: Member) -> Iterator[tuple[Member, str]]:
        assert member.content is not None
        self._sizes[member.name] = member.size
        may_be_data = self._fallback == "text" or (self._fallback == names.ARCHIVE and names.format_of(member.name))
        if self._has_data or not may_be_data:
            return
        self._size_of_notes += member.size
        if self._size_of_notes <= _MOST_BYTES_HELD:
            self._held.append(member._replace(content=io.BytesIO(member.content.read())))
            return
        yield from self._released()
        yield self._taken(member, "text")

    def _released(self) -> Iterator[tuple[Member, str]]:
        held, self._held = self._held, []
        return (self._taken(member, "text") for member in held)

    def _taken(self, member: Member, format_: str) -> tuple[Member, str]:
        if member.name in self._read:
            raise BrokenFile(f"it holds {member.name} twice, so its records may be read twice. {_UNPACK}")
        self._read[member.name] = format_
        return member, format_

    def _format_of(self, name: str) -> str | None:
        """A member's format, or None for data in another format than the chosen one."""
        own = names.suffixes(name).format
        if own is None:
            return self._fallback
        if self._chosen:
            return own if names.family(own) == names.family(self._chosen) else None
        self._first_of_format = self._first_of_format or (name, own)
        other, format_ = self._first_of_format
        if names.family(own) != names.family(format_):
            raise BrokenFile(f"it holds both {other} and {name}. Set input.format to pick {format_} or {own}")
        return own

    def _check(self) -> None:
        if self._table and "parquet" in self._read.values():
            raise BrokenFile(f"it holds {self._table}. {tables.ADVICE}")
        if twins := rules.twins(self._read):
            raise BrokenFile(f"it holds both {' and '.join(twins)}, so their records may be read twice. {_UNPACK}")
        if gap := numbered.gap_in(self._empty, self._read, may_be_a_range=self._has_siblings):
            raise BrokenFile(f"its member {gap}. {_UNPACK}")
        if doubtful := self._doubtful():
            raise BrokenFile(f"it holds {some_of(doubtful)}, which may or may not be data. {_UNPACK}")

    def _doubtful(self) -> list[str]:
        """What a folder would be refused for, or would leave unread. Archives within an archive are always data."""
        if not self._read and sum(self._sizes.values()) <= rules.MOST_BYTES_BESIDE_DATA:
            return []
        chosen = self._fallback if self._read and self._fallback != names.ARCHIVE else None
        inner = {name: format_ for name, format_ in self._read.items() if names.format_of(name)}
        picked = rules.pick(self._sizes, chosen) | inner
        return rules.possible_data(self._sizes, picked) or sorted(self._read.keys() - picked.keys())
