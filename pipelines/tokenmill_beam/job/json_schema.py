"""The job's JSON Schema, for editors."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, cast

from tokenmill_beam.job.schema import Job
from tokenmill_beam.settings import Section

_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[0-9_.]+([eE]\+?[0-9]+)?$"}
"""The schema of a number in a string. YAML 1.2 takes 30_000 for text, and a job takes it for a number."""


def json_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    descriptions = {section.__name__: _descriptions(section) for section in _subclasses(Section)}
    for title, section in schema["$defs"].items():
        keys = section["properties"].items()
        section["properties"] = {name: _for_editors(key, descriptions[title][name]) for name, key in keys}
    for name, description in descriptions["Job"].items():
        schema["properties"][name]["description"] = description
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def alternatives(key: dict[str, Any]) -> list[dict[str, Any]]:
    """The schemas of which a key's value has to match one."""
    found: list[dict[str, Any]] = key.get("anyOf", [key])
    return found


def _subclasses(parent: type[Section]) -> Iterator[type[Section]]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)


def _descriptions(section: type[Section]) -> dict[str, str]:
    """The docstring under each key. pydantic can read those too, but does it at the start of every run."""
    found = {}
    for class_ in reversed(section.__mro__):
        if issubclass(class_, Section):
            [definition] = ast.parse(inspect.getsource(class_)).body
            for pair in pairwise(cast(ast.ClassDef, definition).body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = " ".join(text.split())
    return found


def _for_editors(key: dict[str, Any], description: str) -> dict[str, Any]:
    key = dict(sorted((key | {"description": description}).items()))
    key.pop("title", None)
    if not any(alternative.get("type") == "integer" for alternative in alternatives(key)):
        return key
    # These describe the key as a whole, so they move out of what becomes one of its alternatives.
    notes = {"description": key.pop("description")}
    if "default" in key:
        notes["default"] = key.pop("default")
    return {"anyOf": [*alternatives(key), dict(_NUMBER_AS_TEXT)], **notes}
