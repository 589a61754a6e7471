"""Regenerate docs/job.schema.json, and the tables in docs/job-reference.md, from the job's model."""

import json
from pathlib import Path

from tokenmill_beam.job.file import SECTIONS
from tokenmill_beam.job.json_schema import json_schema

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- scripts/make_job_reference.py writes the rest of this page. -->\n"


def choices(key):
    return [value for option in key.get("anyOf", [key]) for value in option.get("items", option).get("enum", [])]


def pages():
    schema, lines = json_schema(), []
    for section, model in SECTIONS.items():
        lines += ["", f"## {section}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, key in schema["$defs"][model.__name__]["properties"].items():
            value = key.get("default")
            default = "" if value in (None, [], {}) else f"`{json.dumps(value).strip(chr(34))}`"
            default = "required" if model.model_fields[name].is_required() else default
            values = f" Values: {', '.join(f'`{value}`' for value in choices(key))}." if choices(key) else ""
            lines.append(f"| `{name}` | {default} | {key['description']}{values} |")
    written = (DOCS / "job-reference.md").read_text().partition(MARK)[0]
    return {
        "job-reference.md": written + MARK + "\n".join(lines) + "\n",
        "job.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, content in pages().items():
        (DOCS / name).write_text(content)
