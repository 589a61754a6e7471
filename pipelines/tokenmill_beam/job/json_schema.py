"""The job's JSON Schema, for editors."""

from typing import Any

from tokenmill_beam.job.schema import Job

_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[0-9_.]+([eE]\+?[0-9]+)?$"}
"""YAML 1.2 takes 30_000 for text, and a job takes it for a number."""


def json_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    for section in schema["$defs"].values():
        section["properties"] = {name: _for_editors(key) for name, key in section["properties"].items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def alternatives(key: dict[str, Any]) -> list[dict[str, Any]]:
    """The schemas of which a key's value has to match one."""
    found: list[dict[str, Any]] = key.get("anyOf", [key])
    return found


def _for_editors(key: dict[str, Any]) -> dict[str, Any]:
    key["description"] = " ".join(key["description"].split())
    key.pop("title", None)
    if not any(alternative.get("type") == "integer" for alternative in alternatives(key)):
        return key
    # These describe the key as a whole, so they move out of what becomes one of its alternatives.
    notes = {"description": key.pop("description")}
    if "default" in key:
        notes["default"] = key.pop("default")
    return {"anyOf": [*alternatives(key), dict(_NUMBER_AS_TEXT)], **notes}
