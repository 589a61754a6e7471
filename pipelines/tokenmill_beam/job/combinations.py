"""Which shapes, layouts and formats go together."""

from tokenmill.layouts import LAYOUTS
from tokenmill_beam.job.input import InputSettings
from tokenmill_beam.job.shapes import FIELD_KEYS, IN_ONE_ROW, ShapeName
from tokenmill_beam.settings.formats import SHARD_FORMATS
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError


def check_shape(input_: InputSettings, layout: LayoutSettings, output_format: str) -> None:
    shape = input_.shape
    if layout.reads_pairs and input_.text != "text":
        raise JobError("input.text", "windows read input.query and input.document instead")
    if not layout.reads_pairs and (shape == "windows" or (input_.query, input_.document) != ("query", "document")):
        raise JobError("layout.kind", "must be windows for a query and its documents to be read")
    check_layout_for(shape, input_.label is not None, layout, output_format)


def check_layout_for(shape: ShapeName, has_label: bool, layout: LayoutSettings, output_format: str) -> None:
    if layout.target_length and shape != "target":
        raise JobError("layout.target_length", "only applies with input.target")
    if shape not in IN_ONE_ROW and not has_label:
        return
    key = f"input.{FIELD_KEYS[shape][0]}" if shape in IN_ONE_ROW else "input.label"
    if SHARD_FORMATS[output_format].is_stream_of_ids:
        raise JobError(key, "Megatron's files hold the ids of single texts and nothing else")
    if LAYOUTS[layout.kind].joins_documents or (layout.reads_pairs and shape in IN_ONE_ROW):
        raise JobError("layout.kind", f"must be ragged or padded for {key}")
    if layout.labels:
        raise JobError("layout.labels", f"would train on the text itself, which doesn't go with {key}")
    if layout.overflow == "split" and shape in ("pair", "target"):
        raise JobError("layout.overflow", f"must be fail, truncate or drop for {key}")


def check_combination(layout: LayoutSettings, output_format: str, keep: list[str]) -> None:
    if keep and LAYOUTS[layout.kind].joins_documents:
        raise JobError("input.keep", "a packed row mixes documents, so no one value of a column belongs to it")
    if not SHARD_FORMATS[output_format].is_stream_of_ids:
        return
    if keep:
        raise JobError("input.keep", "Megatron's files hold ids and nothing else")
    if layout.labels:
        raise JobError("layout.labels", "Megatron's files hold ids and nothing else")
    if LAYOUTS[layout.kind].fills_length:
        raise JobError("layout.kind", "must be ragged for Megatron, which packs documents itself")
