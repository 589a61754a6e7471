"""The card's lines for training a language model on documents."""

from collections.abc import Callable
from typing import NamedTuple

from tokenmill.tokenizer import Family
from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.shapes.cards.subject import Subject

_TRAINER = """## {title} with transformers

`model` is your {model}, with at least {size:,} embeddings.
{notes}
```python
from tokenmill import Collator
{code}
trainer = Trainer(
    model,
    TrainingArguments("checkpoints", remove_unused_columns=False{dispatching}),
    {argument}={rows}.select_columns({columns}),
    data_collator=collate,
)
trainer.{method}()
```
"""

_CAUSAL = """from transformers import Trainer, TrainingArguments

collate = Collator(pad_id={pad_id}, causal=True)"""

_MASKED = """from transformers import AutoTokenizer, DataCollatorForLanguageModeling, Trainer, TrainingArguments

pad = {padder}
masker = DataCollatorForLanguageModeling(AutoTokenizer.from_pretrained(f"{{path}}/tokenizer", mask_token="{mask}"))

def collate(rows):
    batch = pad(rows)
    batch["input_ids"], batch["labels"] = masker.torch_mask_tokens(batch["input_ids"])
    return batch
"""

_ENCODER_DECODER = """from transformers import Trainer, TrainingArguments

pad = {padder}

def collate(rows):
    batch = pad(rows)
    texts = [ids[mask == 1] for ids, mask in zip(batch["input_ids"], batch["attention_mask"])]
    return pad([{{"input_ids": ids[: len(ids) // 2], "labels": ids[len(ids) // 2 :]}} for ids in texts])
"""

_BOUNDARIES = """\
The collator joins a batch into one row and marks its documents, which suits FlashAttention. With other attention,
`packing="stack"` takes less memory. Models with ALiBi, convolutions or recurrent layers may read across the marks,
so give those `packing="unpack"`.
"""
_HALVES = "These lines have it predict the second half of each text from the first.\n"
_UNBOUNDED = "Rows are as long as their documents. If the model has a limit, set `layout.length` in the job.\n"

_LABELLED = "The labels say what is trained on, so leave `assistant_only_loss` off.\n\n"

_TRL = """## Training with TRL

{notes}```python
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

trainer = SFTTrainer(
    model,
    SFTConfig("checkpoints", packing=False, {padding_free}max_length=None{dispatching}),
    train_dataset={rows},
    processing_class=AutoTokenizer.from_pretrained(f"{{path}}/tokenizer"),
)
trainer.train()
```
"""


class _Objective(NamedTuple):
    model: str
    code: str
    """The imports, and what defines `collate`."""
    columns: str
    notes: str = ""


def language_model_sections(subject: Subject, has_loss_mask: bool = False) -> list[str | None]:
    family: Family = "causal" if has_loss_mask else subject.tokenizer.family
    is_for_trl = family == "causal" and DEFINITION in subject.tokenizer.spec.files and subject.can_train
    return [_trainer(subject, _OBJECTIVES[family](subject)), _trl(subject, has_loss_mask) if is_for_trl else None]


def _trainer(subject: Subject, objective: _Objective) -> str:
    manifest = subject.manifest
    return _TRAINER.format(
        title="Training" if subject.can_train else "Evaluating",
        model=objective.model,
        size=manifest.tokenizer.size,
        notes=objective.notes + ("" if manifest.setting("layout.length") else _UNBOUNDED),
        code=objective.code,
        argument="train_dataset" if subject.can_train else "eval_dataset",
        rows=subject.rows,
        columns=objective.columns,
        dispatching=_dispatching(subject),
        method="train" if subject.can_train else "evaluate",
    )


def _trl(subject: Subject, has_loss_mask: bool) -> str | None:
    is_labelled = has_loss_mask and "attention_mask" not in subject.manifest.columns
    if not (_is_packed(subject) or is_labelled):
        return None
    padding_free = "padding_free=True, " if _is_packed(subject) else ""
    return _TRL.format(
        rows=subject.rows,
        padding_free=padding_free,
        dispatching=_dispatching(subject),
        notes=_LABELLED if is_labelled else "",
    )


def _causal(subject: Subject) -> _Objective:
    columns = subject.columns("input_ids", "attention_mask", "seq_lengths", "labels")
    notes = _BOUNDARIES if _is_packed(subject) else ""
    return _Objective("causal language model", _CAUSAL.format(pad_id=subject.pad_id), columns, notes)


def _masked(subject: Subject) -> _Objective:
    code = _MASKED.format(padder=_padder(subject), mask=subject.tokenizer.mask_token)
    return _Objective("masked language model", code, _inputs(subject))


def _encoder_decoder(subject: Subject) -> _Objective:
    code = _ENCODER_DECODER.format(padder=_padder(subject))
    return _Objective("encoder-decoder model", code, _inputs(subject), _HALVES)


_OBJECTIVES: dict[Family, Callable[[Subject], _Objective]] = {
    "causal": _causal,
    "masked": _masked,
    "encoder_decoder": _encoder_decoder,
}


def _dispatching(subject: Subject) -> str:
    """For a streamed dataset, accelerate would deal out slices of one batch, which cuts its boundaries off."""
    return ', accelerator_config={"dispatch_batches": False}' if _is_packed(subject) else ""


def _padder(subject: Subject) -> str:
    """An encoder reads across a packed row's boundaries, so each segment gets a row of its own."""
    unpacking = ', packing="unpack"' if _is_packed(subject) else ""
    return f"Collator(pad_id={subject.pad_id}{unpacking})"


def _inputs(subject: Subject) -> str:
    return subject.columns("input_ids", "attention_mask", "seq_lengths")


def _is_packed(subject: Subject) -> bool:
    return subject.manifest.layout_kind.joins_documents
