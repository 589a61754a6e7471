"""What a card's lines depend on: the output, and the kind of model that its tokenizer was made for."""

import json
from typing import NamedTuple

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.split_roles import roles_of

_TRAINER = """## {title} with transformers

`model` is your {model}.
{notes}
```python
from tokenmill import Collator
{code}
trainer = Trainer(
    model,
    TrainingArguments("checkpoints", remove_unused_columns=False{options}),
    {datasets}
    data_collator={collator},
)
trainer.{method}()
```
"""


_TRAINING = {"title": "Training", "method": "train"}
_EVALUATING = {"title": "Evaluating", "method": "evaluate"}


class Subject(NamedTuple):
    manifest: Manifest
    tokenizer: Tokenizer

    @property
    def pad_id(self) -> int:
        """The id to pad with. Under a mask, any id will do for a tokenizer that has none for the purpose."""
        facts = self.manifest.tokenizer
        return (facts.eos_id or 0) if facts.pad_id is None else facts.pad_id

    @property
    def can_train(self) -> bool:
        return roles_of(self.manifest.by_split()).train is not None

    @property
    def rows(self) -> str:
        """The code that gives the split to train on, or else the first."""
        splits = self.manifest.by_split()
        return f"dataset[{json.dumps(roles_of(splits).train or next(iter(splits), ''))}]"

    @property
    def has_several_classes(self) -> bool:
        return self.manifest.first_source.get("label_type") == "classes"

    def columns(self, *wanted: str) -> str:
        """The code for a list of the wanted columns that the rows have. `label` stands in for `labels`."""
        label = [] if "labels" in self.manifest.columns else ["labels" if self.has_several_classes else "label"]
        return json.dumps([name for name in (*self.manifest.columns, *label) if name in wanted])

    def trainer_section(self, model: str, notes: str, code: str, columns: str, collator: str, options: str = "") -> str:
        """The lines that hand the rows to a `Trainer`. `code` comes before them, and `options` end its arguments."""
        return _TRAINER.format(
            model=model,
            notes=notes,
            code=code,
            options=options,
            datasets=dataset_arguments(self.manifest, f".select_columns({columns})"),
            collator=collator,
            **(_TRAINING if self.can_train else _EVALUATING),
        )


def dataset_arguments(manifest: Manifest, selection: str = "") -> str:
    """The lines that give a trainer its splits. Without one to train on, it evaluates a held-out one."""
    roles = roles_of(manifest.by_split())
    held_out = roles.validation if roles.train else roles.validation or roles.test
    splits = {"train_dataset": roles.train, "eval_dataset": held_out}
    return "\n    ".join(f"{name}=dataset[{json.dumps(split)}]{selection}," for name, split in splits.items() if split)
