"""`extract`: from HTML to its main text."""

from typing import Annotated, Self

import numpy as np
import pyarrow as pa

from tokenmill.errors import DataError
from tokenmill.kernels.arrays import arrow, view
from tokenmill.kernels.spans import strings_of_bytes
from tokenmill_beam.cleaning.step import KEPT, Step, StepSetup, Verdicts, require_plain_text
from tokenmill_beam.offload import offload
from tokenmill_beam.records.batch import IS_HTML, Batch
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.values import one_of
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.web.extra import require
from tokenmill_beam.web.extractors import EXTRACTORS, main_texts
from tokenmill_beam.web.markup import pages_beyond_limits

_NONE = "none"


class ExtractKeys(Section):
    extract: Annotated[str, one_of([*EXTRACTORS, _NONE])] | None = None
    """The library that takes the main text from HTML. Without this key, WARC and HTML files get `resiliparse` first."""


class Extract(Step):
    keys = ExtractKeys
    is_per_source = True
    rewrites = True
    reasons = ("extract",)

    def __init__(self, keys: ExtractKeys, setup: StepSetup) -> None:
        super().__init__(keys, setup)
        self._takes_any_text = True
        self.packages = [str(keys.extract)]
        require("clean.extract", self.packages)

    @classmethod
    def of(cls, keys: ExtractKeys, setup: StepSetup) -> list[Self]:
        return [] if keys.extract == _NONE else [cls(keys, setup)]

    @classmethod
    def by_default(cls, setup: StepSetup) -> Self:
        """The step for a job without the key, which only takes what its format says to be HTML."""
        step = cls(ExtractKeys(extract="resiliparse"), setup)
        step._takes_any_text = False
        step.label = step.name
        return step

    def check_shape(self, shape: Shape) -> None:
        require_plain_text("clean.extract", shape)

    def apply(self, batch: Batch) -> Verdicts:
        """Extract. A page without any text goes, and the texts of a WET file stay as they are."""
        is_html = batch.table[IS_HTML] if IS_HTML in batch.table.column_names else pa.nulls(len(batch), pa.bool_())
        is_taken = is_html.cast(pa.int8()).fill_null(arrow(np.array([self._takes_any_text], np.int8))[0])
        places = np.flatnonzero(view(is_taken, np.int8))
        pages = batch.take(places).texts
        bad = {int(places[place]): reason for place, reason in pages_beyond_limits(pages).items()}
        self._refuse(bad, batch)
        places = np.setdiff1d(places, list(bad))
        pages = batch.texts.take(arrow(places))
        extracted, failures = offload(pages.nbytes, main_texts, self.settings.extract, pages)
        bad |= {int(places[place]): reason for place, reason in failures.items()}
        self._refuse(bad, batch)
        texts = [text.as_buffer() for text in batch.texts]
        reasons = np.full(len(batch), KEPT, np.int16)
        for place, text in zip(places.tolist(), extracted, strict=True):
            texts[place] = text
            reasons[place] = KEPT if text.strip() or place in bad else 0
        return Verdicts(reasons, batch.with_texts(strings_of_bytes(texts)), bad=bad)

    @staticmethod
    def _refuse(bad: dict[int, str], batch: Batch) -> None:
        if bad and not batch.may_reject:
            advice = "To leave out such records, set input.on_bad_record: skip."
            raise DataError(f"{batch.place_of(min(bad))}: {bad[min(bad)]}.\n{advice}")
