"""A step of the pretraining example: a function from batch to batch."""

import re

from tokenmill_beam import Batch

MENU = re.compile(r"^\w+( \| \w+)+\n", re.MULTILINE)


def strip_menus(batch: Batch) -> Batch:
    return batch.map_texts(lambda text: MENU.sub("", text))


def questions(record):
    """For `input.map`: a text for each question in a record's prompt."""
    return [{"text": one["content"], "topic": record["topic"]} for one in record["prompt"] if one["role"] == "user"]
