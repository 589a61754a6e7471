"""All that comes before a SentencePiece model: added tokens, normalizers, and the marker before the first word.

A tokenizer.json says where markers go in one of three ways: with a `Metaspace` pre-tokenizer, with `Prepend` and
`Replace` as normalizers, or with `Replace` and a `Split` at spaces, of which none are left.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from tokenmill.engines import Located, Unsupported, offsets
from tokenmill.engines.added import AddedToken, Matcher
from tokenmill.engines.definition import Definition, Json
from tokenmill.engines.sentencepiece import rewrites
from tokenmill.engines.sentencepiece.precompiled import Precompiled
from tokenmill.engines.sentencepiece.rewrites import MARKER, PrependRewrite, Rewrite, TrimRewrite, UnmarkRewrite
from tokenmill.engines.unicode import among, members
from tokenmill.kernels.spans import Spans

OUTER_SPACES = r"\A +| +\z"
SPACE_RUNS = " {2,}"
_SPACE = ord(" ")
_STARTS = (r"\A", r"(?<!\n)^", "(?<!\n)^")
"""Patterns that match before a text."""


def start_unless(texts: Iterable[str]) -> str:
    """A pattern that matches before any text but these."""
    return rf"\A(?!(?:{'|'.join(map(re.escape, texts))})\z)"


class Marking:
    """The steps before the model: finding added tokens, normalizing, and marking where words begin.

    Attributes:
        splits_words: Whether the model gets each word apart, or else the text between added tokens whole.
    """

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        late = [token for token in definition.added if token.normalized]
        self._rewrites = _read_normalizers(definition.steps("normalizer"), late)
        has_markers = any(isinstance(rewrite, UnmarkRewrite) for rewrite in self._rewrites)
        self._scheme, self.splits_words = _read_pre_tokenizer(definition.steps("pre_tokenizer"), has_markers)
        may_drop = any(isinstance(rewrite, TrimRewrite | rewrites.MapRewrite) for rewrite in self._rewrites)
        if self._scheme == "first" and may_drop:
            raise Unsupported("a marker for the first word only, after a normalizer that drops characters")
        self._unmarking = [] if has_markers else [UnmarkRewrite()]
        self._before = Matcher([token for token in definition.added if not token.normalized], parse_special)
        self._after = Matcher([self._normalized(token, has_markers) for token in late], parse_special)

    @property
    def triggers(self) -> list[str]:
        rewriting = [rewrite.trigger for rewrite in (*self._rewrites, *self._unmarking)]
        return [self._before.trigger, self._after.trigger, *rewriting]

    def apply(self, spans: Spans) -> Spans:
        """The spans for the model, with a space for each marker."""
        spans = self._before.cut(spans)
        for rewrite in self._rewrites:
            spans = rewrite.apply(spans)
        spans = self._after.cut(spans)
        for rewrite in self._unmarking:
            spans = rewrite.apply(spans)
        if self._scheme == "never":
            return spans
        wanted = spans.lacking(_SPACE)
        if self._scheme == "first":
            wanted &= np.isin(np.arange(len(wanted)), spans.bounds)
        return spans.prefixed(_SPACE, wanted)

    def locate(self, text: str, place: offsets.Locate) -> list[Located]:
        """Locate a text's tokens. `place` locates the tokens of a text as `apply` leaves it."""
        is_first = not self._before.begins(text)

        def in_plain(part: str) -> list[Located]:
            nonlocal is_first
            steps = [rewrite.trace for rewrite in self._unmarking]
            is_due = self._scheme == "always" or (self._scheme == "first" and is_first)
            if is_due and not part.startswith((" ", MARKER)):
                steps.append(PrependRewrite().trace)
            is_first = False
            return offsets.through(part, steps, place)

        def in_normalized(part: str) -> list[Located]:
            nonlocal is_first
            is_first = is_first and not self._after.begins(part)
            return offsets.around_added(part, self._after, in_plain)

        def in_original(part: str) -> list[Located]:
            return offsets.through(part, [rewrite.trace for rewrite in self._rewrites], in_normalized)

        return offsets.around_added(text, self._before, in_original)

    def _normalized(self, token: AddedToken, has_markers: bool) -> AddedToken:
        """An added token normalized, as it is looked for in normalized text."""
        if has_markers and (token.lstrip or token.rstrip):
            raise Unsupported("an added token that strips spaces after they have become markers")
        content = token.content
        for rewrite in self._rewrites:
            content = rewrite.trace(content).text
        return token._replace(content=content)


def _read_normalizers(steps: Sequence[Json], late: Sequence[AddedToken]) -> list[Rewrite]:
    """The normalizers as rewrites. After markers, only a marker may be added, as other steps tell them from spaces."""
    found: list[Rewrite] = []
    has_markers = False
    for step in steps:
        symbols = [token.content for token in late]
        match step:
            case {"type": "Replace", "pattern": {"String": " "} | {"Regex": " "}, "content": "▁"}:
                found.append(UnmarkRewrite())
            case {"type": "Prepend", "prepend": "▁"}:
                found.append(PrependRewrite())
            case {"type": "Replace", "pattern": {"Regex": pattern}, "content": "▁"} if pattern in _STARTS:
                found.append(PrependRewrite())
            case {"type": "Replace", "pattern": {"Regex": pattern}, "content": "▁"} if pattern == start_unless(symbols):
                found.append(PrependRewrite(frozenset(symbols)))
            case _ if has_markers:
                raise Unsupported(f"a {step['type']} normalizer after its markers")
            case _:
                found.append(_read_cleaner(step))
        has_markers = has_markers or step.get("content", step.get("prepend")) == MARKER
    if has_markers and late and not any(isinstance(rewrite, UnmarkRewrite) for rewrite in found):
        raise Unsupported("added tokens that are looked for among both spaces and markers")
    return found


def _read_cleaner(step: Json) -> Rewrite:
    match step:
        case {"type": "NFC"}:
            return rewrites.NfcRewrite()
        case {"type": "Precompiled", "precompiled_charsmap": str(rules)} if rules:
            return rewrites.MapRewrite(Precompiled.read(rules))
        case {"type": "Strip", "strip_left": bool(left), "strip_right": bool(right)}:
            return TrimRewrite(members("space"), left, right)
        case {"type": "Replace", "pattern": {"Regex": pattern}, "content": ""} if pattern == OUTER_SPACES:
            return TrimRewrite(among(" "), left=True, right=True)
        case {"type": "Replace", "pattern": {"Regex": pattern}, "content": " " | "▁"} if pattern == SPACE_RUNS:
            return rewrites.SqueezeRewrite()
    raise Unsupported(f"its {step['type']} normalizer")


def _read_pre_tokenizer(steps: Sequence[Json], has_markers: bool) -> tuple[str, bool]:
    """Which texts get a marker first if they lack one, and whether each marker begins a piece."""
    match steps:
        case [{"type": "Metaspace", "replacement": "▁", **options}]:
            scheme = options.get("prepend_scheme", "always") if options.get("add_prefix_space", True) else "never"
            if scheme in ("always", "first", "never"):
                return str(scheme), bool(options.get("split", True))
        case [] if has_markers:
            return "never", False
        case [{"type": "Split", "pattern": {"String": " "}, "invert": False}] if has_markers:
            return "never", False
    raise Unsupported("its pre-tokenizer")
