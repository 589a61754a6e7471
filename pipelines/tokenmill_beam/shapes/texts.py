"""A single text, with or without a label. Its key is `text`, by which formats without fields know it too."""

from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.sources.formats import Kind


class Texts(Shape):
    fields = {"text": Kind.TEXT}
    label_key = "label"
    texts = ("text",)
