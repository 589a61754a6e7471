"""The job, as a typed schema. Validation, the JSON Schema and the reference page all come from its classes."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenmill.loading.files import is_hub_id
from tokenmill_beam.job.combinations import check_combination, check_shape
from tokenmill_beam.job.paths import from_root
from tokenmill_beam.job.sections import Section
from tokenmill_beam.job.sections.input import InputSettings
from tokenmill_beam.job.sections.layout import LayoutSettings
from tokenmill_beam.job.sections.output import OutputSettings
from tokenmill_beam.job.sections.runner import RunnerSettings
from tokenmill_beam.job.sections.tokenizer import TokenizerSettings
from tokenmill_beam.job.values import JobError


def _path_alone(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | list) else value


class Job(Section):
    """A Tokenmill job: a corpus, a tokenizer, a layout and a place for the shards."""

    input: Annotated[
        InputSettings, BeforeValidator(_path_alone, json_schema_input_type=str | list[str] | InputSettings)
    ]
    tokenizer: Annotated[
        TokenizerSettings, BeforeValidator(_path_alone, json_schema_input_type=str | TokenizerSettings)
    ]
    layout: LayoutSettings = Field(default_factory=LayoutSettings)
    output: Annotated[OutputSettings, BeforeValidator(_path_alone, json_schema_input_type=str | OutputSettings)]
    runner: RunnerSettings = Field(default_factory=RunnerSettings)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_shape(self.input, self.layout, self.output.format)
        if self.input.has_answers:
            vars(self)["layout"] = self.layout.for_answers(self.output.format)  # Nothing has seen the frozen job yet.
        else:
            self._refuse_chat_keys()
        check_combination(self.layout, self.output.format, list(self.input.keep))
        return self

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
        described["input"]["path"] = from_root(described["input"]["path"], root)
        path = self.tokenizer.path
        if path and not is_hub_id(path):
            described["tokenizer"]["path"] = path.rstrip("/").rpartition("/")[2]
        if template := self.tokenizer.chat_template:
            described["tokenizer"]["chat_template"] = template.rpartition("/")[2]
        return described


def with_defaults(described: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """What `Job.describe` gave in an earlier release, with the defaults of the keys that it did not have yet."""
    given = {name: dict(described.get(name, {})) for name in ("input", "tokenizer", "layout", "output")}
    output = OutputSettings.model_construct(**given["output"])
    sections: dict[str, Section] = {
        "input": InputSettings.model_construct(**given["input"]),
        "tokenizer": TokenizerSettings.model_construct(**given["tokenizer"]).resolved(),
        "layout": LayoutSettings.model_construct(**given["layout"]).resolved(output.format),
        "output": output,
    }
    defaults = {name: section.model_dump(mode="json", warnings=False) for name, section in sections.items()}
    return {name: defaults.get(name, {}) | dict(described.get(name, {})) for name in (*defaults, *described)}
