"""The time of `encode_chat` on short conversations, in times that of `apply_chat_template`: one_chat.py TOKENIZER."""

import sys
import timeit
from pathlib import Path

from transformers import AutoTokenizer

from tokenmill import load_tokenizer

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from conversations import plain

CHATS = plain(300)


def best_time(encode):
    return min(timeit.repeat(lambda: list(map(encode, CHATS)), number=1, repeat=7))


ours, theirs = load_tokenizer(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[1])
print(best_time(ours.encode_chat) / best_time(theirs.apply_chat_template))
