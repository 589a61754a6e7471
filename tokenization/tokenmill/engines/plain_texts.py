"""Texts that reach the model as they are, or after one space. A call for one of them skips the steps for batches.

Each step before the model has a trigger: a pattern that matches in any text which the step might change.
"""

import re
from collections.abc import Callable, Iterable

from tokenmill.kernels.spans import Spans

ANY_TEXT = ""
"""The trigger of a step that might change any."""
NO_TEXT = "(?!)"


class PlainTexts:
    def __init__(self, triggers: Iterable[str], prepare: Callable[[Spans], Spans]) -> None:
        """`prepare` takes the steps. What it makes of a plain text shows whether they put a space first."""
        patterns = [r"\A\Z", *(trigger for trigger in triggers if trigger != NO_TEXT)]
        self._find_trigger = re.compile("|".join(patterns)).search
        self._usual_prefix = self._prefix_like("a", prepare)
        self._prefix_of_space = self._prefix_like(" a", prepare)

    def prefix(self, text: str) -> str | None:
        """What goes before a text, or None if it is not plain."""
        if not isinstance(text, str) or self._find_trigger(text):
            return None
        return self._prefix_of_space if text[0] == " " else self._usual_prefix

    def _prefix_like(self, probe: str, prepare: Callable[[Spans], Spans]) -> str | None:
        prefix = prepare(Spans.of_text(probe)).text(0).removesuffix(probe)
        return prefix if prefix in ("", " ") and not self._find_trigger(probe) else None
