"""What a label means, and which classes some labels make. There is one rule for all formats and sources."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from tokenmill.errors import DataError
from tokenmill.layouts.labels import IGNORED
from tokenmill.wording import some_of
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import NO_CLASS

MOST_CLASSES = 100_000
UNLABELLED = -1
"""The number that `datasets` has for a record without a class, as in a test split."""
WITHOUT_CLASS = (NO_CLASS, str(UNLABELLED), str(IGNORED))

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,100}")
_PADDED = re.compile(r"[-+]?0[0-9]")
_WITH_COMMAS = re.compile(r"[-+]?[0-9.]+(, ?[0-9.]+)+")
_MISSING = re.compile(r"#?n/?a|<na>|nan|null|none|-?inf(inity)?|[-?.]", re.IGNORECASE)
_LIST = re.compile(r"""[\[({]\s*([-0-9"'].*)?[\])}]""")


def meaning_of(label: str, keeps_numbers: bool = False) -> str:
    """The canonical form of a label: True is true, and 1.0 is 1. A code such as 007 is only itself."""
    label = label.strip()
    if label.lower() in ("true", "false"):
        return label.lower()
    if keeps_numbers or not _NUMBER.fullmatch(label) or _PADDED.match(label):
        return label
    digits = f"{Decimal(label):f}"
    number = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "0" if number == "-0" else number


class ClassNames:
    """A lookup of the class that a label stands for."""

    def __init__(self, classes: Sequence[str], takes_positions: bool, keeps_numbers: bool) -> None:
        """Index the classes. With `takes_positions`, a number is a class's place, unless some names are numbers."""
        self._classes = frozenset(classes)
        self._keeps_numbers = keeps_numbers
        self._by_meaning = dict.fromkeys(WITHOUT_CLASS, NO_CLASS)
        if takes_positions and not any(map(_NUMBER.fullmatch, classes)):
            self._by_meaning |= {str(place): name for place, name in enumerate(classes)}
        counts = Counter(map(self._folded, classes))
        self._by_meaning |= {self._folded(name): name for name in classes if counts[self._folded(name)] == 1}

    def name_of(self, label: str) -> str | None:
        """A label's class: NO_CLASS for a record without one, and None for a label that is none of the classes."""
        exact = next((one for one in (label, label.strip()) if one in self._classes), None)
        return self._by_meaning.get(self._folded(label)) if exact is None else exact

    def _folded(self, label: str) -> str:
        return _caseless(meaning_of(label, self._keeps_numbers))


def have_fractions(labels: Sequence[str]) -> bool:
    """Whether most are numbers, and not all of those are whole."""
    numbers = [label for label in map(str.strip, labels) if _NUMBER.fullmatch(label)]
    return 2 * len(numbers) > len(labels) and not all(float(number).is_integer() for number in numbers)


def are_floats(labels: Sequence[str]) -> bool:
    """Whether most are numbers, and none of those is written as a whole one."""
    numbers = [label for label in map(str.strip, labels) if _NUMBER.fullmatch(label)]
    return 2 * len(numbers) > len(labels) and not any(map(_WHOLE_NUMBER.fullmatch, numbers))


def are_whole_numbers(labels: Iterable[str]) -> bool:
    return all(_WHOLE_NUMBER.fullmatch(meaning_of(label)) for label in labels)


def classes_among(names: Collection[str], are_classes: bool, are_text: bool) -> tuple[str, ...] | None:
    """The classes that some labels make, in order, or None if they are scores. Ambiguous labels are refused.

    `are_classes` is the job's word for it, and `are_text` says that a format with numbers holds them as text.
    """
    if not are_classes:
        if _are_scores(names, are_text):
            return None
        _refuse_several_values(names)
    if len(names) > MOST_CLASSES:
        raise DataError(f"there are over {MOST_CLASSES:,} different labels. For a text to be written, use input.target")
    _refuse_ambiguous(names, are_classes)
    return _in_order(names)


def _are_scores(names: Collection[str], is_text: bool) -> bool:
    numbers = sorted(filter(_NUMBER.fullmatch, names))
    decimals = [number for number in numbers if not _WHOLE_NUMBER.fullmatch(number)]
    if not decimals or 2 * len(numbers) <= len(names):
        return False
    if not is_text and len(numbers) == len(names):
        return True
    if is_text and len(set(map(float, decimals))) < len(decimals):
        return False  # Only codes tell 250.0 from 250.00.
    raise JobError(
        "input.label_type",
        f"is needed, as labels such as {decimals[0]!r} may be scores or the names of classes. "
        "Set it to score or to class, or list input.classes",
    )


def _refuse_several_values(names: Collection[str]) -> None:
    advice = "If these are the names of classes, list input.classes"
    if lists := sorted(filter(_LIST.fullmatch, names)):
        reason = f"holds lists, such as {lists[0][:40]!r}, as texts"
        remedy = "For several classes as JSON in a CSV file, set input.label_type: classes. Parse others in input.map"
        raise JobError("input.label", f"{reason}. {remedy}. {advice}")
    if with_commas := sorted(filter(_WITH_COMMAS.fullmatch, names)):
        reason = f"holds {with_commas[0][:40]!r}, which may be a score or a list"
        raise JobError("input.label", f"{reason}. Write scores with a decimal point. {advice}")


def _refuse_ambiguous(names: Collection[str], are_stated: bool) -> None:
    def refusal(reason: str) -> JobError:
        return JobError("input.classes", f"is needed, as {reason}")

    if str(UNLABELLED) in names:
        raise refusal("-1 may mean unlabelled, or be a class such as negative. List the classes, with -1 if it is one")
    first_names: dict[object, str] = {}
    for name in sorted(names):
        parts = [name] if are_stated else re.split(r"\s*[,;|]\s*", name)
        first = first_names.setdefault(tuple(sorted(map(_caseless, parts))), name)
        if first != name:
            raise refusal(f"{first[:40]!a} and {name[:40]!a} may be one class or two. List each class once")
    words = sorted(name for name in names if not _NUMBER.fullmatch(name))
    numbers = set(names).difference(words)
    if numbers and words and all(_MISSING.fullmatch(word) for word in words):
        raise refusal(f"{words[0]!r} may mean unlabelled, or be a class. List the classes, with it if it is one")
    if len(words) > 1 and numbers and numbers <= set(map(str, range(len(words)))):
        doubt = f"the numbers {some_of(sorted(numbers))} may stand for {some_of(words)}"
        raise refusal(f"{doubt}. List the classes in order")


def _in_order(names: Collection[str]) -> tuple[str, ...]:
    """The classes in order. Whole numbers from 0 keep their values, others sort as numbers, and names as text."""
    if not all(map(_WHOLE_NUMBER.fullmatch, names)):
        return tuple(sorted(names))
    ordered = sorted(names, key=lambda name: (int(name), name))
    if ordered[:1] != ["0"] or any(map(_PADDED.match, names)):
        return tuple(ordered)
    if int(ordered[-1]) >= MOST_CLASSES:
        raise JobError("input.classes", f"is needed, as the labels run from 0 to {ordered[-1]}. List those that occur")
    return tuple(map(str, range(int(ordered[-1]) + 1)))


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())
