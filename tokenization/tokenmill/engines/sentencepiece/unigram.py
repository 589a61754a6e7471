"""A Unigram model after any of the pipelines that `Marking` takes."""

from functools import partial

from tokenmill.engines import Unsupported
from tokenmill.engines.definition import Definition
from tokenmill.engines.sentencepiece import cuts
from tokenmill.engines.sentencepiece.engine import MarkedEngine
from tokenmill.engines.sentencepiece.paths import Pieces, build_pieces, segment
from tokenmill.engines.sentencepiece.rewrites import MARKER
from tokenmill.engines.sentencepiece.spelling import Speller
from tokenmill.kernels.cache import OUT_IS_FULL, CachedEncoder, Scratch, encode_chunk
from tokenmill.kernels.jit import Bytes, Int32s, implementing


class MarkedUnigram(MarkedEngine):
    name = "compiled Unigram"

    def __init__(self, definition: Definition, parse_special: bool) -> None:
        super().__init__(definition, parse_special)
        pieces = definition.tables.get(
            f"marked {self.name} {parse_special}", partial(_build, definition, parse_special)
        )
        # Sums that begin elsewhere round otherwise, and break ties otherwise, so only the pre-tokenizer may cut.
        safe = cuts.no_pairs()
        safe[:, cuts.SPACE] = self._marking.splits_words
        self._encoder = CachedEncoder(pieces, cuts.KindCutter.of(safe))
        self._speller = Speller(definition, pieces.byte_ids)


def _build(definition: Definition, parse_special: bool) -> Pieces:
    if MARKER not in definition.model_ids:
        raise Unsupported("a vocabulary without a marker")
    pieces = definition.pieces(parse_special).items()
    return build_pieces(definition, {piece.replace(MARKER, " "): id_ for piece, id_ in pieces if " " not in piece})


@implementing(encode_chunk, Pieces)
def _encode_chunk(model: Pieces, data: Bytes, start: int, end: int, out: Int32s, at: int, scratch: Scratch) -> int:
    if at + end - start > len(out):
        return OUT_IS_FULL
    if end - start >= len(scratch.numbers):
        return -(end - start + 1)
    return segment(model, data, start, end, out, at, scratch)
