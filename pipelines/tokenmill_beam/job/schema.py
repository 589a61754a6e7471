"""The job, as a typed schema. Validation, the JSON Schema and the reference page all come from its classes."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill.loading.files import is_hub_id
from tokenmill_beam.job.clean import CleanSettings, FilterSettings
from tokenmill_beam.job.combinations import check_combination, check_shape
from tokenmill_beam.job.corpus import CorpusSettings, SourceSettings, keys_of_source
from tokenmill_beam.settings import Section
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.paths import from_root
from tokenmill_beam.settings.runner import RunnerSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError, path_alone


class Job(Section):
    """A Tokenmill job: a corpus, a tokenizer, a layout and a place for the shards."""

    input: Annotated[
        CorpusSettings, BeforeValidator(path_alone, json_schema_input_type=str | list[str] | CorpusSettings)
    ]
    clean: CleanSettings = Field(default_factory=CleanSettings)
    tokenizer: Annotated[TokenizerSettings, BeforeValidator(path_alone, json_schema_input_type=str | TokenizerSettings)]
    layout: LayoutSettings = Field(default_factory=LayoutSettings)
    output: Annotated[OutputSettings, BeforeValidator(path_alone, json_schema_input_type=str | OutputSettings)]
    runner: RunnerSettings = Field(default_factory=RunnerSettings)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, source in self.input.each.items():
            with keys_of_source(name):
                check_shape(source, self.layout, self.output.format)
        self._check_filters()
        if self.output.split_by and not (self.output.splits or self.clean.duplicates):
            raise JobError("output.split_by", "only applies with output.splits or clean.duplicates")
        if self.input.has_answers:
            vars(self)["layout"] = self.layout.for_answers(self.output.format)  # Nothing has seen the frozen job yet.
        else:
            self._refuse_chat_keys()
        check_combination(self.layout, self.output.format, [] if self.has_steps else self.input.kept_names)
        return self

    @property
    def filter_passes(self) -> list[tuple[FilterSettings, FilterSettings]]:
        """For each source: its own filters, and then the job's."""
        return [self.clean.after(source.clean or FilterSettings()) for source in self.input.each.values()]

    @property
    def filters(self) -> list[FilterSettings]:
        """For each source: all that its two passes ask."""
        return [
            shared.model_copy(update={"where": own.where | shared.where, "steps": own.steps + shared.steps})
            for own, shared in self.filter_passes
        ]

    @property
    def cleans(self) -> bool:
        return self.has_steps or self.removes_by_rules

    @property
    def removes_by_rules(self) -> bool:
        """Whether it cleans with more than steps, which may be there only to rewrite."""
        rules = (one.where or one.bounds_chars or one.bounds_tokens for one in self.filters)
        return bool(self.clean.duplicates or self.clean.exclude) or any(rules)

    @property
    def has_steps(self) -> bool:
        """They may use kept columns, even where the rows have no place for those."""
        return any(one.steps for one in self.filters)

    @property
    def shuffle_seed(self) -> int | None:
        return 0 if self.output.shuffle_seed is None and self.input.is_mixed else self.output.shuffle_seed

    def _check_filters(self) -> None:
        for filters in self.filters:
            filters.check_bounds()
            if filters.bounds_tokens and self.tokenizer.is_learned:
                key = "clean.min_tokens" if filters.min_tokens else "clean.max_tokens"
                raise JobError(key, "needs a tokenizer, and this job learns its own from what is left. Bound the chars")

    def _refuse_chat_keys(self) -> None:
        keys = {"layout.train_on": self.layout.train_on}
        keys |= {f"tokenizer.{key}": getattr(self.tokenizer, key) for key in ("chat_options", "chat_date")}
        if given := [key for key, value in keys.items() if value]:
            raise JobError(given[0], "only applies with input.messages, or input.prompt and input.completion")

    def describe(self, root: str) -> dict[str, Any]:
        """The resolved settings that shape an output, as its manifest holds them.

        The folder may be passed on, so they tell nothing of the machine. The input's paths are from its `root`.
        """
        resolved = {"layout": self.layout.resolved(self.output.format), "tokenizer": self.tokenizer.resolved()}
        described = self.model_copy(update=resolved).model_dump(
            mode="json", exclude={"runner": True, "output": {"path"}}
        )
        sources = {name: source.model_dump(mode="json") for name, source in self.input.each.items() if name}
        described["input"]["sources"] = sources
        for own, filters in zip(sources.values(), self.filters, strict=False):
            own["clean"] = own["clean"] and filters.model_dump(mode="json")
        for settings in (described["input"], *sources.values()):
            settings["path"] = from_root(settings["path"], root)
        for settings, files in zip(described["clean"]["exclude"], self.clean.exclude, strict=True):
            settings["path"] = [path.rstrip("/").rpartition("/")[2] for path in files.all_paths]
        described["output"]["shuffle_seed"] = self.shuffle_seed
        path = self.tokenizer.path
        if path and not is_hub_id(path):
            described["tokenizer"]["path"] = path.rstrip("/").rpartition("/")[2]
        if template := self.tokenizer.chat_template:
            described["tokenizer"]["chat_template"] = template.rpartition("/")[2]
        return described


def with_defaults(described: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """What `Job.describe` gave in an earlier release, with the defaults of the keys that it did not have yet."""
    given = {name: dict(described.get(name, {})) for name in ("input", "clean", "tokenizer", "layout", "output")}
    output = OutputSettings.model_construct(**given["output"])
    sections: dict[str, Section] = {
        "input": CorpusSettings.model_construct(),
        "clean": CleanSettings(),
        "tokenizer": TokenizerSettings.model_construct(**given["tokenizer"]).resolved(),
        "layout": LayoutSettings.model_construct(**given["layout"]).resolved(output.format),
        "output": output,
    }
    defaults = {name: section.model_dump(mode="json", warnings=False) for name, section in sections.items()}
    whole = {name: defaults.get(name, {}) | dict(described.get(name, {})) for name in (*defaults, *described)}
    of_a_source = SourceSettings.model_construct(path=()).model_dump(mode="json", warnings=False)
    whole["input"]["sources"] = {name: of_a_source | own for name, own in whole["input"]["sources"].items()}
    return whole
