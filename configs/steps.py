"""A step of the pretraining example: a function from batch to batch."""

import re

from tokenmill_beam import Batch

MENU = re.compile(r"^\w+( \| \w+)+\n", re.MULTILINE)


def strip_menus(batch: Batch) -> Batch:
    return batch.map_texts(lambda text: MENU.sub("", text))
