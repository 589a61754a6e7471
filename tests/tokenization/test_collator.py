import pickle
import subprocess
import sys

import numpy as np
import pytest

from models import tiny_llama
from tokenmill import Collator, DataError, SettingError

pytestmark = pytest.mark.torch
PACKED = [
    {"input_ids": [5, 6, 7, 8, 9, 0], "position_ids": [0, 1, 2, 0, 1, 0], "seq_lengths": [3, 2, 1]},
    {"input_ids": [3, 4, 5, 6, 7, 8], "position_ids": [0, 1, 0, 1, 2, 3], "seq_lengths": [2, 4]},
]
DOCUMENTS = [[5, 6, 7], [8, 9], [3, 4], [5, 6, 7, 8]]


def plain(batch):
    return {name: value if isinstance(value, int) else value.tolist() for name, value in batch.items()}


def without(column, rows):
    return [{name: value for name, value in row.items() if name != column} for row in rows]


def test_ragged_rows_are_padded_and_get_no_labels_unasked():
    rows = [{"input_ids": [4, 5], "token_type_ids": [0, 1], "id": "a"}, {"input_ids": [], "token_type_ids": []}]
    assert plain(Collator(9)(rows)) == {
        "input_ids": [[4, 5], [9, 9]],
        "token_type_ids": [[0, 1], [0, 0]],
        "attention_mask": [[1, 1], [0, 0]],
    }


def test_causal_labels_follow_the_mask_and_not_the_pad_id():
    rows = [
        {"input_ids": [2, 4, 2], "attention_mask": [0, 1, 1]},
        {"input_ids": [4, 2, 2], "attention_mask": [1, 1, 0]},
    ]
    assert Collator(causal=True)(rows)["labels"].tolist() == [[-100, -100, 2], [-100, 2, -100]]


def test_labels_are_padded_to_a_length_of_their_own():
    rows = [{"input_ids": [4], "labels": [7, 8, 9]}, {"input_ids": [4, 5], "labels": []}]
    labels = Collator(0, causal=True)(rows)["labels"]
    assert (labels.tolist(), str(labels.dtype)) == ([[7, 8, 9], [-100] * 3], "torch.int64")


@pytest.mark.parametrize("name", ["label", "labels"])
@pytest.mark.parametrize(("labels", "kind"), [([1, 0], "int64"), ([0.5, 2], "float32"), ([[1.0, 0.0]] * 2, "float32")])
def test_classes_and_scores_become_labels(name, labels, kind):
    batch = Collator()([{"input_ids": [4], name: label} for label in labels])
    assert (batch["labels"].tolist(), str(batch["labels"].dtype)) == (labels, f"torch.{kind}")
    assert "label" not in batch


@pytest.mark.parametrize("missing", [None, "seq_lengths", "position_ids"])
def test_packed_rows_give_what_the_flattening_collator_of_transformers_gives(missing):
    from transformers import DataCollatorWithFlattening

    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    expected = theirs([{"input_ids": ids} for ids in (*DOCUMENTS[:2], [0], *DOCUMENTS[2:])])
    batch = Collator(0, causal=True)(without(missing, PACKED))
    assert plain(batch) == plain(expected) | {"use_cache": False}
    assert all(type(value) is int or batch[name].dtype == value.dtype for name, value in expected.items())


@pytest.mark.parametrize("packing", ["flatten", "stack", "unpack"])
def test_padding_in_a_packed_row_gets_no_label(packing):
    labels = Collator(0, causal=True, packing=packing)([{"input_ids": [5, 6, 0, 0], "seq_lengths": [2, 2]}])["labels"]
    assert labels[labels != -100].tolist() == [6]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("packing", ["flatten", "stack", "unpack"])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_changing_a_document_leaves_its_neighbours_logits_alone(attention, packing, batch_size):
    import torch

    model = tiny_llama(attn_implementation=attention)

    def logits(first_id):
        rows = [PACKED[1] | {"input_ids": [first_id, 4, 5, 6, 7, 8]}, *PACKED][:batch_size]
        batch = Collator(0, packing=packing)(rows)
        with torch.no_grad():
            return model(**batch).logits[batch["input_ids"] != 0]

    before, after = logits(3), logits(77)
    assert not torch.allclose(before[1], after[1])
    assert torch.equal(before[2:], after[2:])


def test_a_data_loader_takes_arrays_and_a_pickled_collator():
    import torch

    rows = [{name: np.array(value, np.int32) for name, value in row.items()} for row in PACKED]
    collator = pickle.loads(pickle.dumps(Collator(0, packing="unpack")))
    [batch] = torch.utils.data.DataLoader(rows, batch_size=2, collate_fn=collator)
    assert plain(batch) == plain(Collator(0)([{"input_ids": ids} for ids in DOCUMENTS]))


def test_making_a_collator_needs_no_pytorch():
    code = "import sys, tokenmill; tokenmill.Collator(0); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("settings", "rows", "error", "message"),
    [
        ({}, [{"input_ids": [1]}, {"input_ids": [1, 2]}], SettingError, "need Collator.pad_id"),
        ({"causal": True}, PACKED, SettingError, "to tell padding from text"),
        ({"packing": "flat"}, PACKED, SettingError, "flatten, stack or unpack"),
        ({"pad_id": "<pad>"}, PACKED, SettingError, "must be an id"),
        ({}, [{"text": "a"}], DataError, "have input_ids"),
        ({}, [{"input_ids": [1], "label": "good"}], DataError, "must be numbers.*good"),
        ({}, [{"input_ids": [1, 2], "seq_lengths": [3]}], DataError, "2 ids, but its seq_lengths sum to 3"),
    ],
)
def test_mistakes_are_named(settings, rows, error, message):
    with pytest.raises(error, match=message):
        Collator(**settings)(rows)
