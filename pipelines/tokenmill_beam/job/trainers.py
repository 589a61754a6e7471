"""Fitting a job to the trainer that it names: filling in what the job leaves open, and refusing what would be wrong."""

import json
from typing import Any, cast

from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.job.input import CorpusSettings
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.output import OutputSettings
from tokenmill_beam.settings.trainers import TRAINERS, Need
from tokenmill_beam.settings.values import JobError, keys_of_source
from tokenmill_beam.shapes.answers.chat_fields import LossKeys
from tokenmill_beam.shapes.shape import Shape
from tokenmill_beam.shapes.texts import Texts

Keys = dict[str, dict[str, Any]]
"""What a job sets, by section."""


def for_trainer(
    corpus: CorpusSettings, shape: type[Shape], layout: LayoutSettings, output: OutputSettings
) -> tuple[LayoutSettings, OutputSettings]:
    name = output.trainer
    assert name is not None
    trainer = TRAINERS[name]
    sections = {"layout": layout, "output": output}
    keys = {section: one.model_dump(include=one.model_fields_set) for section, one in sections.items()}
    is_text = shape is Texts and not corpus.first.label
    if not (is_text or shape.has_loss_mask):
        _check_other_shape(name, shape, keys)
    elif shape.has_loss_mask:
        _check_answers(name, corpus, layout)
    formats, *others = trainer.needs
    _apply(formats, name, keys)
    format_ = keys["output"]["format"]
    for dotted, value in trainer.defaults.get(format_, {}).items():
        section, key = dotted.split(".")
        keys[section].setdefault(key, value)
    if shape.has_loss_mask and trainer.takes == "answers" and format_ == "tokens":
        keys["output"].setdefault("mask", layout.train_on != "all")
    for need in others:
        if need.applies(keys):
            _apply(need, name, keys)
    has_rows = keys["layout"]["kind"] != "records"
    if is_text and has_rows and trainer.takes != "anything" and keys["layout"].get("append_eos") is None:
        keys["layout"]["append_eos"] = True  # Or the model would never learn to stop.
    if keys["layout"]["kind"] == "packed" and not layout.length:
        raise JobError("layout.length", f"is required, as {name} takes rows of the model's length")
    return LayoutSettings(**keys["layout"]), OutputSettings(**keys["output"])


def check_tokenizer(output: OutputSettings, tokenizer: Tokenizer) -> None:
    """Refuse a tokenizer that the job's trainer can't load, or that lacks a token which it needs."""
    if (name := output.trainer) is None:
        return
    trainer = TRAINERS[name]
    if trainer.loads_tokenizer and DEFINITION not in tokenizer.spec.files:
        reason = f"{name} loads a {DEFINITION}, and this tokenizer can't be stored as one"
        raise JobError("output.trainer", f"{reason}. For the shards alone, set output.format in its place")
    if tokenizer.bos_id is None and any(need.key == "layout.prepend_bos" for need in trainer.needs):
        reason = f"{name} needs a begin token, and the tokenizer names none"
        raise JobError("output.trainer", f"{reason}. A trained one gets it from special_tokens such as [<s>, </s>]")
    if output.format == trainer.ignores_pad_token_in and tokenizer.pad_id in (None, tokenizer.eos_id):
        reason = f"must be {trainer.needs[0].values[0]} for {name}, as the tokenizer has no pad token of its own"
        raise JobError("output.format", f"{reason}. Otherwise it would never train on the one that stands in")


def _check_other_shape(name: str, shape: type[Shape], keys: Keys) -> None:
    takes = TRAINERS[name].takes
    if takes == "preferences" and shape.trainer_of_records:
        keys["layout"].setdefault(
            "kind", "ragged" if shape.has_own_rows and keys["output"].get("format") != "jsonl" else "records"
        )
    elif takes == "anything" and shape.trainer_of_records:
        raise JobError("output.trainer", f"must be trl for input.{shape.chosen_by[0]}, as {name} has no trainer for it")
    elif takes != "anything":
        own = f"input.{shape.chosen_by[0]}" if shape.chosen_by else "windows" if shape.takes_queries else "input.label"
        raise JobError("output.trainer", f"{name} would train a language model, which these rows are not for ({own})")


def _check_answers(name: str, corpus: CorpusSettings, layout: LayoutSettings) -> None:
    takes = TRAINERS[name].takes
    if takes == "texts":
        raise JobError("output.trainer", f"{name} takes plain text from Tokenmill, and no answers or conversations")
    if takes != "unmasked answers":
        return
    reason = f"must be all for {name}, which trains on every token"
    if layout.train_on != "all":
        raise JobError("layout.train_on", reason)
    for source, settings in corpus.each.items():
        if cast(LossKeys, settings).train_on not in (None, "all"):
            with keys_of_source(source):
                raise JobError("input.train_on", reason)


def _apply(need: Need, name: str, keys: Keys) -> None:
    section, key = need.key.split(".")
    if keys[section].setdefault(key, need.values[0]) not in need.values:
        allowed = " or ".join(json.dumps(value).strip('"') for value in need.values if value is not None)
        why = "takes ids" if keys[section][key] == "records" else need.why
        raise JobError(need.key, f"must be {allowed or 'left out'} for {name}, which {why}")
