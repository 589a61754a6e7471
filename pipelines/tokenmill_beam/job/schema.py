"""The job, as a typed schema. Validation, the JSON Schema and the reference page all come from its classes."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill.loading.files import is_hub_id
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.cleaning import STEPS
from tokenmill_beam.cleaning.recipe import SourceKeys
from tokenmill_beam.cleaning.step import Cleaning, CorpusStep
from tokenmill_beam.encoding.tokenizer_choice import as_stored, choose_tokenizer
from tokenmill_beam.job.clean import CleanSettings, FilterSettings, JobCleaning, described
from tokenmill_beam.job.input import CorpusSettings, SourceSettings
from tokenmill_beam.job.trainers import for_trainer
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.layout import LayoutSettings, kind_alone
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.paths import from_root, last_name
from tokenmill_beam.settings.runner import RunnerSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError, keys_of_source, path_alone
from tokenmill_beam.shapes.choice import KEYS_OF_QUERIES, layout_for, refuse_keys_of_others, roles_for, shape_for
from tokenmill_beam.shapes.shape import Shape


class Job(Section):
    """A Tokenmill job: a corpus, a tokenizer, a layout and a place for the shards."""

    input: Annotated[
        CorpusSettings, BeforeValidator(path_alone, json_schema_input_type=str | list[str] | CorpusSettings)
    ]
    clean: JobCleaning = Field(default_factory=lambda: (CleanSettings(),))
    """A map, or a list of maps that apply in order."""
    tokenizer: Annotated[
        TokenizerSettings, BeforeValidator(path_alone, json_schema_input_type=str | TokenizerSettings)
    ] = Field(default_factory=TokenizerSettings.model_construct)
    """Required, but for a job that writes records and counts no tokens."""
    layout: Annotated[LayoutSettings, BeforeValidator(kind_alone, json_schema_input_type=str | LayoutSettings)] = Field(
        default_factory=LayoutSettings
    )
    output: Annotated[OutputSettings, BeforeValidator(path_alone, json_schema_input_type=str | OutputSettings)]
    runner: RunnerSettings = Field(default_factory=RunnerSettings)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.output.trainer:
            # Nothing has seen the frozen job yet.
            vars(self)["layout"], vars(self)["output"] = for_trainer(self.input, self.shape, self.layout, self.output)
        self._check_tokenizer()
        self._check_sources()
        for keys in self.all_cleaning:
            for step in (step for step in STEPS if step.is_set_in(keys)):
                step.check(keys, self.tokenizer)
        if self.output.split_by and not (self.output.splits or any(issubclass(one, CorpusStep) for one in self.steps)):
            raise JobError("output.split_by", "only applies with output.splits or clean.duplicates")
        refuse_keys_of_others(self.shape, dict(self))
        with keys_of_source(next(iter(self.input.each))):
            layout = layout_for(self.shape, bool(self.input.first.label), self.layout, self.output.shard_kind)
        if layout.fim and layout.fim.seed is None:
            layout = layout.model_copy(update={"fim": layout.fim.model_copy(update={"seed": self.shuffle_seed or 0})})
        vars(self)["layout"] = layout
        layout.check_format(self.output.shard_kind, [] if self.rewrites else self.input.kept_names)
        return self

    @property
    def shape(self) -> type[Shape]:
        return self.shape_of(self.input.first)

    @property
    def cleaning_by_source(self) -> list[SourceKeys]:
        def keys_of(source: SourceSettings) -> SourceKeys:
            own = source.clean or ()
            return SourceKeys(own, [self.clean[0].after(own[0])] if self._are_single(source) else self.clean)

        return list(map(keys_of, self.input.each.values()))

    @property
    def all_cleaning(self) -> list[Section]:
        """Every map of `clean` that applies to any source."""
        return [keys for source in self.cleaning_by_source for keys in (*source.own, *source.of_job)]

    @property
    def steps(self) -> list[type[Cleaning]]:
        """The kinds of cleaning step that it has."""
        return [step for step in STEPS if any(map(step.is_set_in, self.all_cleaning))]

    @property
    def rewrites(self) -> bool:
        """Whether a step may change records. It may use kept columns, even where the rows have no place for those."""
        return any(step.rewrites for step in self.steps)

    @property
    def shuffle_seed(self) -> int | None:
        return 0 if self.output.shuffle_seed is None and self.input.is_mixed else self.output.shuffle_seed

    def shape_of(self, source: SourceSettings) -> type[Shape]:
        names_queries = self.layout.is_text and not source.model_fields_set.isdisjoint(KEYS_OF_QUERIES)
        others = () if self.layout.is_text else map(dict, self.input.each.values())
        return shape_for(dict(source), self.layout.takes_queries or names_queries, others)

    def _check_tokenizer(self) -> None:
        if self.tokenizer.is_absent and not self.layout.is_text:
            raise JobError("tokenizer", "is required")
        if self.tokenizer.is_absent and self.input.has_budget:
            raise JobError("tokenizer", "is required, as weights and input.tokens go by tokens")
        if self.tokenizer.weighted and not (self.input.sources and self.input.first.weight):
            raise JobError("tokenizer.weighted", "needs input.sources, with a weight for each")
        if self.tokenizer.is_learned and self.layout.is_text:
            raise JobError("tokenizer.kind", "learns a vocabulary, which records have no use for")
        if self.layout.is_text and self.shape.takes_queries and self.input.has_budget:
            raise JobError("layout.kind", "must be windows under a budget, as the tokens of queries depend on those")

    def _are_single(self, source: SourceSettings) -> bool:
        return len(self.clean) == len(source.clean or ()) == 1

    def _check_sources(self) -> None:
        first_name, first = next(iter(self.input.each.items()))
        for name, source in self.input.each.items():
            with keys_of_source(name):
                roles_for(self.shape_of(source), source)
                if not self.shape_of(source).mixes_with(self.shape) or bool(source.label) != bool(first.label):
                    own, others = (self._named_keys(one) for one in (source, first))
                    reason = f"is read as {own} and {first_name} as {others}, but a job's rows are of one kind"
                    raise JobError("input.path", reason)

    def _named_keys(self, source: SourceSettings) -> str:
        return ", ".join(key for key, role in roles_for(self.shape_of(source), source).items() if not role.is_implied)

    def describe(self, root: str) -> dict[str, Any]:
        """The resolved settings that shape an output, as its manifest holds them.

        The folder may be passed on, so they tell nothing of the machine. The input's paths are from its `root`.
        """
        resolved = {"layout": self.layout.resolved(self.output.shard_kind), "tokenizer": self.tokenizer.resolved()}
        found = self.model_copy(update=resolved).model_dump(mode="json", exclude={"runner": True, "output": {"path"}})
        sources = {name: source.model_dump(mode="json") for name, source in self.input.each.items() if name}
        found["input"]["sources"] = sources
        for name, source in self.input.each.items():
            if name and source.clean and self._are_single(source):
                sources[name]["clean"] = described([self.clean[0].together_with(source.clean[0])])
        for settings in (found["input"], *sources.values()):
            settings["path"] = from_root(settings["path"], root)
        found["output"]["shuffle_seed"] = self.shuffle_seed
        if self.layout.is_text:
            found["layout"]["fields"] = list(self.shape.fields)  # Keys that have their defaults don't tell the shape.
        for key in ("path", "extend", "chat_template"):
            if (path := getattr(self.tokenizer, key)) and not is_hub_id(path):
                found["tokenizer"][key] = last_name(path)
        return found


SECTIONS: dict[str, Any] = {name: field.annotation for name, field in Job.model_fields.items()} | {
    "clean": CleanSettings
}
"""Each section's model, by its name."""
DOTTED_KEYS = [f"{section}.{key}" for section, model in SECTIONS.items() for key in model.model_fields]


