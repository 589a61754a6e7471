"""One attempt at a job: its plan, its claim on the output, and its runner."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from tokenmill.loading.roles import WITH_ROLES
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import Files
from tokenmill_beam.driver.runner import Runner, run_stages
from tokenmill_beam.driver.stages import Order, stages_of
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.encoding.tokenizer_choice import spec_of
from tokenmill_beam.lifecycle.claim import Claim
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.stages.encoding import EncodeStage
from tokenmill_beam.stages.joining import JoinStage
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.stages.vocabulary import LearnStage
from tokenmill_beam.store.checkpoints import Checkpoint
from tokenmill_beam.store.files import Temporary

S = TypeVar("S", bound=Stage)
WRITING = (EncodeStage, JoinStage)
"""The stages that make the shards."""


class Attempt:
    def __init__(self, plan: Plan, claim: Claim, runner: Runner) -> None:
        self.plan = plan
        self.claim = claim
        self._runner = runner
        self._stages: list[Stage] = []
        self._finished: dict[str, list[Checkpoint]] = {}

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.plan.tokenizer and StoredTokenizer(self.claim.output).load()

    def run(self, order: Order, goals: Sequence[type[Stage]] = WRITING) -> None:
        """Run the job as far as the last of some stages, and in any case until it has its tokenizer."""
        job = self.plan.job
        order = order._replace(is_local=self._runner.is_local)
        if not job.tokenizer.is_learned:
            if self.plan.tokenizer:
                self.claim.share_tokenizer(self.plan.tokenizer.spec)
        elif files := self.claim.stored_tokenizer():
            logging.getLogger("tokenmill").info("The vocabulary from an earlier run is kept.")
            self.claim.share_tokenizer(spec_of(job.tokenizer, files))
        else:
            assert self.plan.tokenizer is not None
            roles = {name: content for name, content in self.plan.tokenizer.spec.files.items() if name in WITH_ROLES}
            order = order._replace(keep_vocabulary=partial(_share_learned, self.claim, job.tokenizer, roles))
        stages = stages_of(self.plan.shared(self.claim.output), self.claim.output, order)
        while stages and not isinstance(stages[-1], (LearnStage, *goals)):
            stages.pop()
        self._stages = stages
        self._finished = run_stages(stages, self._runner, [maker.may_reject for maker in self.plan.makers])

    def stages(self, kind: type[S]) -> list[S]:
        """The stages of a kind that have run."""
        return [stage for stage in self._stages if isinstance(stage, kind)]

    def checkpoints(self, kind: type[Stage]) -> list[Checkpoint]:
        return [checkpoint for stage in self.stages(kind) for checkpoint in self._finished[stage.name]]

    def temporaries(self) -> Iterator[tuple[Stage, list[Temporary]]]:
        """Each stage that has run, with the files that it wrote for later ones."""
        for stage in self._stages:
            files = (file for checkpoint in self._finished[stage.name] for file in checkpoint.temporaries)
            yield stage, [file for file in files if isinstance(file, Temporary)]

    def checked_shards(self) -> list[Checkpoint]:
        """The parts' checkpoints with the output's shards, if neither those nor the input have changed since."""
        self.claim.check_input(self.plan.request.files)
        parts, joined = self.checkpoints(EncodeStage), self.checkpoints(JoinStage)
        self.claim.check_shards(joined or parts)
        return self.stages(JoinStage)[0].in_place_of(parts, joined) if joined else parts


def _share_learned(claim: Claim, settings: TokenizerSettings, roles: Files, learned: Files) -> None:
    """Store a learned tokenizer. Its special tokens are the blank one's, and take the roles that the job gave those."""
    claim.share_tokenizer(spec_of(settings, {**learned, **roles}))
