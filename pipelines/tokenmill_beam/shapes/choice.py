"""Choosing the shape that a job's keys ask for, and making it for each source."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, combinations
from typing import Any, cast

from tokenmill_beam.settings import Section
from tokenmill_beam.settings.files import ReadSettings
from tokenmill_beam.settings.formats import ShardKind
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.values import JobError, keys_of_source
from tokenmill_beam.shapes import SHAPES
from tokenmill_beam.shapes.answers.whole_texts import WholeTexts
from tokenmill_beam.shapes.labels import LabelKeys, Labels
from tokenmill_beam.shapes.shape import Setup, Shape
from tokenmill_beam.sources.formats import Kind, Role
from tokenmill_beam.sources.planning.fields import SourceRequest
from tokenmill_beam.sources.planning.source import Source
from tokenmill_beam.store.manifest import Manifest, sources_in

SECTIONS = tuple(dict.fromkeys(section for shape in reversed(SHAPES) for section in reversed(shape.sections)))
"""The keys that shapes bring to `input`, as base classes: the last come first."""
_MOST_TELLING_FIRST = sorted(SHAPES, key=lambda shape: -len(shape.fields))
KEYS_OF_QUERIES = frozenset(key for shape in SHAPES if shape.takes_queries for key in shape.fields)


def shape_for(keys: Mapping[str, Any], takes_queries: bool, all_keys: Iterable[Mapping[str, Any]] = ()) -> type[Shape]:
    """The shape for the keys of a source, and a layout that takes queries or not. `all_keys` are every source's."""
    named = (shape for shape in SHAPES if shape.is_chosen(keys))
    beside_answers = (WholeTexts for one in all_keys if shape_for(one, takes_queries).has_loss_mask)
    usual = (shape for shape in SHAPES if not shape.chosen_by and shape.takes_queries == takes_queries)
    return next(chain(named, beside_answers, usual))


def roles_for(shape: type[Shape], keys: ReadSettings) -> dict[str, Role]:
    """What to read for the keys of a source. It refuses a key that the shape would ignore."""
    roles = shape.roles(keys)
    labels = cast(LabelKeys, keys)
    if labels.label and shape.label_key == "label":
        roles["label"] = Role(labels.label, Kind.LABELS if labels.label_type == "classes" else Kind.LABEL)
    for key, field in type(keys).model_fields.items():
        takers = [one for one in SHAPES if key in _keys_of(one)]
        if takers and key not in _keys_of(shape) and getattr(keys, key) not in (field.default, ""):
            raise JobError(f"input.{key}", _why_not(key, shape, roles, takers))
    if labels.classes and "label" in shape.fields:
        raise JobError("input.classes", "does not apply to feedback, whose labels are true or false")
    if labels.classes and shape.label_key not in roles:
        keys_of_labels = [f"input.{key}" for key in dict.fromkeys(one.label_key for one in SHAPES) if key]
        raise JobError("input.classes", f"only applies with {' or '.join(keys_of_labels)}")
    if labels.label_type and not (labels.label and shape.label_key):
        raise JobError("input.label_type", "only applies with input.label")
    for (key, role), (other, same) in combinations(roles.items(), 2):
        if role.field == same.field and not shape.may_share_a_field:
            raise JobError(f"input.{other}", f"must be another field than input.{key}")
    return roles


def refuse_keys_of_others(shape: type[Shape], sections: Mapping[str, Section]) -> None:
    """Refuse a key of another section than `input` that applies only to other shapes."""
    for key in (key for other in SHAPES for key in other.other_keys if key not in shape.other_keys):
        section, name = key.split(".")
        if section in sections and getattr(sections[section], name):
            raise JobError(key, _only_with([other for other in SHAPES if key in other.other_keys]))


def request_for(shape: type[Shape], keys: ReadSettings, extra: Sequence[str] = ()) -> SourceRequest:
    return SourceRequest(keys, roles_for(shape, keys), extra, _recognize)


def shapes_of(
    shapes: Sequence[type[Shape]], sources: Sequence[Source], setup: Setup, output: Manifest | None = None
) -> list[Shape]:
    """Make the shape of each source. `output` is the one that their records are added to."""
    key = shapes[0].label_key
    labels = Labels.of(sources, key) if key and key in sources[0].spec.roles else None
    if labels and output:
        labels = labels.as_in(output)
    made = []
    for shape, source in zip(shapes, sources, strict=True):
        with keys_of_source(source.name):
            made.append(shape.of(source, labels and labels.in_source(source), setup))
    return made


def layout_for(shape: type[Shape], has_label: bool, layout: LayoutSettings, shard_kind: ShardKind) -> LayoutSettings:
    """The layout with a shape's defaults. It refuses one that has no place for the records or their labels."""
    if layout.is_text:
        return layout
    layout = shape.layout_for(layout, shard_kind)
    if has_label:
        layout.require_own_rows("input.label", shard_kind)
    return layout


def shape_in(manifest: Manifest) -> Shape:
    """The shape of an output's rows, as far as showing them needs it."""
    keys = manifest.first_source
    shape = shape_for(keys, manifest.layout_kind.takes_queries, sources_in(manifest.job).values())
    labels = Labels(are_several=keys.get("label_type") == "classes").as_in(manifest)
    return shape(labels) if keys.get(shape.label_key or "") else shape()


def _keys_of(shape: type[Shape]) -> set[str]:
    own = (key for section in shape.sections for key in section.model_fields)
    return {*shape.fields, *own, shape.label_key or ""}


def _why_not(key: str, shape: type[Shape], roles: Collection[str], takers: Sequence[type[Shape]]) -> str:
    """Why a shape doesn't take a key that others do."""
    is_a_field = any(key in (*one.fields, one.label_key) for one in takers)
    if is_a_field and shape.chosen_by:
        given = next(name for name in shape.chosen_by if name in roles)
        return f"does not go with input.{given}, so give only one of them"
    if shape.takes_queries and not any(one.takes_queries for one in takers) and is_a_field:
        return "does not apply to windows, which read " + " and ".join(f"input.{name}" for name in shape.fields)
    return _only_with(takers)


def _only_with(shapes: Sequence[type[Shape]]) -> str:
    if not shapes[0].chosen_by:
        usual = ("when layout.kind is windows" if one.takes_queries else "to single texts" for one in shapes)
        return "only applies " + ", or ".join(dict.fromkeys(usual))
    return "only applies with " + " or ".join(dict.fromkeys(f"input.{shape.chosen_by[0]}" for shape in shapes))


def _recognize(first_values: Mapping[str, object]) -> tuple[str, str] | None:
    return next(filter(None, (shape.recognize(first_values) for shape in _MOST_TELLING_FIRST)), None)
