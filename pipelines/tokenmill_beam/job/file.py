"""Reading a job from its file and `--set`, and saying where a wrong setting was written."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from tokenmill.errors import SettingError
from tokenmill_beam.job.reading.anchoring import anchor_paths
from tokenmill_beam.job.reading.explanations import explain
from tokenmill_beam.job.schema import DOTTED_KEYS, SECTIONS, Job
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.settings.yaml_values import Key, YamlError, plain_value, read_yaml

MAX_BYTES = 1 << 20
S = TypeVar("S", bound=Section)


class JobFile:
    """A job, and where each of its settings came from."""

    def __init__(
        self,
        job: str | os.PathLike[str] | Mapping[str, Any],
        overrides: Sequence[str] = (),
        tokenizer: str | None = None,
    ) -> None:
        """Read a job. Paths are taken from the file's folder, or for a dict from the working directory.

        `tokenizer` stands in where the job has none.
        """
        self._overridden: set[Key] = set()
        if isinstance(job, Mapping):
            self._name = "the job"
            self._lines: dict[Key, int] = {}
            values = as_if_read(job)
            anchor_paths(values, os.getcwd())
        else:
            self._name = os.fspath(job)
            values, self._lines = self._read()
            anchor_paths(values, os.path.dirname(os.path.abspath(job)))
        for override in overrides:
            self._override(values, override)
        if tokenizer and not values.get("tokenizer"):
            values["tokenizer"] = tokenizer
        try:
            self.job = Job.model_validate(_without_nulls(values))
        except ValidationError as error:
            raise SettingError("\n".join(map(self._with_place, explain(error)))) from None

    @contextlib.contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Add the line to errors about settings that only show once the tokenizer or the input is known."""
        try:
            yield
        except JobError as error:
            raise SettingError(self._with_place(error)) from error

    def _read(self) -> tuple[dict[str, Any], dict[Key, int]]:
        try:
            with open(self._name, encoding="utf-8-sig") as file:
                text = file.read(MAX_BYTES + 1)
            if len(text) > MAX_BYTES:
                raise SettingError(f"{self._name}: a job file may be at most 1 MiB")
            values, lines = read_yaml(text)
        except OSError as error:
            raise SettingError(f"can't read the job file {self._name}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise SettingError(f"{self._name}: a job file must be saved as UTF-8") from None
        except YamlError as error:
            raise SettingError(f"{self._name}, line {error.line}: {error}") from None
        if not isinstance(values, dict):
            raise SettingError(f"{self._name}: a job file is a map with the keys input, tokenizer and output")
        return values, lines

    def _override(self, values: dict[str, Any], override: str) -> None:
        name, equals, text = override.partition("=")
        if not equals:
            raise SettingError(f"--set takes key=value, such as layout.length=512, not {name!r}")
        key = _parts_of(name.strip())
        if key[0] == "clean" and len(key) > 1 and isinstance(values.get("clean"), list):
            self._override_step(values["clean"], name.strip(), text)
            return
        try:
            value = _override_value(key, text)
        except YamlError as error:
            raise SettingError(f"--set {name}: {error}") from None
        change = _nested(key, value)
        anchor_paths(change, os.getcwd())
        if key[:2] == ("input", "path") and len(key) == 3:
            _name_the_train_split(values)
        _apply(change, key, values)
        self._overridden.add(key)

    def _override_step(self, steps: list[Any], name: str, text: str) -> None:
        """Change a key in one map of a list, as `clean.2.min_chars` names it."""
        place, _, rest = name.removeprefix("clean.").partition(".")
        if not (place.isdecimal() and int(place) < len(steps) and rest):
            raise SettingError(f"--set {name}: clean is a list, so give a place in it from 0, as in clean.0.min_chars")
        alone = {"clean": steps[int(place)]}
        self._override(alone, f"clean.{rest}={text}")
        steps[int(place)] = alone["clean"]
        self._overridden.add(("clean", place, *_parts_of(f"clean.{rest}")[1:]))

    def _with_place(self, error: JobError) -> str:
        """The error, after the place where its key was written, or else the nearest key around it."""
        key = tuple(error.key.split("."))
        overridden_sections = {overridden[:1] for overridden in self._overridden}
        if key in overridden_sections:
            return f"--set {error}"
        while key:
            if key in self._overridden:
                return f"--set {error}"
            if key in self._lines:
                return f"{self._name}, line {self._lines[key]}: {error}"
            key = key[:-1]
        return f"{self._name}: {error}"


def settings(model: type[S], section: str, **values: Any) -> S:
    """One section of a job, from a Python caller's keywords."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise SettingError("\n".join(map(str, explain(error, (section,))))) from None


def as_if_read(value: Any) -> Any:
    """A copy of a caller's value, in the types that YAML gives."""
    if isinstance(value, Mapping):
        return {key: as_if_read(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_if_read, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parts_of(name: str) -> Key:
    """Split a dotted key. A third part is a name within a map, such as a kept field, and may have dots of its own."""
    if bound := re.fullmatch(r"(.*clean\.where\..+)\.(min|max|top)", name):
        return (*_parts_of(bound[1]), bound[2])
    if name.startswith("input.sources."):
        _, _, source, *rest = name.split(".", 3)
        inner = rest[0] if rest else ""
        inner_parts = inner.split(".", 2 if inner.startswith("clean.") else 1) if inner else []
        return ("input", "sources", source, *inner_parts)
    return tuple(name.split(".", 2))


def _override_value(key: Key, text: str) -> Any:
    """A `--set`'s value. Only lists, maps, quoted text and null are YAML, so a path or a pattern needs no quoting."""
    if text in ("", "~", "null"):
        return None
    if not text.startswith(("[", "{", "'", '"')):
        return plain_value(text, key)
    try:
        value, _ = read_yaml(text, key)
    except YamlError:
        if key == ("tokenizer", "pattern"):
            return text  # A regular expression may well begin with a bracket.
        raise
    return value


def _nested(key: Key, value: Any) -> Any:
    """The maps within maps that hold only this key."""
    for part in reversed(key):
        value = {part: value}
    return value


def _apply(change: dict[str, Any], key: Key, values: dict[str, Any]) -> None:
    """Copy what `change` holds at the key into `values`, and leave the key's siblings as they are."""
    *outer_parts, last_part = key
    for part in outer_parts:
        if not isinstance(values.get(part), dict):
            values[part] = {}
        values = values[part]
        change = change[part]
    values[last_part] = change[last_part]


def _name_the_train_split(values: dict[str, Any]) -> None:
    """Turn a path into `{train: path}`, so that it stays the training data when `--set` adds a split beside it."""
    section = values.get("input")
    if isinstance(section, dict) and isinstance(section.get("path"), str | list):
        section["path"] = {TRAIN: section["path"]}


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """Drop each valid key that is empty or `~`, so that it takes its default. An unknown key stays, to be refused."""
    kept = {}
    for name, section in values.items():
        if section is None and name in SECTIONS:
            continue
        if isinstance(section, dict):
            defaulted = {key for key in section if section[key] is None and f"{name}.{key}" in DOTTED_KEYS}
            section = {key: value for key, value in section.items() if key not in defaulted}
        kept[name] = section
    return kept
