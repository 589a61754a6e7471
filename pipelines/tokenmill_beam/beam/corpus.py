"""The Beam transforms that need a whole corpus. Each runs the stages that a job runs, and gives the same records."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import apache_beam as beam

from tokenmill import storage
from tokenmill.errors import RecordError, SettingError
from tokenmill.kernels.arrays import one_array
from tokenmill_beam.beam.rows import LayOut
from tokenmill_beam.beam.staged import Detour, Folder, work_place
from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.cleaning.passes.removal_stage import RemovalStage
from tokenmill_beam.cleaning.passes.rounds import Sources, cleaning_stages
from tokenmill_beam.cleaning.recipe import Recipe, SourceKeys
from tokenmill_beam.cleaning.step import Cleaning, CorpusFacts, StepSetup
from tokenmill_beam.encoding.encoder import StoredTokenizer
from tokenmill_beam.job.clean import CleanSettings
from tokenmill_beam.job.file import as_if_read, settings
from tokenmill_beam.job.input import CorpusSettings
from tokenmill_beam.records.batch import FIELD, SOURCE, Batch
from tokenmill_beam.records.documents import doubts_of, source_column
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.shapes.choice import shape_for
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.stages.budget import Budget
from tokenmill_beam.stages.counting import CountRecordsStage
from tokenmill_beam.stages.documents import Documents, Scope, Within
from tokenmill_beam.stages.encoding import RowEncoder
from tokenmill_beam.stages.mixing import Mixed, MixStage
from tokenmill_beam.stages.saved import TRAIN_TASKS, Saved
from tokenmill_beam.stages.shuffling import Shuffled, ShuffleStage
from tokenmill_beam.store.counters import Counters

_LIKELY_SIZE = 8 << 30
"""Bytes of text. It sets how many passes an exchange has, and a larger corpus takes larger files instead."""
_TRAIN = Scope([TRAIN_TASKS])


class Clean(beam.PTransform):
    """Batches of documents in, those that stay out.

    Args:
        shape: That of the transform that read the documents, unless they are single texts without labels.
        layout: The `LayOut` that follows. `min_tokens` and `max_tokens` need it, for its tokenizer.
        removed: A path for the list of removed records, as Parquet.
        folder: Where the documents are kept meanwhile. By default `temp_location`, or a temporary folder.
        **clean_settings: `duplicates`, `where`, `exclude` and the other keys of `clean`.
    """

    def __init__(
        self,
        *,
        shape: Shape | None = None,
        layout: LayOut | None = None,
        removed: Folder = None,
        folder: Folder = None,
        **clean_settings: Any,
    ) -> None:
        super().__init__()
        self._keys = settings(CleanSettings, "clean", **as_if_read(clean_settings))
        self._shape = shape or (layout.row_format.shape if layout else shape_for({}, False)())
        self._tokenizer = layout and layout.tokenizer
        self._removed = removed and storage.absolute(removed)
        self._folder = folder
        kinds = [kind for kind in STEPS if kind.is_set_in(self._keys)]
        for kind in kinds:
            kind.check(self._keys, settings(TokenizerSettings, "tokenizer", path="unused"))
        setup = StepSetup(self._tokenizer, layout.settings if layout else LayoutSettings())
        self._recipe = Recipe.of([self._keys], [SourceKeys([], [self._keys])], setup)
        if not self._recipe.steps:
            raise SettingError("Clean has nothing to do. Give it keys of `clean`, such as duplicates='near'")
        for step in self._recipe.steps:
            step.check_shape(self._shape)

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        saved = Saved(work_place(documents.pipeline, self._folder), self._shape)
        if self._tokenizer:
            StoredTokenizer(saved.output).store(self._tokenizer)
        recipe = self._recipe.shared(saved.output)
        facts = CorpusFacts(
            self._shape, _LIKELY_SIZE, may_share_split_keys=True, is_split_key_named=False, first_tasks=[0]
        )
        stages, removal = cleaning_stages(recipe, saved, saved.output, facts, Sources())
        detour = Detour(saved, stages, removal.kept(), partial(_removals, removal, self._removed))
        return detour.expand([(documents, partial(_with_fields, [step for step in recipe.steps if step.fields]))])


class Shuffle(beam.PTransform):
    """Batches of documents in, the same documents out: `train` and what is held out of it in the seed's order.

    Args:
        shard_size: The text for each part that comes out, and so for each shard.
        shape, folder: As for `Clean`.
    """

    def __init__(
        self, seed: int = 0, *, shard_size: int | str = "64MB", shape: Shape | None = None, folder: Folder = None
    ) -> None:
        super().__init__()
        self._keys = settings(OutputSettings, "output", path="unused", shuffle_seed=seed, shard_size=shard_size)
        self._shape = shape or shape_for({}, False)()
        self._folder = folder

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        saved = Saved(work_place(documents.pipeline, self._folder), self._shape)
        counted = CountRecordsStage(
            saved.output, Within(saved, _TRAIN), self._shape, None, name="counted", title="Counting records"
        )
        shuffle = _shuffle(saved, self._keys, counted, None)
        result = Shuffled(saved, shuffle, self._shape)
        detour = Detour(saved, [counted, *shuffle.with_further_passes()], result, moves_train=True)
        return detour.expand([(documents, lambda batch: batch)])


class Mix(beam.PTransform):
    """A dict of names to documents in. Out comes each source's share of the tokens, shuffled together.

    Args:
        layout: The `LayOut` that follows, as a share is counted in the tokens of its rows.
        weights: Each source's share. Without them, its size decides.
        tokens, max_epochs: As under a job's `input`. `max_epochs` may also be a dict, by source.
        seed, shard_size, folder: As for `Shuffle`.
    """

    def __init__(
        self,
        layout: LayOut,
        weights: Mapping[str, float] | None = None,
        *,
        tokens: int | str | None = None,
        max_epochs: float | Mapping[str, float] = 1,
        seed: int = 0,
        shard_size: int | str = "64MB",
        folder: Folder = None,
    ) -> None:
        super().__init__()
        self._layout = layout
        self._weights = weights or {}
        self._tokens = tokens
        self._max_epochs = max_epochs
        self._keys = settings(OutputSettings, "output", path="unused", shuffle_seed=seed, shard_size=shard_size)
        self._folder = folder

    def expand(self, sources: Mapping[str, beam.PCollection]) -> beam.PCollection:
        if not isinstance(sources, Mapping):
            raise SettingError('Mix takes a dict of names to documents, as in {"web": web, "books": books} | Mix(...)')
        budget = self._budget(list(sources))
        layout = self._layout
        shape = layout.row_format.shape
        saved = Saved(work_place(next(iter(sources.values())).pipeline, self._folder), shape)
        tokenizer = StoredTokenizer(saved.output)
        tokenizer.store(layout.tokenizer)
        encoder = RowEncoder(tokenizer, shape, layout.settings, layout.shard_kind, is_mixed=True)
        counted = CountRecordsStage(
            saved.output,
            Within(saved, _TRAIN),
            shape,
            encoder,
            counts_tokens=True,
            name="counted",
            title="Counting tokens",
        )
        mixed = MixStage(saved.output, counted, TRAIN_TASKS, budget, self._keys.shuffle_seed or 0)
        shuffle = _shuffle(Mixed(saved, mixed), self._keys, counted, mixed)
        stages = [counted, mixed, *shuffle.with_further_passes()]
        detour = Detour(saved, stages, Shuffled(saved, shuffle, shape), partial(_shares, mixed), moves_train=True)
        return detour.expand([(documents, partial(_with_source, name)) for name, documents in sources.items()])

    def _budget(self, names: Sequence[str]) -> Budget:
        given = self._max_epochs
        epochs = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
        if unknown := sorted({*self._weights, *epochs} - set(names)):
            raise SettingError(f"Mix was given no source {unknown[0]!r}. Its sources are {', '.join(names)}")
        sources = {
            name: {"path": "unused", "weight": self._weights.get(name), "max_epochs": epochs.get(name, 1)}
            for name in names
        }
        return settings(CorpusSettings, "input", sources=sources, tokens=self._tokens).budget


def _shuffle(
    documents: Documents, keys: OutputSettings, counted: CountRecordsStage, mixed: MixStage | None
) -> ShuffleStage:
    return ShuffleStage(
        counted.output,
        Within(documents, _TRAIN),
        name="shuffled",
        train=TRAIN_TASKS,
        seed=keys.shuffle_seed or 0,
        shard_size=keys.shard_size or _LIKELY_SIZE,
        counted=counted,
        mixed=mixed,
        likely_size=_LIKELY_SIZE,
    )


def _with_fields(steps: Sequence[Cleaning], batch: Batch) -> Batch:
    """The documents with the fields that some steps go by. They have been read, so those must be kept columns."""
    kept = batch.kept
    fields = {}
    for name in dict.fromkeys(name for step in steps for name in step.fields):
        if name not in kept.column_names:
            raise SettingError(f"Clean goes by the field {name!r}, so the transform that reads it has to `keep` it")
        fields[name] = one_array(kept[name])
        batch = batch.with_column(FIELD + name, fields[name])
    with batch.naming_records():
        for index, reason in sorted(doubts_of([step.screen(fields) for step in steps]).items())[:1]:
            raise RecordError(index, getattr(reason, "in_full", None) or reason)
    return batch


def _with_source(name: str, batch: Batch) -> Batch:
    return batch.without([SOURCE]).with_column(SOURCE, source_column(name, len(batch)))


def _removals(stage: RemovalStage, path: Folder) -> Counters:
    if path:
        folder, listed = stage.listed()
        storage.write(str(path), folder.fetch(listed.path), str(path).rpartition("/")[0])
    return Counters(removed=Counter(stage.removals().by_reason))


def _shares(stage: MixStage) -> Counters:
    shares = stage.mixture().shares
    return Counters(unused=sum(share.unused for share in shares), repeats=sum(share.repeats for share in shares))
