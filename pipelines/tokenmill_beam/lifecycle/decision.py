"""What a run does to its output folder. This is a pure function of what `situation.look` found there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from tokenmill.wording import counted, some_of
from tokenmill_beam.sources.planning.changes import InputChanges
from tokenmill_beam.store.integrity import Fault
from tokenmill_beam.store.output import is_editable

_NO_CHANGES = InputChanges()
_MOVE_IT = "Move it, or choose another output.path."


@dataclass(frozen=True)
class Difference:
    """What differs between an earlier job and this one. It is false if they are the same."""

    settings: Sequence[str] = ()
    inputs: InputChanges = _NO_CHANGES
    is_unknown: bool = False
    """Whether one of the two is a user's own pipeline."""

    def __bool__(self) -> bool:
        return bool(self.settings or self.inputs or self.is_unknown)

    @property
    def beside_growth(self) -> "Difference":
        """The difference without the files that are new."""
        return replace(self, inputs=self.inputs._replace(new=()))

    @property
    def is_growth(self) -> bool:
        return bool(self) and not self.beside_growth

    def __str__(self) -> str:
        inputs = [f"the input files ({self.inputs})"] if self.inputs else []
        return ", ".join([*self.settings, *inputs])


@dataclass(frozen=True)
class Finished:
    difference: Difference
    damage: Sequence[Fault] = ()
    """The faults in its files. They are only looked for if there is no difference, or none but new files."""
    doubt: str | None = None
    """Why the job might not give this output again, though there is no difference."""
    cannot_grow: str | None = None
    """Why nothing may be appended to it."""


@dataclass(frozen=True)
class Unfinished:
    difference: Difference
    has_work: bool = False
    """Whether starting afresh would throw away anything that took time."""
    may_replace: bool = False
    """Whether it was begun with leave to overwrite."""
    is_append: bool = False


@dataclass(frozen=True)
class Situation:
    finished: Finished | None = None
    unfinished: Unfinished | None = None
    strangers: Sequence[str] = ()
    """Files that have one of our names, and that no job wrote."""
    edited: Sequence[str] = ()
    """Files beside the shards that a job wrote, and that are no longer as it did."""
    not_folders: Sequence[str] = ()
    """Files and links that stand where we need a folder."""
    obstacle: str | None = None
    """Why the folder's manifest can't be used."""
    is_switching: bool = False
    """Whether an overwrite is complete, but its files are not all in place. The rest describes that output."""


class Action(StrEnum):
    START = "start"
    COMPLETE = "complete"
    RESUME = "resume"
    REPAIR = "repair"
    APPEND = "append"
    REPLACE = "replace"
    REFUSE = "refuse"


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str
    """A sentence about the folder, without its subject."""
    keeps_unfinished: bool = False


def decide(situation: Situation, *, overwrite: bool, append: bool = False) -> Decision:
    if overwrite and append:
        return Decision(Action.REFUSE, "can be appended to or overwritten. Give only one of the two flags.")
    # A switch is the last step of an overwrite, which need not be made anew once more.
    is_own_switch = situation.is_switching and situation.finished is not None and not situation.finished.difference
    decision = _for_the_output(situation, overwrite and not is_own_switch, append)
    if situation.is_switching and decision.action == Action.COMPLETE:
        reason = "holds a complete overwrite or append, whose files are yet to be put in place."
        return Decision(Action.RESUME, reason, keeps_unfinished=True)
    return decision


def _for_the_output(situation: Situation, overwrite: bool, append: bool) -> Decision:
    finished = situation.finished
    if situation.obstacle:
        return Decision(Action.REFUSE, f"has a manifest that is in the way: {situation.obstacle}.\n{_MOVE_IT}")
    if situation.not_folders:
        names = some_of(situation.not_folders)
        return Decision(Action.REFUSE, f"has {names} in the way, which must be a folder and no link.\n{_MOVE_IT}")
    if finished and not finished.difference and not overwrite:
        return _for_the_same_job(finished, situation.unfinished)
    unfinished = situation.unfinished
    was_appending = unfinished is not None and unfinished.is_append and not unfinished.difference
    if finished and (append or (was_appending and not overwrite)):
        return _for_an_append(situation, finished, was_appending)
    return _for_a_new_output(situation, overwrite, append)


