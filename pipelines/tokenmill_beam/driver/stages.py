"""A job as a list of stages."""

import math
import sys
from collections.abc import Callable, Mapping
from itertools import pairwise, starmap
from typing import NamedTuple, TypeVar

from tokenmill_beam.cleaning.passes.cleaner import CleanStage, Rewritten
from tokenmill_beam.cleaning.passes.removal_log import EarlierRemovals
from tokenmill_beam.cleaning.passes.rounds import Sources, cleaning_stages
from tokenmill_beam.cleaning.step import CorpusFacts
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.encoding.tokenizer_choice import recipe_of
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.records.splits import has_shared_keys
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.sources.tasks import unpacked_size
from tokenmill_beam.stages.counting import AsIds, CountRecordsStage
from tokenmill_beam.stages.documents import Documents, Input, Scope, Split, Within
from tokenmill_beam.stages.encoding import EncodeStage, RowEncoder
from tokenmill_beam.stages.joining import EncodePartsStage, JoinStage
from tokenmill_beam.stages.mixing import Mixed, MixStage
from tokenmill_beam.stages.shuffling import Shuffled, ShuffleStage
from tokenmill_beam.stages.stage import Stage
from tokenmill_beam.stages.unpacking import Unpacked, UnpackStage, large_streams
from tokenmill_beam.stages.vocabulary import vocabulary_stages
from tokenmill_beam.store.memory import Memory
from tokenmill_beam.store.output import Output

S = TypeVar("S", bound=Stage)
_LIKELY_GROWTH = 4
"""Of text beyond the guess from its files' sizes."""
_LEAST_SHARE_FOR_IDS = 0.25
"""A budget that takes less of the corpus has its records encoded again, and spares the room for the ids of all."""
_BYTES_IN_A_TOKEN = 4


class Order(NamedTuple):
    """What a run is to make of its job."""

    scope: Scope = Scope()
    """The tasks or the parts whose shards are wanted."""
    keep_vocabulary: Callable[[Mapping[str, bytes]], None] | None = None
    """For a tokenizer that is yet to be learned: what is to be given its files."""
    lists_rejected: bool = False
    """Whether every rejected record is to be found, even outside the scope."""
    lists_unused: bool = False
    """The same for those that a budget leaves out."""
    earlier: EarlierRemovals | None = None
    memory: Memory | None = None
    """For an append."""
    is_local: bool = True


def stages_of(plan: Plan, output: Output, order: Order) -> list[Stage]:
    """The way of a record, from its file to its shard. A line adds no stage for what the job doesn't do."""
    job = _Chain(plan, output, order)
    documents = job.read()
    documents = job.clean(documents)
    job.learn_vocabulary(job.split(documents, is_hashed=False))
    documents = job.split(documents)
    documents = job.mix_and_shuffle(documents)
    job.encode(documents)
    return job.stages


def corpus_facts(plan: Plan) -> CorpusFacts:
    return CorpusFacts(
        shape=plan.shape,
        size=unpacked_size(plan.corpus.files),
        may_share_split_keys=plan.corpus.given_splits != [TRAIN] and has_shared_keys(plan.makers[0].example),
        is_split_key_named=bool(plan.job.output.split_by),
        first_tasks=[one.first_task for one in plan.corpus.appends],
    )


