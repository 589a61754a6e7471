"""What every layout in the table owes to the job."""

import random
from collections import Counter

import numpy as np
import pytest

from tokenmill.kernels.arrays import Ragged
from tokenmill.layouts import LAYOUTS
from tokenmill.layouts.protocol import LayoutCounts, LayoutSpec, build_layout
from tokenmill.shapes.encoded import Encoded
from tokenmill.shapes.template import Template

pytestmark = pytest.mark.kernels
PAD, BEGIN, END, EOS = range(4)
TEMPLATE = Template.read([{"type": "BertProcessing", "cls": ["", BEGIN], "sep": ["", END]}])


def lay_out(kind, rng):
    """Documents whose every id is its own. The even ones are trained on."""
    spec = LayoutSpec(
        kind,
        TEMPLATE,
        length=rng.randrange(8, 30),
        overflow=rng.choice(["truncate", "drop", "split"]),
        pad_id=PAD,
        eos_id=EOS,
        append_eos=rng.random() < 0.5,
        pad_side=rng.choice(["left", "right"]),
        labels=True,
        packing=rng.choice(["concat", "best_fit"]),
        overlap=rng.randrange(5),
    )
    layout = build_layout(spec)
    maker, counts, made, given = layout.start(), LayoutCounts(), [], 0
    fresh = iter(rng.sample(range(10, 5000), 2000))

    def texts(count, longest):
        return Ragged.of([[next(fresh) for _ in range(rng.randrange(longest))] for _ in range(count)])

    for count in (3, 0, 4):
        ids = texts(count, 60)
        queries = texts(count, 20) if LAYOUTS[kind].takes_queries else None
        given += len(ids.values) + (len(queries.values) if queries else 0)
        made += maker.add(Encoded(ids, ids.values % 2 == 0, queries), counts)
    return layout, [*made, *maker.finish()], counts, given


@pytest.mark.parametrize("kind", LAYOUTS)
def test_the_counts_account_for_every_document_and_every_id(kind):
    rng = random.Random(kind)
    for _ in range(100):
        layout, made, counts, given = lay_out(kind, rng)
        cells = Counter(id_ for rows in made for row in rows.columns["input_ids"].to_pylist() for id_ in row)
        assert all(list(rows.columns) == layout.columns for rows in made)
        assert all((rows.documents is not None) == layout.keeps_columns for rows in made)
        assert counts.written + counts.dropped == 7
        assert cells[PAD] == sum(rows.padding for rows in made)
        assert len(cells.keys() - {PAD, BEGIN, END, EOS}) == given - counts.cut
        assert cells.total() - cells[PAD] == given - counts.cut + counts.added


@pytest.mark.parametrize("kind", [name for name, kind in LAYOUTS.items() if "labels" in kind.keys])
def test_labels_follow_the_trained_flags(kind):
    rng = random.Random(kind)
    for _ in range(100):
        _, made, _, _ = lay_out(kind, rng)
        for rows in made:
            ids, labels = (np.array(rows.columns[name].flatten()) for name in ("input_ids", "labels"))
            opens = np.array(rows.columns["position_ids"].flatten()) == 0 if kind == "packed" else ids == BEGIN
            is_text = ids >= 10
            assert (labels[is_text] == np.where((ids % 2 == 0) & ~opens, ids, -100)[is_text]).all()
            assert (labels[(ids == PAD) | (ids == BEGIN)] == -100).all()
            closing = np.flatnonzero((ids == END) & np.roll(is_text, 1) & ~opens)
            assert (labels[closing] == np.where(ids[closing - 1] % 2 == 0, END, -100)).all()
