"""Words and similarity as the manual defines them, in plain Python, and texts to try them on."""

import functools
import random
import sysconfig
import unicodedata
from pathlib import Path

WITHOUT_SPACES = ("CJK ", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def words(text):
    found = []
    is_open = is_alone = False
    for char in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()):
        kind = unicodedata.category(char)[0]
        stands_alone = kind in "LN" and unicodedata.name(char, "").startswith(WITHOUT_SPACES)
        if is_open and (kind == "M" or (kind in "LN" and not is_alone and not stands_alone)):
            found[-1] += char
            continue
        is_open, is_alone = kind in "LN", stands_alone
        found += [char] if is_open else []
    return found


def runs(text, length=5):
    found = words(text)
    return set(zip(*(found[start:] for start in range(length)), strict=False))


def jaccard(left, right):
    left, right = runs(left), runs(right)
    return len(left & right) / len(left | right)


@functools.cache
def real_texts(count, length=150):
    """Passages of the standard library that have little in common."""
    seen, texts = set(), []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        found = path.read_text(errors="replace").split()
        for start in range(0, len(found) - length, length):
            text = " ".join(found[start : start + length])
            own = runs(text)
            if len(own) > length // 2 and len(own & seen) < len(own) // 10:
                texts.append(text)
            seen |= own
            if len(texts) == count:
                return texts
    raise AssertionError(len(texts))


def made_up(rng, count):
    return [f"w{rng.getrandbits(40):x}" for _ in range(count)]


def edited(text, edits, seed):
    rng, found = random.Random(seed), text.split()
    for place, word in zip(rng.sample(range(len(found)), edits), made_up(rng, edits), strict=True):
        found[place] = word
    return " ".join(found)
