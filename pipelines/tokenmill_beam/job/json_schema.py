"""The job's JSON Schema, for editors."""

from typing import Any

from tokenmill_beam.job.schema import Job


def json_schema() -> dict[str, Any]:
    schema = Job.model_json_schema()
    for section in schema["$defs"].values():
        for name, key in section["properties"].items():
            key["description"] = " ".join(key["description"].split())
            del key["title"]
            if "integer" in (choice.get("type") for choice in key.get("anyOf", [key])):
                # YAML 1.2 takes 30_000 for text, and a job takes it for a number.
                notes = {note: key.pop(note) for note in ("description", "default") if note in key}
                choices = [*key.get("anyOf", [key]), {"type": "string", "pattern": r"^[0-9_.]+([eE]\+?[0-9]+)?$"}]
                section["properties"][name] = {"anyOf": choices, **notes}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
