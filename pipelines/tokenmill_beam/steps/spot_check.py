"""Holding a compiled engine to the reference, on a little of every part of every run."""

import pyarrow as pa
import regex

from tokenmill.engines.unicode import members
from tokenmill.engines.wordpiece import WordPiece
from tokenmill.errors import RecordError
from tokenmill.kernels.arrays import Ragged
from tokenmill.kernels.spans import Spans
from tokenmill.tokenizer import Tokenizer

_DOCUMENTS, _BYTES_EACH = 4, 1024


def spot_check(tokenizer: Tokenizer, texts: pa.Array, ids: Ragged) -> int:
    """Compare a few evenly spaced texts. Of a long one, both engines get a stretch. Returns the bytes compared."""
    if tokenizer.reference is None or not len(texts):
        return 0
    spans, samples, ours = Spans.of(texts), {}, []
    for index in sorted({len(texts) * step // _DOCUMENTS for step in range(_DOCUMENTS)}):
        start, end = int(spans.starts[index]), int(spans.ends[index])
        if end - start <= _BYTES_EACH:
            samples[index] = spans.text(index)
            ours.append(ids.row(index).tolist())
        else:
            middle = (start + end - _BYTES_EACH) // 2
            samples[index] = spans.data[middle : middle + _BYTES_EACH].tobytes().decode(errors="ignore")
            ours.append(tokenizer.encode(samples[index], add_special_tokens=False))
    for index, our_ids, their_ids in zip(samples, ours, tokenizer.reference(list(samples.values())), strict=True):
        if our_ids != their_ids and not _is_disputed(tokenizer, samples[index]):
            raise RecordError(
                index,
                f"the {tokenizer.engine.name} engine and `tokenizers` give different ids for it. Please report "
                "this. To run the job on that library instead, set tokenizer.engine: reference and add --overwrite.",
            )
    return sum(len(sample.encode()) for sample in samples.values())


def _is_disputed(tokenizer: Tokenizer, text: str) -> bool:
    """For BERT, `tokenizers` 1.x splits at some recent punctuation that 0.23 doesn't know. We follow 0.23."""
    known = members("bert_punctuation")
    return isinstance(tokenizer.engine, WordPiece) and not all(known[ord(c)] for c in regex.findall(r"\p{P}", text))
