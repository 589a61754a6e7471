"""Holding a compiled engine to the reference, on a little of every part of every run."""

import pyarrow as pa

from tokenmill.arrays import Ragged
from tokenmill.errors import RecordError
from tokenmill.spans import Spans, strings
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
    reference = tokenizer.reference()
    theirs = reference.encode(strings(samples.values()))
    for place, index in enumerate(samples):
        if ours[place] != theirs.row(place).tolist():
            raise RecordError(
                index,
                f"the {tokenizer.engine.name} engine and {reference.name} give different ids for it. Please report "
                "this. To run the job on that library instead, set tokenizer.engine: reference and add --overwrite.",
            )
    return sum(len(sample.encode()) for sample in samples.values())
