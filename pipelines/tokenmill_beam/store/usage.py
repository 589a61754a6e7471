"""The lines that take an output into a trainer, for its card. The tests run them."""

from collections.abc import Callable

from tokenmill_beam.job.schema import TRAIN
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


def usage(manifest: Manifest, has_tokenizer_json: bool) -> str:
    size, kind = f"{manifest.tokenizer.size:,}", manifest.setting("layout.kind")
    if manifest.setting("output.format") == "megatron":
        end = f", and documents end in {manifest.tokenizer.eos_id}" if manifest.setting("layout.append_eos") else ""
        arguments = " \\\n  ".join(megatron_arguments(manifest, lambda prefix: f'"$OUT/{prefix}"'))
        return _MEGATRON.format(size=size, end=end, arguments=arguments)
    if kind == "windows":
        inputs = [name for name in manifest.columns if name in ("input_ids", "attention_mask", "token_type_ids")]
        return _LOADING + _WINDOWS.format(columns=_listed(inputs), batch=32 if manifest.setting("layout.pad") else 1)
    if kind == "packed":
        collator, columns = _PACKED, ["input_ids", "position_ids", "labels"]
    elif kind == "ragged":
        collator, columns = _RAGGED, ["input_ids"]
    elif manifest.setting("layout.labels"):
        collator, columns = _READY, ["input_ids", "attention_mask", "labels"]
    else:
        collator, columns = _UNLABELLED, ["input_ids", "attention_mask"]
    collate = "collate" if "def collate" in collator else "default_data_collator"
    trainer = _TRAINER.format(size=size, collator=collator, columns=_listed(columns), collate=collate)
    return _LOADING + trainer + _TRL * (kind == "packed" and has_tokenizer_json)


def megatron_arguments(manifest: Manifest, spell: Callable[[str], str]) -> list[str]:
    """Megatron knows three splits. Given no weights, it weighs shards by their lengths."""
    prefixes = {
        split: [spell(shard.path.removesuffix(".bin")) for shard in shards]
        for split, shards in manifest.by_split().items()
    }
    if len(prefixes) == 1:
        return ["--data-path", *prefixes[TRAIN]]
    validation = sorted(prefixes.keys() - {TRAIN, "test"}, key=lambda name: (not name.startswith("val"), name))[:1]
    flags = {TRAIN: "train", **dict.fromkeys(validation, "valid"), "test": "test"}
    return [
        word for split, flag in flags.items() if split in prefixes for word in (f"--{flag}-data-path", *prefixes[split])
    ]


def _listed(names: list[str]) -> str:
    return str(names).replace("'", '"')
