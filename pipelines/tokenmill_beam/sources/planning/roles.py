"""Which of our own columns each of the fields that a job names goes into."""

from collections.abc import Mapping
from itertools import combinations

import pyarrow as pa

from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.records.batch import (
    COMPLETION,
    FUNCTIONS,
    LABEL,
    LOSS_MASK,
    MESSAGES,
    NEGATIVES,
    OPTIONS,
    POSITIVES,
    PROMPT,
    QUERY,
    SYSTEM,
    TAGS,
    TARGET,
    TEXT,
    TEXT_PAIR,
    TOOLS,
    WORDS,
)
from tokenmill_beam.settings.fields import FormatString, names_in, optional_names_in
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.sources.formats import ReadSpec

COLUMN_OF = {
    "text": TEXT,
    "query": QUERY,
    "document": TEXT,
    "messages": MESSAGES,
    "prompt": PROMPT,
    "completion": COMPLETION,
    "system": SYSTEM,
    "tools": TOOLS,
    "functions": FUNCTIONS,
    "options": OPTIONS,
    "loss_mask": LOSS_MASK,
    "text_pair": TEXT_PAIR,
    "target": TARGET,
    "words": WORDS,
    "tags": TAGS,
    "positives": POSITIVES,
    "negatives": NEGATIVES,
    "label": LABEL,
}
"""Our column for each key of `input` that names a field."""
LOOSE_KEYS = ("messages", "tools", "functions", "options", "loss_mask")
USUAL_FIELDS = {name: name for name in ("system", "tools", "functions", "loss_mask")} | {
    "options": "chat_template_kwargs"
}
"""What a conversation's record may have without the job's saying so. It may lack any of them."""


def stated_spec(settings: InputSettings, pairs: bool, has_messages: bool) -> ReadSpec:
    """For records that can't be sampled. `has_messages` says what a prompt and a completion are."""
    by_key = fields_by_key(settings, pairs)
    keys = {name: key for key, role in by_key.items() for name in names_in(role)}
    lists = ("words", "tags", "positives", "negatives")
    loose = (*LOOSE_KEYS, "prompt", "completion") if has_messages else LOOSE_KEYS
    return ReadSpec(
        settings,
        texts={name: pa.list_(pa.large_string()) if key in lists else pa.large_string() for name, key in keys.items()},
        roles={COLUMN_OF[key]: role for key, role in by_key.items()},
        loose=frozenset(name for name, key in keys.items() if key in loose),
        optional=optional_fields(by_key),
    )


def optional_fields(by_key: Mapping[str, str | FormatString]) -> frozenset[str]:
    """Those that a record may lack."""
    usual = (name for key, role in by_key.items() if key in USUAL_FIELDS for name in names_in(role))
    return frozenset([*usual, *(name for role in by_key.values() for name in optional_names_in(role))])


def fields_by_key(settings: InputSettings, pairs: bool) -> dict[str, str | FormatString]:
    by_key = settings.named_fields(pairs)
    for (key, field), (other, same) in combinations(by_key.items(), 2):
        if field == same and {key, other} != {"text", "target"}:
            raise JobError(f"input.{other}", f"must be another field than input.{key}")
    if settings.has_answers:
        taken = {name for role in by_key.values() for name in names_in(role)}
        # A kept field is read too, unless it can't be both and the job has no key to settle that with.
        taken |= settings.keep.keys() - {"system", "tools"}
        unset = {key: name for key, name in USUAL_FIELDS.items() if getattr(settings, key, None) is None}
        by_key = {key: name for key, name in unset.items() if name not in taken} | by_key
    return by_key
