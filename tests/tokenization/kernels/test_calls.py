"""What passes between Python and a kernel."""

import os
from typing import NamedTuple

import numpy as np
import pytest

from tokenmill.kernels.jit import inlined, kernel
from tokenmill.kernels.machine import get

pytestmark = pytest.mark.kernels


class Weighted(NamedTuple):
    values: np.ndarray
    weight: float
    is_negated: bool


@inlined
def total_of(values):
    total = 0
    for value in values.flat:
        total += value
    return total


@kernel
def weigh(weighted, offset):
    total = int(total_of(weighted.values) * weighted.weight) + offset
    return -total if weighted.is_negated else total, total > 0


@kernel
def fetch(values, index):
    return get(values, index)


MATRIX = np.arange(12).reshape(3, 4)


@pytest.mark.parametrize("values", [MATRIX, MATRIX.T[::2], MATRIX[:0], np.frombuffer(b"\x01\xff", np.uint8)])
def test_a_kernel_sees_arrays_of_any_layout_and_numbers_within_tuples(values):
    total = int(int(values.sum()) * 0.5) + 2**40
    assert weigh(Weighted(values, 0.5, True), np.int64(2**40)) == (-total, True)
    assert weigh(Weighted(values, 0.0, False), 0)[1] is False


def test_a_value_is_widened_with_its_own_sign():
    assert [fetch(np.array([-1], np.int8).view(kind), 0) for kind in (np.int8, np.uint8)] == [-1, 255]


def test_an_operation_refuses_an_array_with_gaps():
    with pytest.raises(Exception, match="only contiguous arrays"):
        fetch(np.arange(4)[::2], 1)


def test_a_stray_index_is_an_error_where_bounds_are_checked():
    beyond = np.arange(4)[:2]
    if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
        with pytest.raises(IndexError):
            fetch(beyond, 2)
    else:
        assert fetch(beyond, 2) == 2
