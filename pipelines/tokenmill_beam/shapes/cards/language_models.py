"""The card's lines for training a language model on documents."""

from tokenmill.tokenizer import Family
from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.shapes.cards.subject import Subject, dataset_arguments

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
    {datasets}
    processing_class=AutoTokenizer.from_pretrained(f"{{path}}/tokenizer"),
)
trainer.train()
```
"""


def language_model_sections(subject: Subject, has_loss_mask: bool = False) -> list[str | None]:
    family: Family = "causal" if has_loss_mask else subject.tokenizer.family
    is_for_trl = family == "causal" and DEFINITION in subject.tokenizer.spec.files and subject.can_train
    named = subject.manifest.setting("output.trainer")
    if is_for_trl and named == "trl":
        return [_trl(subject, has_loss_mask)]
    is_ragged = not subject.manifest.layout_kind.fills_length
    suits_trl = is_for_trl and not named and (_is_packed(subject) or (has_loss_mask and is_ragged))
    return [_trainer(subject, family), _trl(subject, has_loss_mask) if suits_trl else None]


def _trainer(subject: Subject, family: Family) -> str:
    columns = ["input_ids", "attention_mask", "seq_lengths"]
    notes = ""
    if family == "causal":
        model = "causal language model"
        code = _CAUSAL.format(pad_id=subject.pad_id)
        columns.append("labels")
        notes = _BOUNDARIES if _is_packed(subject) else ""
    elif family == "masked":
        model = "masked language model"
        code = _MASKED.format(padder=_padder(subject), mask=subject.tokenizer.mask_token)
    else:
        model = "encoder-decoder model"
        code = _ENCODER_DECODER.format(padder=_padder(subject))
        notes = _HALVES
    model += f", with at least {subject.manifest.tokenizer.size:,} embeddings"
    notes += "" if subject.manifest.setting("layout.length") else _UNBOUNDED
    return subject.trainer_section(model, notes, code, subject.columns(*columns), "collate", _dispatching(subject))


def _trl(subject: Subject, has_loss_mask: bool) -> str:
    padding_free = "padding_free=True, " if _is_packed(subject) else ""
    return _TRL.format(
        datasets=dataset_arguments(subject.manifest),
        padding_free=padding_free,
        dispatching=_dispatching(subject),
        notes=_LABELLED if has_loss_mask else "",
    )


def _dispatching(subject: Subject) -> str:
    """The option that keeps accelerate from slicing a streamed batch of packed rows, which cuts its boundaries off."""
    return ', accelerator_config={"dispatch_batches": False}' if _is_packed(subject) else ""


def _padder(subject: Subject) -> str:
    """The code for a collator. An encoder reads across a packed row's boundaries, so each segment gets its own row."""
    unpacking = ', packing="unpack"' if _is_packed(subject) else ""
    return f"Collator(pad_id={subject.pad_id}{unpacking})"


def _is_packed(subject: Subject) -> bool:
    return subject.manifest.layout_kind.joins_documents
