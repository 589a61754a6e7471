"""What makes two runs the same job, so that one may keep the other's work."""

from importlib.metadata import version
from typing import Any

from tokenmill_beam.store.manifest import Manifest, Record

DECIDING = ("tokenmill", "pyarrow", "tokenizers", "regex", "chess")
"""The packages whose versions can change ids, or where parts are cut."""

_INPUTS, _TOKENIZER, _LIBRARIES = "the input files", "the tokenizer's files", "the version of " + " or ".join(DECIDING)

# The files behind a path matter, and the path does not. Skipped records are checked part by part.
_IRRELEVANT = ("input.path", "tokenizer.path", "tokenizer.revision", "input.on_bad_record")
_AFTER_COUNTING = ("layout.", "output.format", "output.shard_size", "output.shuffle_seed", _LIBRARIES)


class Identity(Record):
    job: dict[str, dict[str, Any]]
    inputs: str | None
    tokenizer: str | None
    """None while it is yet to be learned from the input."""
    libraries: str | None = None
    """Their versions matter to an unfinished output alone."""

    @classmethod
    def of_run(cls, job: dict[str, dict[str, Any]], inputs: str | None, tokenizer: str | None) -> "Identity":
        return cls(job=job, inputs=inputs, tokenizer=tokenizer, libraries=" ".join(map(version, DECIDING)))

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> "Identity":
        inputs = manifest.inputs.fingerprint if manifest.inputs else "a pipeline"
        return cls(job=manifest.job, inputs=inputs, tokenizer=manifest.tokenizer.sha256)

    def changes_since(self, earlier: "Identity") -> list[str]:
        mine, theirs = self._facts(), earlier._facts()
        changes = [key for key in mine if key in theirs and mine[key] != theirs[key]]
        # What a user's pipeline reads is unknown, so it is never the same twice.
        return changes or ([_INPUTS] if self.inputs is None else [])

    def has_tokenizer_of(self, earlier: "Identity") -> bool:
        if self.tokenizer is not None:
            return self.tokenizer == earlier.tokenizer
        return all(key.startswith(_AFTER_COUNTING) for key in self.changes_since(earlier))

    def _facts(self) -> dict[str, Any]:
        facts = {f"{section}.{key}": value for section, values in self.job.items() for key, value in values.items()}
        facts["tokenizer.special_text"] = facts.get("tokenizer.special_text") or "literal"
        facts["input.keep"] = str(facts.get("input.keep"))
        facts["the fields that are read"] = facts.get("layout.kind") == "windows"
        facts["whether the vocabulary is learned"] = facts.get("tokenizer.path") is None
        facts[_INPUTS] = self.inputs
        facts |= {name: value for name, value in ((_TOKENIZER, self.tokenizer), (_LIBRARIES, self.libraries)) if value}
        return {key: value for key, value in facts.items() if key not in _IRRELEVANT}
