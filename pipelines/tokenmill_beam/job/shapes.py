"""The shape of a job's records, which the fields that it names decide."""

from typing import Literal, NamedTuple

ShapeName = Literal["text", "answers", "pair", "target", "tags", "windows"]

FIELD_KEYS: dict[ShapeName, tuple[str, ...]] = {
    "answers": ("messages", "prompt", "completion", "system", "tools"),
    "pair": ("text_pair",),
    "target": ("target",),
    "tags": ("words", "tags"),
    "windows": ("positives", "negatives"),
}
"""The keys of `input` that choose each shape. They have no default."""

WITH_TEXT: tuple[ShapeName, ...] = ("text", "pair", "target")
WITH_LABEL: tuple[ShapeName, ...] = ("text", "pair")
IN_ONE_ROW: tuple[ShapeName, ...] = ("pair", "target", "tags")
"""Each record of these is one ragged or padded row."""


LabelKind = Literal["any", "text", "class"]
"""What is known of labels before all have been seen: nothing, that files store them as text, or the job's word."""


class Shape(NamedTuple):
    """What a layout has to know about the documents that it will get."""

    name: ShapeName = "text"
    has_classes: bool = False
    """Whether labels or tags are to be numbered."""
    classes: tuple[str, ...] | None = None
    """Their names, in order. None while they are yet to be found in the corpus."""
    has_scores_as_text: bool = False
    """Whether labels that were read as classes have turned out to be scores."""
    is_mixed: bool = False
    """Whether they are of several sources, shuffled together."""
    has_label: bool = False
    label_kind: LabelKind = "any"
    stop: str | None = None
    """For conversations: the token that ends the answers, unless that is the tokenizer's end token."""
    gets_end_token: bool = False
    """For conversations: whether that follows the last answer, since the template has no token to stop with."""


TEXT_SHAPE = Shape()
