"""The keys with which data sets keep an answer, or a part of one, out of the loss."""

from typing import Any

from tokenmill.chat import Refused
from tokenmill.chat.conversation import ASSISTANT, Message
from tokenmill.chat.reading.values import listed

_TRAINING = ("weight", "loss_weight", "loss", "loss_mask", "step_loss_mask", "train", "training", "trainable")
_MASKING = ("masked",)
FLAG_KEYS = frozenset((*_TRAINING, *_MASKING))
_AS_TEXT = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


def is_untrained(fields: dict[str, Any], subject: str) -> bool:
    """Whether any flag of a message or a part takes it out of the loss."""
    flags = [key for key in sorted(FLAG_KEYS.intersection(fields)) if fields[key] is not None]
    return any(_switch(fields[key], f"the {key} of {subject}") == (key in _MASKING) for key in flags)


def untrained_by_mask(mask: Any, messages: list[Message]) -> set[int]:
    """The messages that a record's `loss_mask` leaves out. It has a flag for each message, or for each answer."""
    flags = listed(mask, "the flags of its loss_mask")
    answers = [index for index, message in enumerate(messages) if message["role"] == ASSISTANT]
    indices = answers if len(flags) == len(answers) else range(len(messages))
    if len(flags) != len(indices):
        raise Refused(f"its loss_mask has {len(flags)} flags for {len(messages)} messages")
    return {index for index, flag in zip(indices, flags, strict=True) if not _switch(flag, "a flag of its loss_mask")}


def _switch(value: Any, subject: str) -> bool:
    switch = _AS_TEXT.get(str(value).lower())
    if switch is None:
        raise Refused(f"{subject} is neither 0 nor 1")
    return switch
