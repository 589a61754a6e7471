"""Regenerate docs/job.schema.json, and the tables in docs/job-reference.md, from the job's model."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tokenmill_beam.job.input import InputSettings, SourceSettings
from tokenmill_beam.job.json_schema import alternatives, json_schema
from tokenmill_beam.job.schema import SECTIONS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/make_job_reference.py writes the rest of this page. -->\n"


def pages() -> dict[str, str]:
    """The content of each generated file, by its name in docs/."""
    schema = json_schema()
    introduction, _, _ = (DOCS / "job-reference.md").read_text().partition(MARK)
    tables = "".join(table(section, SECTIONS[section], schema) for section in SECTIONS)
    tables += table("A source", SourceSettings, schema, left_out=InputSettings.model_fields)
    return {
        "job-reference.md": introduction + MARK + tables,
        "job.schema.json": json.dumps(schema, indent=1) + "\n",
    }


def table(section: str, model: Any, schema: dict[str, Any], left_out: Collection[str] = ()) -> str:
    lines = ["", f"## {section}", "", "| Key | Default | Meaning |", "|---|---|---|"]
    for name, key in schema["$defs"][model.__name__]["properties"].items():
        if name in left_out:
            continue
        default = "required" if model.model_fields[name].is_required() else default_cell(key)
        lines.append(f"| `{name}` | {default} | {meaning_cell(key)} |")
    return "\n".join(lines) + "\n"


def default_cell(key: dict[str, Any]) -> str:
    default = key.get("default")
    if default in (None, [], {}):
        return ""
    unquoted = json.dumps(default).strip('"')
    return f"`{unquoted}`"


def meaning_cell(key: dict[str, Any]) -> str:
    meaning: str = key["description"]
    if listed := ", ".join(f"`{choice}`" for choice in choices(key)):
        meaning += f" Values: {listed}."
    return meaning


def choices(key: dict[str, Any]) -> list[str]:
    """The values that a key, or each item of its list, is limited to."""
    found = []
    for alternative in alternatives(key):
        one_value = alternative.get("items", alternative)
        found += one_value.get("enum", [])
    return found


if __name__ == "__main__":
    for name, content in pages().items():
        (DOCS / name).write_text(content)
