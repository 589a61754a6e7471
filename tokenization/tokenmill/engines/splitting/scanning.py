"""The kernel that splits text into pieces, and the tables that it runs.

Pieces are kept as a list of lengths: the number at a piece's first byte is its length, or minus that if it is
dropped. So each step refines the list in place.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.engines import Unsupported
from tokenmill.engines.byte_level import ALPHABET
from tokenmill.engines.splitting.automaton import DEAD, TOO_INTRICATE, Automaton
from tokenmill.engines.splitting.chain import GAP, MATCH, Chain
from tokenmill.engines.splitting.characters import class_numbers
from tokenmill.kernels.jit import Bytes, Int64s, inlined, kernel, subroutine
from tokenmill.kernels.machine import get, put
from tokenmill.kernels.spans import Spans
from tokenmill.kernels.utf8 import previous_char, read_char

WORK_WORDS = 2
"""The working memory that `split` takes for each byte: a length, and a set of states that have failed there."""

# A step's row: where its first states are in `moves`, its joins and drops as bits, and two flags.
_STARTS, _JOINS, _DROPS, _READS_BYTES, _LOOKS_BACK = range(5)
_STEP_WORDS = 5

_ACCEPTS = 1
"""The low bit of a move. A state's row begins at an even place, so the bit is free."""
_MOST_LOOPING = 63
_LONG_FAILURE = 32
"""The bytes read in vain past a match from which a failure is worth remembering."""


class Splitter(NamedTuple):
    classes: Bytes
    """The class of each code point."""
    byte_classes: Bytes
    """The class of the character that spells each byte."""
    edge: int
    """The class of a piece's edge. It is the last."""
    moves: Int64s
    """Rows with a number for each class: the place of the next state's row, plus _ACCEPTS if a match ends before
    that class. Then comes the state's bit in a set of states, if it may read any amount of text without a match."""
    steps: Int64s


def build_splitter(chain: Chain) -> Splitter:
    count = len(chain.classes)
    width = count + 2 - count % 2
    tables = [np.zeros((1, width), np.int64)]
    steps: list[int] = []
    for step in chain.steps:
        starts, moves, accepts = step.automaton
        first_row = sum(map(len, tables))
        places = (first_row + np.arange(len(moves))) * width
        places[DEAD] = DEAD
        table = np.zeros((len(moves), width), np.int64)
        table[:, :count] = places[moves] | np.where(accepts, _ACCEPTS, 0)
        table[:, count] = _bits_of_looping_states(step.automaton)
        table[DEAD, :count] = places[starts]  # Nothing reads the dead state's row, so it holds the first states.
        tables.append(table)
        joins = sum(1 << (2 * left + right) for left, right in step.joins)
        drops = sum(1 << kind for kind in step.drops)
        steps += (first_row * width, joins, drops, step.reads_bytes, len(set(starts)) > 1)
    classes = class_numbers(chain.classes)
    byte_classes = classes[[ord(char) for char in ALPHABET]]
    return Splitter(classes, byte_classes, count - 1, np.concatenate(tables).reshape(-1), np.array(steps, np.int64))


def _bits_of_looping_states(automaton: Automaton) -> Int64s:
    """A bit for each state that may read any amount of text without a match.

    They are found by striking out, again and again, each state whose every move accepts or leads to one struck out.
    """
    is_looping = np.arange(len(automaton.moves)) != DEAD
    while True:
        remaining = (is_looping[automaton.moves] & ~automaton.accepts).any(axis=1)
        if np.array_equal(remaining, is_looping):
            break
        is_looping = remaining
    count = np.count_nonzero(is_looping)
    if count > _MOST_LOOPING:
        raise Unsupported(TOO_INTRICATE)
    bits = np.zeros(len(is_looping), np.int64)
    bits[is_looping] = 1 << np.arange(count)
    return bits


def pieces(splitter: Splitter, text: str) -> list[tuple[int, int]]:
    """The start and end, in bytes, of each piece of the text that is kept."""
    spans = Spans.of_text(text)
    work = np.empty(WORK_WORDS * spans.size, np.int64)
    if spans.size:
        _split_text(splitter, spans.data, spans.size, work)
    found = []
    start = 0
    while start < spans.size:
        length = int(work[start])
        if length > 0:
            found.append((start, start + length))
        start += abs(length)
    return found