class _Chain:
    """Adds stages to a list, and gives the documents that come out of them."""

    def __init__(self, plan: Plan, output: Output, order: Order) -> None:
        self.stages: list[Stage] = []
        self._plan = plan
        self._job = job = plan.job
        self._output = output
        self._order = order
        self._encoder = RowEncoder(
            StoredTokenizer(output),
            plan.shape,
            job.layout,
            job.output.shard_kind,
            plan.is_mixed,
            plan.as_in_format_2,
            job.input.has_budget,
        )
        self._size = unpacked_size(plan.corpus.files)
        firsts = [one.first_task for one in plan.corpus.appends]
        self._appends = list(starmap(range, pairwise([*firsts, sys.maxsize])))
        """The numbers of each one's tasks."""
        self._counts_all = order.lists_rejected or bool(plan.shape.labels and plan.shape.labels.are_unknown)
        is_moved = job.input.has_budget or plan.corpus.is_shuffled
        self._trains = [train for train in map(self._train_of, self._reached()) if train and is_moved]
        """The numbers of the tasks that are mixed or shuffled, for each append."""
        is_much_used = self._likely_share() >= _LEAST_SHARE_FOR_IDS
        self._stores_ids = bool(self._trains) and is_much_used and not (plan.shape.may_expand or job.layout.is_text)
        self._reads_all = bool(plan.recipe.steps or order.keep_vocabulary or self._counts_all or job.input.has_budget)

    def read(self) -> Documents:
        order = self._order
        documents: Documents = Input(self._output.work, self._plan.makers, first_new=order.scope.numbers[0].start)
        if order.earlier and not (self._plan.recipe.for_corpus or self._counts_all):
            documents = Within(documents, order.scope)  # No step compares the new records with the earlier ones.
        elif order.memory and order.memory.end:
            documents = Within(documents, Scope.since(order.memory.end))
        elif not self._reads_all:
            documents = Within(documents, Scope(self._reached()) if self._plan.corpus.is_shuffled else order.scope)
        if not order.is_local and (streams := large_streams(self._plan.corpus)):
            documents = Unpacked(documents, self._add(UnpackStage(self._output, documents, streams)))
        return documents

    def clean(self, documents: Documents) -> Documents:
        """Apply the steps. Documents that are slow to make are saved by this pass anyway, if several others follow."""
        plan = self._plan
        shapes = [maker.shape for maker in plan.makers]
        may_reject = [maker.may_reject for maker in plan.makers]
        if not plan.recipe.steps:
            if plan.shape.is_rendered and self._reads_all and not self._stores_ids:
                stage = CleanStage(
                    self._output,
                    documents,
                    [[]] * len(plan.makers),
                    shapes,
                    may_reject=may_reject,
                    title="Rendering",
                )
                return Rewritten(documents, self._add(stage))
            return documents
        facts = corpus_facts(plan)._replace(memory=self._order.memory)
        sources = Sources([source.name for source in plan.corpus.sources], may_reject, plan.corpus.root, shapes)
        stages, removed = cleaning_stages(plan.recipe, documents, self._output, facts, sources, self._order.earlier)
        self.stages += stages
        return removed.kept()

    def split(self, documents: Documents, is_hashed: bool = True) -> Documents:
        maker = self._plan.makers[0]
        return Split(documents, self._plan.split_rule, maker.writes_kept, list(maker.in_template), is_hashed)

    def learn_vocabulary(self, documents: Documents) -> None:
        if keep := self._order.keep_vocabulary:
            train = Within(documents, Scope([self._train_of(self._appends[0])]))
            settings = self._job.tokenizer
            weights = [source.weight or 0 for source in self._job.input.each.values() if settings.weighted]
            self.stages += vocabulary_stages(self._output, train, self._size, recipe_of(settings), weights, keep)

    def mix_and_shuffle(self, documents: Documents) -> Documents:
        """Mix and shuffle each append's `train`. Both go by a count of the records, and so do classes."""
        job = self._job
        if not self._trains and not self._counts_all:
            return documents
        counted = self._count(documents)
        documents = AsIds(documents, counted)
        for train in self._trains:
            mixed = None
            if job.input.has_budget:
                mixed = self._add(MixStage(self._output, counted, train, job.input.budget, job.shuffle_seed or 0))
                documents = Mixed(documents, mixed)
            if job.shuffle_seed is not None:
                documents = Shuffled(documents, self._shuffle(documents, train, counted, mixed), self._plan.shape)
        return documents

    def encode(self, documents: Documents) -> None:
        title = "Writing" if self._stores_ids or self._job.layout.is_text else "Encoding"
        documents = Within(documents, self._order.scope)
        if grouping := self._plan.grouping:
            parts = self._add(EncodePartsStage(self._output, documents, self._encoder, grouping, title=title))
            self._add(JoinStage(self._output, parts))
        else:
            self._add(EncodeStage(self._output, documents, self._encoder, title=title))

    def _count(self, documents: Documents) -> CountRecordsStage:
        has_budget = self._job.input.has_budget
        title = "Encoding" if self._stores_ids else "Counting tokens" if has_budget else "Counting records"
        stage = CountRecordsStage(
            self._output,
            documents if self._counts_all else Within(documents, Scope(self._trains)),
            self._plan.shape,
            self._encoder,
            name="weighed" if has_budget else "survey",
            title=title,
            counts_tokens=has_budget,
            stores_ids_of=self._trains if self._stores_ids else (),
            is_on_this_machine=self._order.is_local and self._stores_ids,
        )
        return self._add(stage)

    def _likely_share(self) -> float:
        """How much of `train` a budget takes, going by the sizes of the sources' files."""
        if not self._job.input.has_budget:
            return 1
        sizes = [1] * len(self._plan.corpus.sources)
        for file in self._plan.corpus.files:
            sizes[file.source] += unpacked_size([file]) // _BYTES_IN_A_TOKEN if file.split == TRAIN else 0
        return sum(map(min, sizes, self._job.input.budget.targets(sizes))) / sum(sizes)

    def _shuffle(
        self, documents: Documents, train: range, counted: CountRecordsStage, mixed: MixStage | None
    ) -> ShuffleStage:
        place = next(place for place, numbers in enumerate(self._appends) if train.start in numbers)
        stage = ShuffleStage(
            self._output,
            Within(documents, Scope([train])),
            name=f"spooled{place or ''}",
            train=train,
            seed=self._job.shuffle_seed or 0,
            shard_size=self._plan.corpus.appends[place].shard_size,
            counted=counted,
            mixed=mixed,
            likely_size=math.ceil(self._size * _LIKELY_GROWTH * max(self._job.input.budget.max_epochs)),
            is_on_this_machine=self._order.is_local,
        )
        self.stages += stage.with_further_passes()
        return stage

    def _reached(self) -> list[range]:
        return self._appends if self._order.lists_unused else list(filter(self._order.scope.reaches, self._appends))

    def _train_of(self, append: range) -> range:
        """The numbers of an append's tasks of `train`, which are its last."""
        own = (task.number for task in self._plan.corpus.tasks if task.number in append and task.split == TRAIN)
        return range(next(own, append.stop), append.stop)

    def _add(self, stage: S) -> S:
        self.stages.append(stage)
        return stage
