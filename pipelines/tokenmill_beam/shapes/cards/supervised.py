"""The card's lines for rows with a label, with tags or with a target."""

from tokenmill_beam.shapes.cards.subject import Subject

_SECTION = """## {title} with transformers

`model` is your `{model}`{made_with}.
{notes}
```python
from tokenmill import Collator
from transformers import Trainer, TrainingArguments
{loss}
trainer = Trainer(
    model,
    TrainingArguments("checkpoints", remove_unused_columns=False),
    {argument}={rows}.select_columns({columns}),
    data_collator=Collator(pad_id={pad_id}),{loss_argument}
)
trainer.{method}()
```
"""

_CLASSES = "`classes` in `manifest.json` names them, for the model's `id2label`.\n"
_PADDING = "A causal model also needs `pad_token_id={pad_id}` in its config.\n"


_BINARY = """from torch.nn.functional import binary_cross_entropy_with_logits


def loss(outputs, labels, num_items_in_batch=None):
    total = binary_cross_entropy_with_logits(outputs.logits[:, 0], labels.float(), reduction="sum")
    return total / (num_items_in_batch or len(labels))

"""
_ONE_LOGIT = "Its one logit says whether a document answers the query, so the loss is binary cross-entropy.\n"


def section(subject: Subject) -> str | None:
    if not subject.is_supervised or subject.scores_with_prompt:
        return None
    classes = subject.manifest.classes
    notes = _CLASSES if classes else ""
    made_with = f", made with `num_labels={len(classes or [None])}`"
    if subject.has_binary_labels:
        notes = _ONE_LOGIT
        made_with = ", made with `num_labels=1`"
    if subject.field("target"):
        model = "AutoModelForSeq2SeqLM"
        made_with = ""
    elif subject.field("tags"):
        model = "AutoModelForTokenClassification"
    else:
        model = "AutoModelForSequenceClassification"
        notes += _PADDING.format(pad_id=subject.pad_id) if subject.family == "causal" else ""
    return _SECTION.format(
        title="Training" if subject.can_train else "Evaluating",
        model=model,
        made_with=made_with,
        notes=notes,
        loss=_BINARY if subject.has_binary_labels else "",
        loss_argument="\n    compute_loss_func=loss," if subject.has_binary_labels else "",
        argument="train_dataset" if subject.can_train else "eval_dataset",
        rows=subject.rows,
        columns=subject.columns("input_ids", "attention_mask", "token_type_ids", "labels", "label"),
        pad_id=subject.pad_id,
        method="train" if subject.can_train else "evaluate",
    )
