"""The special tokens that a tokenizer puts around one text, or a pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

from tokenmill.errors import SettingError

FIRST = -1
SECOND = -2


class Slot(NamedTuple):
    id: int
    """A special token's id, or FIRST or SECOND for the ids of a text."""
    type_id: int = 0

    @property
    def is_text(self) -> bool:
        return self.id in (FIRST, SECOND)


@dataclass(frozen=True)
class Template:
    single: tuple[Slot, ...] = (Slot(FIRST),)
    pair: tuple[Slot, ...] = (Slot(FIRST), Slot(SECOND, 1))

    @classmethod
    def read(cls, steps: Sequence[dict[str, Any]]) -> Self:
        """Read the template from the post-processors of a tokenizer.json."""
        match [step for step in steps if step["type"] != "ByteLevel"]:
            case []:
                return cls()
            case [{"type": "BertProcessing", "cls": [_, begin], "sep": [_, end]}]:
                single = (Slot(begin), Slot(FIRST), Slot(end))
                return cls(single, (*single, Slot(SECOND, 1), Slot(end, 1)))
            case [{"type": "RobertaProcessing", "cls": [_, begin], "sep": [_, end]}]:
                single = (Slot(begin), Slot(FIRST), Slot(end))
                return cls(single, (*single, Slot(end), Slot(SECOND), Slot(end)))
            case [{"type": "TemplateProcessing"} as step]:
                template = cls(tuple(_slots(step, "single")), tuple(_slots(step, "pair")))
                if [slot.id for slot in template.single if slot.is_text] == [FIRST]:
                    return template
        raise SettingError("its post-processor is not one template with one place for the text")

    @property
    def prefix(self) -> tuple[int, ...]:
        ids = tuple(slot.id for slot in self.single)
        return ids[: ids.index(FIRST)]

    @property
    def suffix(self) -> tuple[int, ...]:
        return tuple(slot.id for slot in self.single[len(self.prefix) + 1 :])

    @property
    def separates_texts(self) -> bool:
        return not any(one.is_text and other.is_text for one, other in pairwise(self.pair))

    def with_first(self, id_: int | None, is_wanted: bool) -> Self:
        """The template with or without a token at the beginning."""
        if id_ is None or (id_ in self.prefix) == is_wanted:
            return self
        if is_wanted:
            return type(self)((Slot(id_), *self.single), _before_second(Slot(id_, 1), (Slot(id_), *self.pair)))
        before = tuple(Slot(other) for other in self.prefix if other != id_)
        pair = self.pair if id_ in self.suffix else tuple(slot for slot in self.pair if slot.id != id_)
        return type(self)(before + self.single[len(self.prefix) :], pair)

    def with_last(self, id_: int | None, is_wanted: bool) -> Self:
        """The template with or without a token at the end."""
        if id_ is None or (id_ in self.suffix) == is_wanted:
            return self
        if is_wanted:
            after_first = [slot.id for slot in self.pair].index(FIRST) + 1
            pair = (*self.pair[:after_first], Slot(id_), *self.pair[after_first:], Slot(id_, 1))
            return type(self)((*self.single, Slot(id_)), pair)
        after = tuple(Slot(other) for other in self.suffix if other != id_)
        pair = self.pair if id_ in self.prefix else tuple(slot for slot in self.pair if slot.id != id_)
        return type(self)(self.single[: len(self.prefix) + 1] + after, pair)

    def with_id(self, old: int, new: int) -> Self:
        """The template with one token in the place of another."""

        def replaced(slots: tuple[Slot, ...]) -> tuple[Slot, ...]:
            return tuple(slot._replace(id=new) if slot.id == old else slot for slot in slots)

        return type(self)(replaced(self.single), replaced(self.pair))

    def apply(self, first: list[int], second: list[int] | None = None) -> list[int]:
        texts = {FIRST: first, SECOND: second or []}
        ids: list[int] = []
        for slot in self.single if second is None else self.pair:
            ids += texts[slot.id] if slot.is_text else [slot.id]
        return ids


def _before_second(new: Slot, pair: tuple[Slot, ...]) -> tuple[Slot, ...]:
    place = [slot.id for slot in pair].index(SECOND)
    return (*pair[:place], new, *pair[place:])


def _slots(step: dict[str, Any], which: str) -> Iterator[Slot]:
    for item in step[which]:
        match item:
            # `tokenizers` 0.2x writes the first form of each, and 1.x the second.
            case {"Sequence": {"id": text}} | {"seq": text}:
                type_id = item.get("Sequence", item).get("type_id", 0)
                yield Slot(FIRST if text == "A" else SECOND, type_id)
            case {"SpecialToken": {"id": name, "type_id": type_id}}:
                yield from (Slot(id_, type_id) for id_ in step["special_tokens"][name]["ids"])
            case _:
                yield from (Slot(id_, item.get("type_id", 0)) for id_ in item["ids"])