@kernel
def _split_text(splitter: Splitter, data: Bytes, size: int, work: Int64s) -> None:
    split(splitter, data, 0, size, work, 0)


@inlined
def split(splitter: Splitter, data: Bytes, start: int, end: int, work: Int64s, first: int) -> None:
    """List the pieces of some text in `work[first:]`, which must have WORK_WORDS for each of its bytes."""
    lengths = first - start  # Where `data[0]` would have its number.
    failures = lengths + end - start
    put(work, first, end - start)
    for step in range(0, len(splitter.steps), _STEP_WORDS):
        at = start
        while at < end:
            length = get(work, lengths + at)
            if length > 0:
                _split_piece(splitter, step, data, at, at + length, work, lengths, failures)
            at += abs(length)


@inlined
def _split_piece(
    splitter: Splitter, step: int, data: Bytes, start: int, end: int, work: Int64s, lengths: int, failures: int
) -> None:
    joins = get(splitter.steps, step + _JOINS)
    drops = get(splitter.steps, step + _DROPS)
    reads_bytes = get(splitter.steps, step + _READS_BYTES)
    known = start  # Before this place, `work` says which states have failed.
    piece = start
    previous = GAP
    at = start
    while at < end:
        state = _first_state(splitter, step, data, start, at)
        stop, reached = _match(splitter, reads_bytes, state, data, at, end, work, failures, known)
        if reached - stop > _LONG_FAILURE:
            known = _note_failure(splitter, reads_bytes, state, data, at, stop, reached, work, failures, known)
        kind = MATCH
        if stop == at:
            kind = GAP
            stop = min(at + _read_class(splitter, reads_bytes, data, at)[1], end)
        if not joins >> (2 * previous + kind) & 1:
            piece = at
        put(work, lengths + piece, piece - stop if drops >> kind & 1 else stop - piece)
        previous = kind
        at = stop


@inlined
def _first_state(splitter: Splitter, step: int, data: Bytes, start: int, at: int) -> int:
    before = splitter.edge
    if get(splitter.steps, step + _LOOKS_BACK) and at > start:
        reads_bytes = get(splitter.steps, step + _READS_BYTES)
        place = at - 1 if reads_bytes else previous_char(data, start, at)
        before = _read_class(splitter, reads_bytes, data, place)[0]
    return get(splitter.moves, get(splitter.steps, step + _STARTS) + before)


@inlined
def _read_class(splitter: Splitter, reads_bytes: int, data: Bytes, at: int) -> tuple[int, int]:
    """The class of the character at `at`, and its width."""
    if reads_bytes:
        return get(splitter.byte_classes, get(data, at)), 1
    point, width = read_char(data, at)
    return get(splitter.classes, point), width


@inlined
def _match(
    splitter: Splitter,
    reads_bytes: int,
    state: int,
    data: Bytes,
    at: int,
    end: int,
    work: Int64s,
    failures: int,
    known: int,
) -> tuple[int, int]:
    """Where the match at `at` ends, or `at` if there is none, and how far the automaton read."""
    stop = at
    while at < end:
        if at < known and get(work, failures + at) & _bit_of(splitter, state):
            return stop, at
        number, width = _read_class(splitter, reads_bytes, data, at)
        move = get(splitter.moves, state + number)
        if move & _ACCEPTS:
            stop = at
        state = move & ~_ACCEPTS
        if state == DEAD:
            return stop, at
        at += width
    return (end if get(splitter.moves, state + splitter.edge) & _ACCEPTS else stop), end


@inlined
def _bit_of(splitter: Splitter, state: int) -> int:
    return get(splitter.moves, state + splitter.edge + 1)


@subroutine
def _note_failure(
    splitter: Splitter,
    reads_bytes: int,
    state: int,
    data: Bytes,
    at: int,
    stop: int,
    reached: int,
    work: Int64s,
    failures: int,
    known: int,
) -> int:
    """Mark the states that an attempt went through after its match. Returns the new `known`.

    A later attempt that meets a mark can give up. Otherwise `\\s+$` would read a run of spaces once for each.
    """
    for place in range(max(known, at), reached):
        put(work, failures + place, 0)
    while at < reached:
        if at > stop:
            put(work, failures + at, get(work, failures + at) | _bit_of(splitter, state))
        number, width = _read_class(splitter, reads_bytes, data, at)
        state = get(splitter.moves, state + number) & ~_ACCEPTS
        at += width
    return max(known, reached)
