"""What a card's lines depend on: the output, and the kind of model that its tokenizer was made for."""

import json
from typing import NamedTuple

from tokenmill.tokenizer import Family, Tokenizer
from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.shapes.cards.splits import roles_of
from tokenmill_beam.store.manifest import Manifest


class Subject(NamedTuple):
    manifest: Manifest
    tokenizer: Tokenizer

    @property
    def has_tokenizer_json(self) -> bool:
        return DEFINITION in self.tokenizer.spec.files

    @property
    def family(self) -> Family:
        return "causal" if self.has_answers else self.tokenizer.family

    @property
    def has_answers(self) -> bool:
        return self.manifest.job["layout"].get("train_on") is not None

    @property
    def is_supervised(self) -> bool:
        return any(map(self.field, ("label", "positives", "negatives", "tags", "target")))

    @property
    def has_binary_labels(self) -> bool:
        """Whether it is a reranker's, with labels that say yes, no or how likely."""
        manifest = self.manifest
        if not manifest.layout_kind.reads_pairs or not self.is_supervised:
            return False
        if manifest.classes:
            return manifest.classes in (["0", "1"], ["false", "true"])
        return "unbounded_scores" not in manifest.statistics

    @property
    def scores_with_prompt(self) -> bool:
        return self.manifest.job["layout"].get("template") is not None

    def field(self, key: str) -> object:
        """What the job's `input` has for a key."""
        return self.manifest.first_source.get(key)

    @property
    def pad_id(self) -> int:
        """Under a mask, any id will do for a tokenizer that has none for the purpose."""
        facts = self.manifest.tokenizer
        return (facts.eos_id or 0) if facts.pad_id is None else facts.pad_id

    @property
    def can_train(self) -> bool:
        return roles_of(self.manifest.by_split()).train is not None

    @property
    def rows(self) -> str:
        """The code that gives the split to train on, or else the first."""
        splits = self.manifest.by_split()
        split = roles_of(splits).train or next(iter(splits), "")
        return f"dataset[{json.dumps(split)}]"

    def columns(self, *wanted: str) -> str:
        """The code for a list of those that the rows have."""
        has_label = any(map(self.field, ("label", "positives", "negatives")))
        names = [*self.manifest.columns, *(["label"] if has_label else [])]
        return json.dumps([name for name in names if name in wanted])
