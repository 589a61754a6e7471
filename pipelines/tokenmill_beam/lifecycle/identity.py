"""What makes two runs the same job, beside their input, so that one may keep the other's work."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import Field

from tokenmill.layouts import LAYOUTS
from tokenmill.spec import TokenizerSpec
from tokenmill_beam.job.schema import with_defaults
from tokenmill_beam.store.files import Model
from tokenmill_beam.store.manifest import Manifest

DECIDING = ("tokenmill", "pyarrow", "tokenizers", "regex", "chess")
"""The packages whose versions can change ids, or where parts are cut."""

# What may differ beside the settings, as a message names it.
_READS_PAIRS = "the fields that are read"
_IS_LEARNED = "whether the vocabulary is learned"
_TOKENIZER = "the tokenizer's files"
_LIBRARIES = "the version of " + ", ".join(DECIDING) + " or a library for web text"

# The files behind a path matter, and the path does not. Skipped records are checked part by part.
_IRRELEVANT_IN_A_SOURCE = ("path", "on_bad_record", "on_lost_reasoning")
_IRRELEVANT = (
    *(f"input.{key}" for key in _IRRELEVANT_IN_A_SOURCE),
    *(f"tokenizer.{key}" for key in ("path", "revision", "chat_template", "extend")),
)
_OF_THE_BUDGET = re.compile(r"input\.(tokens|max_epochs|sources\.[^.]+\.(weight|max_epochs))")
_OF_THE_SHARDS = ("trainer", "format", "suffix", "header", "mask", "shard_size", "max_shards", "shuffle_seed")
_AFTER_COUNTING = ("layout.", *(f"output.{key}" for key in _OF_THE_SHARDS), _LIBRARIES)


class Identity(Model):
    job: dict[str, dict[str, Any]]
    inputs: str | None
    """A fingerprint of the input. None for a user's own pipeline, whose input is unknown."""
    tokenizer: str | None
    """The tokenizer's hash, or None while it is yet to be learned from the input."""
    tokenizer_as_before: list[str] = Field(default_factory=list)
    """The hashes that outputs of earlier formats have for it, unless those were made with other ids."""
    libraries: str | None = None
    """The versions of the deciding packages, which matter to an unfinished output alone."""

    @classmethod
    def of_run(
        cls,
        job: dict[str, dict[str, Any]],
        inputs: str | None,
        tokenizer: TokenizerSpec | None,
        packages: Sequence[str] = (),
    ) -> "Identity":
        """The identity of a run. `packages` are those of extras that it needs."""
        return cls(
            job=job,
            inputs=inputs,
            tokenizer=tokenizer.sha256 if tokenizer else None,
            tokenizer_as_before=tokenizer.earlier_sha256s if tokenizer else [],
            libraries=" ".join(map(version, (*DECIDING, *packages))),
        )

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> "Identity":
        inputs = manifest.inputs.fingerprint if manifest.inputs else None
        return cls(job=manifest.job, inputs=inputs, tokenizer=manifest.tokenizer.sha256)

    @property
    def learns_tokenizer(self) -> bool:
        return self.tokenizer is None

    def changes_since(self, earlier: "Identity") -> list[str]:
        mine = self._settings()
        theirs = earlier._settings()
        changes = [key for key in mine | theirs if mine.get(key) != theirs.get(key)]
        own_hashes = (self.tokenizer, *self.tokenizer_as_before)
        if self.tokenizer and earlier.tokenizer and earlier.tokenizer not in own_hashes:
            changes.append(_TOKENIZER)
        if self.libraries and earlier.libraries and self.libraries != earlier.libraries:
            changes.append(_LIBRARIES)
        return changes

    @property
    def has_steps(self) -> bool:
        """Whether it runs the user's code, which may read what we don't know of."""
        return bool(self.job.get("clean", {}).get("steps_sha256") or self.job.get("input", {}).get("map_sha256"))

    def would_learn_as(self, earlier: "Identity") -> bool:
        """Whether the same input would give it the earlier job's vocabulary."""
        changes = self._changes_beside_budget(earlier)
        return self.learns_tokenizer and all(key.startswith(_AFTER_COUNTING) for key in changes)

    def differs_in_budget_alone(self, earlier: "Identity") -> bool:
        """Whether only the budget differs, or the seed too, as allowing repeats brings a shuffle with it."""
        return set(self._changes_beside_budget(earlier)) <= {"output.shuffle_seed"}

    def _changes_beside_budget(self, earlier: "Identity") -> list[str]:
        """The changes, without those that only decide what is taken. Weights may decide the vocabulary too."""
        is_weighted = self.job["tokenizer"].get("weighted")
        changes = self.changes_since(earlier)
        return [
            key for key in changes if not _OF_THE_BUDGET.fullmatch(key) or (is_weighted and key.endswith(".weight"))
        ]

    def _settings(self) -> dict[str, Any]:
        sections = with_defaults(self.job)
        settings = {f"{name}.{key}": value for name, values in sections.items() for key, value in values.items()}
        settings["tokenizer.special_text"] = settings["tokenizer.special_text"] or "literal"
        if settings["tokenizer.kind"] == "bpe":
            settings["tokenizer.pattern"] = settings["tokenizer.pattern"] or "gpt2"
        # As text, since the order of the columns matters.
        settings["input.keep"] = str(settings["input.keep"])
        for key in ("tokenizer.chat_options", "input.chat_options"):
            settings[key] = str(settings[key])  # And 0 is not false.
        sources = settings.pop("input.sources")
        settings["input.sources"] = list(sources)
        for name, own in sources.items():
            kept = {key: value for key, value in own.items() if key not in _IRRELEVANT_IN_A_SOURCE}
            settings |= {f"input.sources.{name}.{key}": str(value) for key, value in kept.items()}
        settings["the code of clean.steps"] = settings.pop("clean.steps_sha256", None)
        settings["the files of tokenizer.extend or chat_template"] = settings.pop("tokenizer.blank_sha256", None)
        settings["the code of input.map"] = settings.pop("input.map_sha256", None)
        settings["the texts of clean.exclude"] = settings.pop("clean.exclude_sha256", None)
        settings["the outputs of clean.not_in"] = settings.pop("clean.not_in_sha256", None)
        for key in ("block_urls", "language", "score"):
            settings[f"the file of clean.{key}"] = settings.pop(f"clean.{key}_sha256", None)
        settings[_READS_PAIRS] = LAYOUTS[settings["layout.kind"]].takes_queries
        if settings[_READS_PAIRS]:
            settings["layout.overflow"] = settings["layout.overflow"] or "split"  # Unset, it splits or stops.
        settings[_IS_LEARNED] = settings["tokenizer.path"] is None
        return {key: value for key, value in settings.items() if key not in _IRRELEVANT}
