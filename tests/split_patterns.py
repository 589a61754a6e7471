"""The pre-tokenizers of published models, and seeded random ones."""

from tokenizers import Regex
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Sequence, Split, WhitespaceSplit

from families import DEEPSEEK_PATTERNS

BEHAVIORS = ("isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous")

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
_HALVING_SPACES = "".join(rf"\s{{{512 >> halvings}}}(?!\S)|" for halvings in range(8))
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"


def chain(*steps):
    """Patterns and other steps, and then a ByteLevel that splits no further."""
    steps = [Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    return Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=False)])


PUBLISHED = {
    "GPT-2": ByteLevel(add_prefix_space=False),
    "StarCoder": Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)]),
    "Falcon": Sequence(
        [
            Punctuation("contiguous"),
            ByteLevel(add_prefix_space=False),
            Digits(individual_digits=False),
            Split(Regex("[0-9][0-9][0-9]"), "isolated"),
        ]
    ),
    "Llama 3": chain(LLAMA3),
    "DBRX": chain(Split(Regex(LLAMA3), "removed", invert=True)),
    "Qwen 2": chain(QWEN2),
    "Qwen 3.5": chain(QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")),
    "o200k": chain(O200K),
    "Tekken": chain(O200K.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")),
    "Kimi K2": chain(r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]", "]")),
    "DeepSeek V3": chain(*DEEPSEEK_PATTERNS),
    "DeepSeek Coder": chain("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, Digits(individual_digits=True)),
    "BLOOM": chain(_BLOOM),
    "Viking": chain(_BLOOM, Digits(individual_digits=True)),
    "Ling": chain(
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
    ),
    "cl100k": chain(
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "Seed-Coder": chain(LLAMA3.replace("{1,3}", "{1}").replace(r"]+[\r\n]*", r"\r\n]+")),
    "MiniCPM 5": chain(r"\p{N}{1,3}", LLAMA3.replace("{1,3}", "+")),
    "Laguna": chain(r"[^\n]+|[\n]+", QWEN2),
    "Jais 2": chain(LLAMA3.replace(r"\s+(?!\S)|\s+", _HALVING_SPACES + r"\s{1,2}(?!\S)|\s{1}")),
    "Chameleon": chain(
        "<sentinel:[0-9]+>",
        "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z",
        r"([\t\n]|    |  )",
        Digits(individual_digits=True),
        Punctuation(),
        GPT2,
    ),
}
EXAONE_MOE = chain(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
)

ALPHABET = "     \t\n\n\r''/.,(-_aaabsSlAB112é中あſßK\u0301\xa0，٣²😀\x00"
"""The few characters that the patterns tell apart, the commoner ones more often."""

_ESCAPES = r"\n \r \t \. \- \x41 \u4e2d \x{1F600} \s \s \S \d \D \w \W \h"
_PROPERTIES = r"\p{L} \p{L} \p{N} \p{Lu} \p{Ll} \p{M} \p{P} \p{S} \P{L} \p{^N} \p{Han} \p{Latin} \p{Hiragana}"
_SETS = [*"aabsS 1'/é中,.", *_ESCAPES.split(), *_PROPERTIES.split()]
_PLACES = ["^", "$", r"\A", r"\z", r"\b", r"\B", r"(?!\S)", r"(?=\s|$)"]
_REPEATS = ["?", "*", "+", "+", "+", "??", "*?", "+?", "?+", "*+", "++", "{2}", "{1,3}", "{,2}", "{2,}"]
_REPEATS += ["{1,2}?", "{1,2}+", "{2}?"]


def _brackets(rng, depth):
    def union():
        members = rng.choices([*_SETS, "a-z", "A-Z", "0-9", "!-/", "一-龥"], k=rng.randint(1, 3))
        if depth and rng.random() < 0.15:
            members.append(_brackets(rng, depth - 1))
        return "".join(members)

    negation = rng.choice(["", "", "^"])
    intersection = f"&&{union()}" if rng.random() < 0.1 else ""
    return f"[{negation}{union()}{intersection}]"


def _char(rng):
    return _brackets(rng, 1) if rng.random() < 0.3 else rng.choice(_SETS)


def _item(rng, depth):
    luck = rng.random()
    if luck < 0.06:
        return rng.choice(_PLACES)
    if luck < 0.14:
        return f"(?{rng.choice(['=', '!', '!', '<=', '<!'])}{_char(rng)})"
    atom = _char(rng)
    if luck < 0.3 and depth:
        atom = f"({rng.choice(['', '?:', '?i:', '?i:', '?-i:', '(?i)'])}{random_pattern(rng, depth - 1)})"
    return atom + rng.choice(_REPEATS) if rng.random() < 0.5 else atom


def random_pattern(rng, depth=2):
    """Some of its alternatives are those of real patterns, which leave many more places to cut."""

    def alternative():
        if rng.random() < 0.3:
            return rng.choice([*GPT2.split("|"), *LLAMA3.split("|")[7:], *O200K.split("|")[-5:]])
        return "".join(_item(rng, depth) for _ in range(rng.randint(1, 3)))

    return "|".join(alternative() for _ in range(rng.randint(1, 2 + depth)))


def _random_step(rng):
    luck = rng.random()
    behavior = rng.choice(BEHAVIORS) if rng.random() < 0.6 else "isolated"
    if luck < 0.15:
        return rng.choice([Digits(True), Digits(False), Punctuation(behavior), WhitespaceSplit()])
    if luck < 0.22:
        pattern = "".join(rng.choices(ALPHABET, k=rng.randint(1, 2)))
    elif luck < 0.3:
        pattern = Regex("|".join(f"{_char(rng)}?{_brackets(rng, 0)}+" for _ in range(rng.randint(1, 2))))
    elif luck < 0.48:
        pattern = Regex(rng.choice([random_pattern(rng, 0) + "|", ""]) + rng.choice([GPT2, LLAMA3, O200K]))
    else:
        pattern = Regex(random_pattern(rng))
    return Split(pattern, behavior, invert=rng.random() < 0.3)


def random_chain(rng):
    steps = [_random_step(rng) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    place = rng.randint(0, len(steps)) if rng.random() < 0.2 else len(steps)
    steps.insert(place, ByteLevel(add_prefix_space=place == 0 and rng.random() < 0.5, use_regex=rng.random() < 0.25))
    return Sequence(steps)


def dense(rng, count):
    """Short texts. Each draws on a few characters only, so that runs and repeats are common."""
    return ["".join(rng.choices(rng.sample(ALPHABET, rng.randint(2, 20)), k=rng.randrange(90))) for _ in range(count)]
