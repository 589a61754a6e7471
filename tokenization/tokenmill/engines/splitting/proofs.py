"""Proving where a text can be cut, so that its two sides give the pieces alone that they give together.

A place is known by the classes around it: `earlier`, `left`, then the cut, `right` and `later`. Each claim here is
an array over such classes, and holds whatever the rest of the text is. A claim that something may happen errs
towards yes, so a proof can miss a safe cut but never invents one.
"""

import numpy as np

from tokenmill.engines.splitting.automaton import DEAD
from tokenmill.engines.splitting.chain import GAP, MATCH, Chain, SplitStep
from tokenmill.engines.unicode import Members

_EDGE = -1


def safe_cuts(chain: Chain, earlier: Members) -> Members:
    """Whether a cut is safe, by left, right and later class, given which classes may come before the left one.

    Some step must be sure to end a piece there, and neither it nor any step before it may notice the cut.
    """
    count = len(chain.classes)
    return _safe_from(chain.steps, np.tile(earlier[:, None], count))


def _safe_from(steps: list[SplitStep], earlier: Members) -> Members:
    """Whether a cut is safe for these steps, by left, right and later class. `earlier` is by earlier and left class."""
    if not steps or steps[0].reads_bytes:
        return np.zeros((len(earlier),) * 3, np.bool_)
    step = _Claims(steps[0])
    # Where this step may end a piece, the next ones may see an edge in place of the earlier or the later class.
    next_earlier = earlier.copy()
    next_earlier[_EDGE] |= (earlier & step.may_split).any(axis=0)
    afterwards = _safe_from(steps[1:], next_earlier)
    afterwards &= afterwards[:, :, _EDGE, None] | ~step.may_split
    states = step.states_after(earlier)
    return step.overlooks_cut(states) & (step.ends_piece(states) | afterwards)


def _any_pair(left: Members, right: Members) -> Members:
    """The product of two Boolean matrices. NumPy's own is slow, and its float product starts threads."""
    return np.array([right[row].any(axis=0) for row in left])


class _Claims:
    """What one step may do. An attempt is a run of its automaton, from a place where a match could begin."""

    def __init__(self, step: SplitStep) -> None:
        self._step = step
        starts, moves, accepts = step.automaton
        numbers = np.arange(len(starts))
        # By class and state: whether an attempt may be in the state just after the class.
        self._may_follow = np.zeros((len(starts), len(moves)), np.bool_)
        self._may_follow[numbers, moves] = True
        self._may_follow[:, DEAD] = False

        # By state and class: whether a match may end before the class or further on, and whether one must.
        self._may_match = accepts | (moves != DEAD)
        must_match_further = np.asarray(accepts.all(axis=1))[moves]
        self._must_match = accepts | must_match_further

        # By two classes in a row: whether the first may end a match, may be in a gap, and may end a piece.
        self._may_end_match = _any_pair(self._may_follow, accepts & ~must_match_further)
        self._may_be_gap = ~np.asarray(self._must_match[moves[starts]].all(axis=0))
        self.may_split = self._may_end_match | (self._may_be_gap & (moves[starts] != DEAD))

    def states_after(self, earlier: Members) -> Members:
        """Whether an attempt may be in a state at the cut, by left class and state."""
        starts, moves, _ = self._step.automaton
        may_begin = self._may_end_match | self._may_be_gap
        may_begin[_EDGE] = True
        states = np.zeros_like(self._may_follow)
        for left, before in enumerate(_any_pair(earlier.T, self._may_follow)):
            before[starts[earlier[:, left] & may_begin[:, left]]] = True
            states[left, moves[before, left]] = True
        return states

    def overlooks_cut(self, states: Members) -> Members:
        """Whether the matches are the same with the cut as without, by left, right and later class.

        One may also fall into two, as a match of `[^\\n]+` does, if the second ends just where the whole would.
        """
        starts, moves, accepts = self._step.automaton
        afresh = moves[starts[_EDGE]]
        falls_in_two = (accepts[:, _EDGE, None] & (moves == afresh))[:, :, None] & self._must_match[afresh]
        may_cross = self._may_match[moves]
        ends_otherwise = accepts != accepts[:, _EDGE, None]
        may_differ = (may_cross | ends_otherwise[:, :, None]) & ~falls_in_two
        begins_otherwise = moves[starts] != moves[starts[_EDGE]]
        may_notice: Members = _any_pair(states, may_differ) | begins_otherwise[:, :, None]
        return ~may_notice

    def ends_piece(self, states: Members) -> Members:
        """Whether a piece must end at a cut that the step overlooks, by left, right and later class."""
        starts, moves, accepts = self._step.automaton
        after_right = moves[starts[_EDGE]]
        on_left = {GAP: self._may_be_gap, MATCH: _any_pair(states, accepts)}
        on_right = {GAP: self._may_be_gap, MATCH: self._may_match[after_right]}
        may_join = np.zeros((len(starts),) * 3, np.bool_)
        if MATCH not in self._step.drops:
            may_join |= _any_pair(states, self._may_match[moves])
        for left, right in self._step.joins:
            if left not in self._step.drops:
                may_join |= on_left[left][:, :, None] & on_right[right]
        return ~may_join