def with_defaults(job: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """What `Job.describe` gave in an earlier release, with the defaults of the keys that it did not have yet."""
    given = {name: dict(job.get(name, {})) for name in ("input", "clean", "tokenizer", "layout", "output")}
    output = OutputSettings.model_construct(**given["output"])
    sections: dict[str, Section] = {
        "input": CorpusSettings.model_construct(),
        "clean": CleanSettings(),
        "tokenizer": TokenizerSettings.model_construct(**given["tokenizer"]).resolved(),
        "layout": LayoutSettings.model_construct(**given["layout"]).resolved(output.shard_kind),
        "output": output,
    }
    defaults = {name: section.model_dump(mode="json", warnings=False) for name, section in sections.items()}
    whole = {name: defaults.get(name, {}) | dict(job.get(name, {})) for name in (*defaults, *job)}
    of_a_source = SourceSettings.model_construct(path=()).model_dump(mode="json", warnings=False)
    whole["input"]["sources"] = {name: of_a_source | own for name, own in whole["input"]["sources"].items()}
    for own in (own for own in whole["input"]["sources"].values() if own["clean"]):
        own["clean"] = described([FilterSettings()]) | own["clean"]
    return whole


def tokenizer_of(job: Job) -> Tokenizer | None:
    if job.tokenizer.is_absent:
        return None
    tokenizer = choose_tokenizer(job.tokenizer, job.layout.prepend_bos, for_words=job.shape.encodes_words)
    return as_stored(tokenizer, job.layout)
