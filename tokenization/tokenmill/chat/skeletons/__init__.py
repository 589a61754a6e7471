"""Rendering each form of conversation once, with placeholders for its texts.

A skeleton is a conversation whose texts are placeholders. Its render is recorded, and holds for every conversation of
that form whose texts lack what the template looked for. Any other use of a text rules the shortcut out.
"""


class Unmodelled(BaseException):
    """The shortcut does not hold. It is no `Exception`, so that neither Jinja nor a refusal takes it for an error."""
