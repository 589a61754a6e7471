import pytest

from tokenmill_beam.lifecycle.decision import Difference, Finished, Situation, Unfinished, decide
from tokenmill_beam.sources.planning.changes import InputChanges
from tokenmill_beam.store.integrity import Fault

SAME = Difference()
SETTING = Difference(settings=["layout.length"])
INPUT = Difference(inputs=InputChanges(others=["a.jsonl changed"]))
PIPELINE = Difference(is_unknown=True)
WHOLE = Finished(SAME)
DAMAGED = Finished(SAME, [Fault("report.html", "missing")])

# The situation, the action without --overwrite and with it, and a part of the first reason.
# A + after an action says that unfinished work is kept.
TABLE = [
    (Situation(), "start", "start", "no output yet"),
    (Situation(WHOLE), "complete", "replace", "already complete"),
    (Situation(WHOLE, Unfinished(SAME, may_replace=True)), "resume+", "resume+", "unfinished overwrite"),
    (Situation(WHOLE, strangers=["train/data-9"], edited=["README.md"]), "complete", "refuse", "complete"),
    (Situation(WHOLE, Unfinished(SETTING, has_work=True)), "complete+", "replace", "complete"),
    (Situation(WHOLE, Unfinished(SETTING)), "complete", "replace", "complete"),
    (Situation(WHOLE, Unfinished(INPUT, has_work=True)), "complete", "replace", "complete"),
    (Situation(Finished(SAME, doubt="it is old")), "complete", "replace", "But it is old"),
    (Situation(DAMAGED), "repair", "replace", "report.html is missing"),
    (Situation(DAMAGED, edited=["README.md"]), "repair", "refuse", "damaged"),
    (Situation(DAMAGED, Unfinished(SAME, has_work=True)), "repair+", "replace", "damaged"),
    (Situation(DAMAGED, Unfinished(INPUT, has_work=True)), "repair", "replace", "damaged"),
    (Situation(DAMAGED, Unfinished(SETTING, has_work=True)), "refuse", "replace", "unfinished overwrite"),
    (Situation(Finished(SETTING)), "refuse", "replace", "differs: layout.length"),
    (Situation(Finished(INPUT)), "refuse", "replace", "a.jsonl changed"),
    (Situation(Finished(PIPELINE)), "refuse", "replace", "What a pipeline reads is unknown"),
    (Situation(Finished(SETTING), edited=["README.md"]), "refuse", "refuse", "README.md in the way"),
    (Situation(Finished(SETTING), Unfinished(SAME, may_replace=True)), "resume+", "resume+", "unfinished work"),
    (Situation(Finished(INPUT), Unfinished(SAME, has_work=True)), "refuse", "replace", "--overwrite"),
    (Situation(Finished(SETTING), Unfinished(INPUT, may_replace=True)), "refuse", "replace", "layout.length"),
    (Situation(None, Unfinished(SAME, has_work=True)), "resume+", "replace", "unfinished work"),
    (Situation(None, Unfinished(SAME, True, may_replace=True)), "resume+", "resume+", "unfinished work"),
    (Situation(None, Unfinished(SAME), edited=["tokenizer/tokenizer.json"]), "refuse", "refuse", "in the way"),
    (Situation(None, Unfinished(SAME), edited=["README.md"]), "refuse", "refuse", "in the way"),
    (Situation(None, Unfinished(SETTING)), "start", "start", "no output yet"),
    (Situation(None, Unfinished(INPUT, has_work=True)), "refuse", "replace", "unfinished output of another job"),
    (Situation(strangers=["README.md"]), "refuse", "refuse", "README.md in the way"),
    (Situation(obstacle="it is of a newer format"), "refuse", "refuse", "newer format"),
    (Situation(DAMAGED, not_folders=["train"]), "refuse", "refuse", "must be a folder and no link"),
    (Situation(WHOLE, is_switching=True), "resume+", "resume+", "put in place"),
    (Situation(Finished(SETTING), is_switching=True), "refuse", "replace", "layout.length"),
]


@pytest.mark.parametrize(("situation", "plain", "overwriting", "reason"), TABLE)
def test_what_a_run_does(situation, plain, overwriting, reason):
    decisions = [decide(situation, overwrite=overwrite) for overwrite in (False, True)]
    assert [one.action + ("+" if one.keeps_unfinished else "") for one in decisions] == [plain, overwriting]
    assert reason in decisions[0].reason


GROWN = Difference(inputs=InputChanges(new=["b.jsonl"]))
APPENDING = Unfinished(SAME, has_work=True, is_append=True)
# The situation, the action without a flag, with --append and with --overwrite, and a part of the second reason.
APPEND_TABLE = [
    (Situation(), "start", "start", "start", "no output yet"),
    (Situation(WHOLE), "complete", "complete", "replace", "already complete"),
    (Situation(DAMAGED), "repair", "repair", "replace", "damaged"),
    (Situation(None, Unfinished(GROWN, has_work=True)), "refuse", "resume+", "replace", "before the new files"),
    (Situation(Finished(GROWN)), "refuse", "append", "replace", "gains 1 file: b.jsonl."),
    (Situation(Finished(GROWN), APPENDING), "append+", "append+", "replace", "gains"),
    (Situation(Finished(GROWN), Unfinished(GROWN, True, is_append=True)), "refuse", "append", "replace", "gains"),
    (Situation(Finished(GROWN), Unfinished(SAME, True, True)), "resume+", "refuse", "resume+", "unfinished overwrite"),
    (Situation(Finished(GROWN, DAMAGED.damage)), "refuse", "repair", "replace", "damaged"),
    (Situation(Finished(GROWN, cannot_grow="it is old")), "refuse", "refuse", "replace", "can't grow: it is old"),
    (Situation(Finished(GROWN), edited=["README.md"]), "refuse", "refuse", "refuse", "in the way"),
    (Situation(Finished(INPUT)), "refuse", "refuse", "replace", "a.jsonl changed"),
    (Situation(Finished(SETTING)), "refuse", "refuse", "replace", "layout.length"),
]


@pytest.mark.parametrize("row", APPEND_TABLE)
def test_appending(row):
    situation, *actions, reason = row
    flags = [(False, False), (False, True), (True, False)]
    decisions = [decide(situation, overwrite=overwrite, append=append) for overwrite, append in flags]
    assert [one.action + ("+" if one.keeps_unfinished else "") for one in decisions] == actions
    assert reason in decisions[1].reason
