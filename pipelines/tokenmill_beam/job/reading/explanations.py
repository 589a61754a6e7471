"""Pydantic's complaints about a job, in the words of a job file."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from tokenmill.errors import suggest
from tokenmill_beam.job.schema import DOTTED_KEYS, SECTIONS, Job
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.settings.yaml_values import Key

_OTHER_TOOLS_LENGTH = re.compile(r"(max_)?(seq|sequence|max|cutoff|context)_len(gth)?|block_size")


def explain(error: ValidationError, within: Key = ()) -> list[JobError]:
    """An error for each complaint. `within` is the key of the part of the job that was validated."""
    problems = error.errors()
    # A misspelt key also makes the right one missing, and a wrong item makes its list too short.
    causes = [problem for problem in problems if problem["type"] not in ("missing", "too_short")]
    return [_explain_one(problem, within) for problem in causes or problems]


def _explain_one(problem: Mapping[str, Any], within: Key) -> JobError:
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, JobError):
        return cause
    key = (*within, *map(str, problem["loc"]))
    return JobError(".".join(key), _reason(problem, key))


def _reason(problem: Mapping[str, Any], key: Key) -> str:
    value = problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            return "unknown key." + _hint_for_unknown(key)
        case "missing":
            return "is required"
        case "literal_error":
            expected = problem["ctx"]["expected"]
            if str(value).lower() in ("none", "false", "off", "no"):
                return f"must be {expected}, not {value!r}. For its default, leave it out or write ~"
            choices = expected.split("'")[1::2]  # Every other piece of "'a', 'b' or 'c'".
            return f"must be {expected}, not {value!r}." + suggest(str(value), choices)
        case "model_type":
            first_key = next(iter(_model_at(key).model_fields))
            return f"must be a map, such as {{{first_key}: ...}}"
        case "bool_parsing":
            return f"must be true or false, not {value!r}"
        case "value_error":
            return str(problem["ctx"]["error"])
    reason: str = problem["msg"].replace("Input should", "must").replace("Tuple", "it")
    may_be_secret = key[0] == "runner"
    if isinstance(value, str | int | float) and not may_be_secret:
        reason += f", not {value!r}"
    return reason


def _hint_for_unknown(key: Key) -> str:
    name = key[-1]
    in_other_sections = [known for known in DOTTED_KEYS if known.endswith(f".{name}")]
    if in_other_sections:
        return f" Did you mean {' or '.join(in_other_sections)}?"
    if key[0] == "layout" and _OTHER_TOOLS_LENGTH.fullmatch(name):
        return " Did you mean 'length'?"
    siblings = list(_model_at(key[:-1]).model_fields if len(key) > 1 else SECTIONS)
    return suggest(name, siblings) or f" The keys here are {', '.join(siblings)}."


def _model_at(key: Key) -> Any:
    """The model of the map that stands at a key. A part that is no field of a model is a name or a place in a list."""
    model: Any = Job
    parts = (part for before, part in pairwise(("", *key)) if not (before == "clean" and part.isdecimal()))
    for part in parts:
        annotation = model.model_fields[part].annotation
        if part != "clean" and get_origin(annotation) in (dict, tuple):
            next(parts, None)
        model = _section_in(annotation)
    return model


def _section_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