def _for_an_append(situation: Situation, finished: Finished, was_appending: bool) -> Decision:
    advice = "Run with --overwrite to make it anew, or choose another output.path."
    if finished.cannot_grow:
        return Decision(Action.REFUSE, f"can't grow: {finished.cannot_grow}.\n{advice}")
    if others := finished.difference.beside_growth:
        return Decision(Action.REFUSE, f"can't grow, as more has changed than new files: {others}.\n{advice}")
    if obstacles := [*situation.strangers, *situation.edited]:
        return Decision(Action.REFUSE, in_the_way(obstacles))
    unfinished = situation.unfinished
    if unfinished and unfinished.has_work and unfinished.may_replace:
        return Decision(Action.REFUSE, "holds an unfinished overwrite.\nFinish that first, with --overwrite.")
    if finished.damage:
        return Decision(Action.REPAIR, _damaged(finished))
    names = finished.difference.inputs.new
    return Decision(Action.APPEND, f"gains {counted(len(names), 'file')}: {some_of(names)}.", was_appending)


def _damaged(finished: Finished) -> str:
    return f"is damaged: {some_of([str(fault) for fault in finished.damage])}."


def _for_the_same_job(finished: Finished, unfinished: Unfinished | None) -> Decision:
    # Work on other input, under this job's settings, is what a failed overwrite leaves once its input is put right.
    is_of_another = unfinished is not None and unfinished.has_work and bool(unfinished.difference.settings)
    others = unfinished if is_of_another else None
    if unfinished and unfinished.may_replace and not unfinished.difference:
        return Decision(Action.RESUME, "holds this job's unfinished overwrite.", keeps_unfinished=True)
    if not finished.damage:
        doubt = f" But {finished.doubt}: --overwrite makes it again." if finished.doubt else ""
        return Decision(Action.COMPLETE, f"is already complete.{doubt}", keeps_unfinished=others is not None)
    if others:
        return _refuse_to_lose("an unfinished overwrite by", others.difference)
    is_own = unfinished is not None and not unfinished.difference
    return Decision(Action.REPAIR, _damaged(finished), keeps_unfinished=is_own)


def _for_a_new_output(situation: Situation, overwrite: bool, append: bool) -> Decision:
    finished = situation.finished
    unfinished = situation.unfinished
    is_same = unfinished is not None and not unfinished.difference and not unfinished.is_append
    # A job that goes on writes its own lists again.
    edited = [name for name in situation.edited if is_editable(name) or finished or not is_same]
    if obstacles := [*situation.strangers, *edited]:
        return Decision(Action.REFUSE, in_the_way(obstacles))
    if unfinished and is_same and (unfinished.may_replace or not (finished or overwrite)):
        return Decision(Action.RESUME, "holds this job's unfinished work.", keeps_unfinished=True)
    if unfinished and not finished and append and unfinished.difference.is_growth and unfinished.has_work:
        reason = "holds this job's unfinished work, which is finished before the new files are appended."
        return Decision(Action.RESUME, reason, keeps_unfinished=True)
    if finished and not finished.difference:
        return Decision(Action.REPLACE, "holds this job's output, which is made anew.")
    if unfinished and is_same and not finished and unfinished.has_work:
        return Decision(Action.REPLACE, "holds this job's unfinished work, which is made anew.")
    if finished and finished.difference.is_growth and not finished.cannot_grow and not overwrite:
        advice = "Run with --append to add them, or with --overwrite to make it all anew."
        return Decision(Action.REFUSE, f"lacks some of {finished.difference}.\n{advice}")
    if finished:
        return _replace("the output of", finished.difference, overwrite)
    if unfinished and unfinished.has_work:
        return _replace("the unfinished output of", unfinished.difference, overwrite)
    return Decision(Action.START, "holds no output yet.")


def _replace(what: str, difference: Difference, overwrite: bool) -> Decision:
    if overwrite:
        return Decision(Action.REPLACE, _describe(what, difference))
    return _refuse_to_lose(what, difference)


def _refuse_to_lose(what: str, difference: Difference) -> Decision:
    advice = "Run with --overwrite to replace it, or choose another output.path."
    if difference.is_unknown:
        advice = "Replace it with overwrite=True (for a job, --overwrite), or choose another path."
    return Decision(Action.REFUSE, f"{_describe(what, difference)}\n{advice}")


def _describe(what: str, difference: Difference) -> str:
    if difference.is_unknown:
        return f"holds {what} an earlier run. What a pipeline reads is unknown, so it may or may not be the same."
    return f"holds {what} another job. What differs: {difference}."


def in_the_way(names: Sequence[str]) -> str:
    return f"has {some_of(names)} in the way, which is not as Tokenmill wrote it and won't be replaced.\n{_MOVE_IT}"
