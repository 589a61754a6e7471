"""Seeded text, from ordinary to as awkward as Unicode gets."""

import random
import unicodedata

PROSE = """The miller wakes before dawn and opens the sluice. Water runs under the wheel, the stones begin to turn,
and by noon there's flour on every beam. She doesn't count the sacks; she weighs them, 25 kilos each, and writes the
figure in a book. "We've ground 1,204 since March," she says. "I'll stop when the river does."
Die Müllerin öffnet das Wehr. La meunière pèse les sacs. Мельница стоит у реки. 水車小屋は川のそばにあります。
    for sack in sacks:\n\t\ttotal += sack.weight  # in kilos\r\n"""

_BITS = [
    *PROSE.split(),
    *" " * 12,
    *"\n\n\t\r\x0b\x0c\x00\x01\x1c\x7f\x85\xa0\xad\u2003\u2028\u200b\u200c\u200d\u3000\ufeff\ufffd",
    *"'''’-/..,!(\"#_$+0123456789aAbZsStT²½٣१ſİẞßΣςǅʰª©™ﬁ①㈱ｶﾞ，中▁",
    *"\u0301\u0316\u0327\u0323\u0334\u0345\u034f\u0600\u093c\u094d\u0958\u0915\u093f\u1100\u1161\u11a8\u302e\ufe0f\ufdfa",
    *"\U0001d165\U0001d16d\U0001f600\U0001f3fd\U0001f1e9\U000105d2\u0307\U00011935\U00011930\u212b\uf900",
    *["'s", "'S", "'re", "'LL", "'ve", "'d", "\r\n", "   ", " " * 30, "HTTPServer", "camelCase", "0x00FF", "12345"],
    *[
        "<s>",
        "</s>",
        "<mask>",
        " <mask>",
        "[SEP]",
        "[MASK]",
        "<|endoftext|>",
        "<|im_end|>",
        "＜/s＞",
        "<unk>",
        "<extra_id_1>",
    ],
    *["|||IP_ADDRESS|||", "[unused7]", "a" * 101, "=" * 70, "ab" * 150],
]
ALL_CHARS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
# Everything that any recent Unicode version assigns, and a sample of the rest.
INTERESTING = [
    char
    for index, char in enumerate(ALL_CHARS)
    if index % 97 == 0
    or (unicodedata.category(char) != "Co" and (char < "\U00020000" or "\U000e0000" <= char < "\U000e0200"))
]


def awkward(seed, count, longest=40):
    rng = random.Random(seed)

    def bit():
        return rng.choice(_BITS) if rng.random() < 0.9 else rng.choice(rng.choice((INTERESTING, ALL_CHARS)))

    return ["", *("".join(bit() for _ in range(rng.randrange(longest))) for _ in range(count - 1))]


def every_char(seed):
    """Each interesting character between seeded neighbours."""
    rng = random.Random(seed)
    around = rng.choices(["a", "B", " ", "1", ".", "\n", "'", "\u0301", "ª", ""], k=len(INTERESTING))
    pairs = list(map(str.__add__, INTERESTING, around))
    return ["".join(pairs[start : start + 200]) for start in range(0, len(pairs), 200)]


def documents(count, seed=0, longest=60):
    """Ordinary documents, all different, each on one line."""
    rng, words = random.Random(seed), PROSE.split()
    return [" ".join([f"n{index}", *rng.choices(words, k=rng.randrange(longest))]) for index in range(count)]
