"""The lines that take an output into a trainer, for its card. The tests run them."""

import json
from collections.abc import Callable
from typing import NamedTuple

from tokenmill_beam.job.paths import TRAIN
from tokenmill_beam.store.manifest import Manifest

_LOADING = """## Loading

Run these lines in this folder, or set `path` to it.

```python
import os
from datasets import load_dataset

path = os.getcwd()
dataset = load_dataset(path)
```
"""

_TRAINER = """
## Training with transformers

`model` is your causal language model, with at least {size} embeddings.

```python
{collator}
trainer = Trainer(
    model,
    TrainingArguments("checkpoints"),
    train_dataset=dataset["train"].select_columns({columns}),
    data_collator={collate},
)
trainer.train()
```
"""

_READY = "from transformers import Trainer, TrainingArguments, default_data_collator\n"

_PACKED = f"""{_READY}
# With a cache, the model would ignore the boundaries that position_ids mark.
model.config.use_cache = False"""

_UNLABELLED = f"""{_READY}
def collate(rows):
    batch = default_data_collator(rows)
    return batch | {{"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}}
"""

_RAGGED = """import torch
from transformers import Trainer, TrainingArguments

def collate(rows):
    ids = [torch.tensor(row["input_ids"], dtype=torch.long) for row in rows]
    labels = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}
"""

_TRL = """
## Training with TRL

```python
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

trainer = SFTTrainer(
    model,
    SFTConfig("checkpoints", packing=False, padding_free=True, max_length=None),
    train_dataset=dataset["train"],
    processing_class=AutoTokenizer.from_pretrained(f"{path}/tokenizer"),
)
trainer.train()
```
"""

_WINDOWS = """
## Scoring

`model` is your reranker. A pair's windows are adjacent, so its best score is one call away.

```python
import torch
from tokenmill import best_scores

rows = dataset["train"].select_columns({columns}).with_format("torch")
with torch.no_grad():
    scores = torch.cat([model(**batch).logits for batch in rows.iter({batch})])
best = best_scores(scores, dataset["train"]["window"])
```
"""

_MEGATRON = """## Training with Megatron

The vocabulary has {size} ids{end}. With `OUT` set to this folder, pass:

```sh
{arguments}
```
"""


class _Collation(NamedTuple):
    """How a layout's rows become a model's batch."""

    code: str
    """The imports and definitions."""
    function: str
    columns: list[str]


def usage(manifest: Manifest, has_tokenizer_json: bool) -> str:
    if manifest.setting("output.format") == "megatron":
        return _megatron_section(manifest)
    kind = manifest.setting("layout.kind")
    if kind == "windows":
        return _LOADING + _scoring_section(manifest)
    sections = _LOADING + _trainer_section(manifest)
    if kind == "packed" and has_tokenizer_json:
        sections += _TRL
    return sections


def megatron_arguments(manifest: Manifest, spell: Callable[[str], str]) -> list[str]:
    """Megatron knows three splits. Given no weights, it weighs shards by their lengths."""
    prefixes = {}
    for split, shards in manifest.by_split().items():
        prefixes[split] = [spell(shard.path.removesuffix(".bin")) for shard in shards]
    if len(prefixes) == 1:
        return ["--data-path", *prefixes[TRAIN]]
    splits_by_flag = {
        "--train-data-path": TRAIN,
        "--valid-data-path": _validation_split(list(prefixes)),
        "--test-data-path": "test",
    }
    arguments = []
    for flag, name in splits_by_flag.items():
        if name in prefixes:
            arguments += [flag, *prefixes[name]]
    return arguments


def _validation_split(splits: list[str]) -> str | None:
    """The first split whose name begins with "val", or else the first that is neither train nor test."""
    others = [name for name in splits if name not in (TRAIN, "test")]
    likely = [name for name in others if name.startswith("val")]
    return min(likely or others, default=None)


def _megatron_section(manifest: Manifest) -> str:
    end = ""
    if manifest.setting("layout.append_eos"):
        end = f", and documents end in {manifest.tokenizer.eos_id}"
    arguments = megatron_arguments(manifest, lambda prefix: f'"$OUT/{prefix}"')
    return _MEGATRON.format(size=f"{manifest.tokenizer.size:,}", end=end, arguments=" \\\n  ".join(arguments))


def _scoring_section(manifest: Manifest) -> str:
    inputs = [name for name in manifest.columns if name in ("input_ids", "attention_mask", "token_type_ids")]
    batch = 32 if manifest.setting("layout.pad") else 1  # Rows of different lengths can't be stacked.
    return _WINDOWS.format(columns=json.dumps(inputs), batch=batch)


def _trainer_section(manifest: Manifest) -> str:
    collation = _collation(manifest)
    return _TRAINER.format(
        size=f"{manifest.tokenizer.size:,}",
        collator=collation.code,
        columns=json.dumps(collation.columns),
        collate=collation.function,
    )


def _collation(manifest: Manifest) -> _Collation:
    kind = manifest.setting("layout.kind")
    if kind == "packed":
        return _Collation(_PACKED, "default_data_collator", ["input_ids", "position_ids", "labels"])
    if kind == "ragged":
        return _Collation(_RAGGED, "collate", ["input_ids"])
    if manifest.setting("layout.labels"):
        return _Collation(_READY, "default_data_collator", ["input_ids", "attention_mask", "labels"])
    return _Collation(_UNLABELLED, "collate", ["input_ids", "attention_mask"])
