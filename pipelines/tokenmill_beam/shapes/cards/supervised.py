"""The card's lines for training a model with a head of its own on the rows."""

from tokenmill_beam.shapes.cards.subject import Subject

_IMPORTS = "from transformers import Trainer, TrainingArguments\n"
_SEQUENCE_CLASSIFIER = "AutoModelForSequenceClassification"
_CLASSES = "`classes` in `manifest.json` names them, for the model's `id2label`.\n"
_PADDING = "A causal model also needs `pad_token_id={pad_id}` in its config.\n"


def classifier_section(subject: Subject, model: str = _SEQUENCE_CLASSIFIER) -> str:
    classes = subject.manifest.classes
    notes = (_CLASSES if classes else "") + (padding_note(subject) if model == _SEQUENCE_CLASSIFIER else "")
    several = ', problem_type="multi_label_classification"' if subject.has_several_classes else ""
    return supervised_section(subject, f"`{model}`, made with `num_labels={len(classes or [None])}{several}`", notes)


def padding_note(subject: Subject) -> str:
    """The note on the pad id that a causal model needs to score a whole row."""
    return _PADDING.format(pad_id=subject.pad_id) if subject.tokenizer.family == "causal" else ""


def supervised_section(subject: Subject, model: str, notes: str = "", loss: str = "") -> str:
    """The section for rows that hold their own labels. `loss` is code that defines a function of that name."""
    columns = subject.columns("input_ids", "attention_mask", "token_type_ids", "labels", "label")
    collator = f"Collator(pad_id={subject.pad_id})" + (",\n    compute_loss_func=loss" if loss else "")
    return subject.trainer_section(model, notes, _IMPORTS + loss, columns, collator)
