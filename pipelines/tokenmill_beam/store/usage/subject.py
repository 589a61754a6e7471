"""What a card's lines depend on: the output, and the kind of model that its tokenizer was made for."""

import json
from typing import Literal, NamedTuple

from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.usage.splits import roles_of

Family = Literal["causal", "masked", "encoder_decoder"]

_FIRST_SENTINEL = "<extra_id_0>"
_MASKS = ("[MASK]", "<mask>")
_OPENERS = ("[CLS]", "<s>")


class Subject(NamedTuple):
    manifest: Manifest
    tokenizer: Tokenizer

    @property
    def has_tokenizer_json(self) -> bool:
        return DEFINITION in self.tokenizer.spec.files

    @property
    def family(self) -> Family:
        """Some causal models have a mask token too, but not together with BERT's or RoBERTa's first token."""
        if self.has_answers:
            return "causal"
        if self._first_token_of(_FIRST_SENTINEL):
            return "encoder_decoder"
        if self.has_tokenizer_json and self.mask_token and self._first_token_of(*_OPENERS):
            return "masked"
        return "causal"

    @property
    def has_answers(self) -> bool:
        return self.manifest.job["layout"].get("train_on") is not None

    @property
    def is_supervised(self) -> bool:
        return any(map(self.field, ("label", "positives", "negatives", "tags", "target")))

    @property
    def scores_with_prompt(self) -> bool:
        return self.manifest.job["layout"].get("template") is not None

    def field(self, key: str) -> object:
        """What the job's `input` has for a key."""
        return self.manifest.first_source.get(key)

    @property
    def mask_token(self) -> str | None:
        return self._first_token_of(*_MASKS)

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

    def _first_token_of(self, *names: str) -> str | None:
        special = {token.content for token in self.tokenizer.added_tokens if token.special}
        return next((name for name in names if name in special), None)
