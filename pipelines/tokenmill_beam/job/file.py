"""Reading a job from its file and `--set`, and saying where a wrong setting was written."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from tokenmill.errors import SettingError, suggest
from tokenmill.loading.files import is_hub_id
from tokenmill_beam.job.schema import Job, Section
from tokenmill_beam.job.values import JobError
from tokenmill_beam.job.yaml_values import Key, YamlError, read_yaml

MAX_BYTES = 1 << 20
S = TypeVar("S", bound=Section)

SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Job.model_fields.items()}
_KEYS = [f"{section}.{key}" for section, model in SECTIONS.items() for key in model.model_fields]


class JobFile:
    """A job, and where each of its settings came from."""

    def __init__(self, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> None:
        self._name = os.fspath(path)
        self._set: set[Key] = set()
        values, self._lines = self._read()
        _anchor_paths(values, os.path.dirname(os.path.abspath(path)))
        for override in overrides:
            self._override(values, override)
        try:
            self.job = Job.model_validate(_without_nulls(values))
        except ValidationError as error:
            raise SettingError("\n".join(map(self._place, _explain(error)))) from None

    @contextlib.contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Add the line to errors about settings that only show once the tokenizer or the input is known."""
        try:
            yield
        except JobError as error:
            raise SettingError(self._place(error)) from error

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
        key = tuple(name.strip().split(".", 2))
        if not equals:
            raise SettingError(f"--set takes key=value, such as layout.length=512, not {name!r}")
        try:
            # Only lists, maps, quoted text and null are read as YAML, so a path or a pattern needs no second quoting.
            value = read_yaml(text)[0] if text[:1] in "[{'\"" or text in ("~", "null") else text
        except YamlError as error:
            if key != ("tokenizer", "pattern"):
                raise SettingError(f"--set {name}: {error}") from None
            value = text
        change: Any = value
        for part in reversed(key):
            change = {part: change}
        _anchor_paths(change, os.getcwd())
        for part in key[:-1]:
            if not isinstance(values.get(part), dict):
                values[part] = {}
            values, change = values[part], change[part]
        values[key[-1]] = change[key[-1]]
        self._set.add(key)

    def _place(self, error: JobError) -> str:
        key = tuple(error.key.split("."))
        for known in (key[:size] for size in range(len(key), 0, -1)):
            if known in self._set or any(other[: len(key)] == key for other in self._set if len(key) == 1):
                return f"--set {error}"
            if known in self._lines:
                return f"{self._name}, line {self._lines[known]}: {error}"
        return f"{self._name}: {error}"


def settings(model: type[S], section: str, **values: Any) -> S:
    """One section of a job, from a Python caller's keywords."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise SettingError("\n".join(map(str, _explain(error, (section,))))) from None


def _anchor_paths(values: dict[str, Any], folder: str) -> None:
    def anchored(path: Any, hub: bool) -> Any:
        if isinstance(path, list):
            return [anchored(item, hub) for item in path]
        if not isinstance(path, str) or "://" in path or not path.strip():
            return path
        local = os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
        return path if hub and is_hub_id(path) and not os.path.exists(local) else local

    if isinstance(values.get("tokenizer"), str):
        values["tokenizer"] = {"path": values["tokenizer"]}
    for section in ("input", "tokenizer", "output"):
        if isinstance(values.get(section), dict) and "path" in values[section]:
            values[section]["path"] = anchored(
                values[section]["path"],
                hub=section == "tokenizer" and values[section].get("kind", "pretrained") == "pretrained",
            )


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """A valid key that is left empty, or set to `~`, takes its default."""
    return {
        name: {key: value for key, value in section.items() if value is not None or f"{name}.{key}" not in _KEYS}
        if isinstance(section, dict)
        else section
        for name, section in values.items()
        if section is not None or name not in SECTIONS
    }


def _explain(error: ValidationError, within: Key = ()) -> list[JobError]:
    problems = error.errors()
    # A misspelt key also makes the right one missing, and a wrong item makes its list too short.
    causes = [problem for problem in problems if problem["type"] not in ("missing", "too_short")]
    return [_explain_one(dict(problem), (*within, *map(str, problem["loc"]))) for problem in causes or problems]


def _explain_one(problem: dict[str, Any], key: Key) -> JobError:
    cause, value, name = problem.get("ctx", {}).get("error"), problem["input"], ".".join(key)
    if isinstance(cause, JobError):
        return cause
    match problem["type"]:
        case "extra_forbidden":
            siblings = list(SECTIONS[key[0]].model_fields if len(key) > 1 else SECTIONS)
            elsewhere = " or ".join(known for known in _KEYS if known.endswith(f".{key[-1]}"))
            hint = f" Did you mean {elsewhere}?" if elsewhere else suggest(key[-1], siblings)
            return JobError(name, "unknown key." + (hint or f" The keys here are {', '.join(siblings)}."))
        case "missing":
            return JobError(name, "is required")
        case "literal_error":
            choices = problem["ctx"]["expected"]
            return JobError(name, f"must be {choices}, not {value!r}." + suggest(str(value), choices.split("'")[1::2]))
        case "model_type":
            return JobError(name, f"must be a map, such as {{{next(iter(SECTIONS[key[0]].model_fields))}: ...}}")
        case "bool_parsing":
            return JobError(name, f"must be true or false, not {value!r}")
        case "value_error":
            return JobError(name, str(cause))
    shown = f", not {value!r}" if isinstance(value, str | int | float) and key[0] != "runner" else ""
    return JobError(name, problem["msg"].replace("Input should", "must").replace("Tuple", "it") + shown)
