"""A prompt and a completion, with whether that is a good one, as a record for KTO."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError
from tokenmill_beam.shapes.answers.completions import ChatCompletions, Completions
from tokenmill_beam.shapes.cards import trl
from tokenmill_beam.shapes.labels.rules import meaning_of
from tokenmill_beam.shapes.shape import Aspects, PendingRecords, Shape, joined
from tokenmill_beam.sources.formats import Columns, Kind
from tokenmill_beam.sources.formats.reasons import mark

_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


class _WithLabel(Shape):
    """What feedback adds to completions, whether they are texts or messages."""

    def compose(self, records: PendingRecords) -> Columns:
        written = records.columns["label"].to_pylist()
        labels = pa.array([_SWITCHES.get(meaning_of(str(label))) for label in written], pa.bool_())
        mark(records.bad, labels.is_null(), "its label is neither true nor false")
        return super().compose(records) | {"label": labels}

    def identities(self, columns: Columns) -> pa.Array:
        return joined({"label": columns["label"], "rest": super().identities(columns)}, ("label", "rest"), "\0")

    def aspects(self, columns: Columns) -> Aspects:
        aspects = super().aspects(columns)
        return aspects._replace(same=[*aspects.same, joined(columns, ["label"], " ")])

    def as_records(self, columns: Columns) -> pa.Table:
        return super().as_records(columns).append_column("label", columns["label"])


class _ChatFeedback(_WithLabel, ChatCompletions):
    pass


class Feedback(_WithLabel, Completions):
    fields = {**Completions.fields, "label": Kind.LABEL}
    trainer_of_records = trl.KTO
    as_messages = _ChatFeedback

    @classmethod
    def is_chosen(cls, keys: Mapping[str, Any]) -> bool:
        return bool(keys.get("completion") and keys.get("label"))

    @classmethod
    def recognize(cls, first_values: Mapping[str, object]) -> tuple[str, str] | None:
        keys = ", ".join(f"{key}: {key}" for key in cls.fields)
        return ("feedback", f"`{keys}`") if first_values.keys() >= cls.fields.keys() else None

    @classmethod
    def layout_for(cls, layout: LayoutSettings, shard_kind: ShardKind) -> LayoutSettings:
        raise JobError("input.label", "goes with input.completion only in layout: records, for KTO")
