"""A job as a list of stages."""

import pickle

import pytest

from jobs import clean_run, hashes
from texts import documents
from tokenmill_beam.driver.outcome import complete_job
from tokenmill_beam.driver.runner import Runner
from tokenmill_beam.driver.stages import Order, stages_of
from tokenmill_beam.job.file import JobFile
from tokenmill_beam.store.output import Output
from tokenmill_run.launch import prepared

MATCHING = [f"Finding duplicates, step {step} of 4" for step in (1, 2, 3, 4)]
EVERYTHING = {"input": {"tokens": 2000}, "clean": {"duplicates": "near"}, "output": {"shuffle_seed": 1}}


@pytest.mark.parametrize(
    ("sections", "titles"),
    [
        ({}, ["Encoding"]),
        ({"clean": {"min_chars": 9}}, ["Cleaning", "Listing removals", "Encoding"]),
        ({"output": {"shuffle_seed": 1}}, ["Encoding", "Shuffling", "Writing"]),
        ({"input": {"tokens": 10}}, ["Counting tokens", "Mixing", "Encoding"]),
        (EVERYTHING, ["Cleaning", *MATCHING, "Listing removals", "Encoding", "Mixing", "Shuffling", "Writing"]),
    ],
)
def test_a_job_has_a_stage_only_for_what_it_does_and_listing_them_writes_nothing(mill, sections, titles):
    mill.write(documents(50))
    with prepared(JobFile(mill.job(**sections))) as (plan, _):
        assert list(map(str, stages_of(plan, Output.at(mill.out), Order()))) == titles
    assert not mill.out.exists()


class PlainRunner(Runner):
    """It has no Beam, and gives each task to a fresh copy of its stage, last first."""

    is_local = True

    def run(self, backlog, later):
        for task in reversed(backlog.tasks):
            pickle.loads(pickle.dumps(backlog.stage)).run_task(task)


def test_any_runner_can_take_the_stages(mill):
    mill.write(documents(200))
    sections = EVERYTHING | {"output": {"shuffle_seed": 1, "shard_size": 3000}}
    with prepared(JobFile(mill.job(**sections))) as (plan, _):
        complete_job(plan, PlainRunner, overwrite=False)
    assert hashes(mill.out) == clean_run(mill, **sections)
