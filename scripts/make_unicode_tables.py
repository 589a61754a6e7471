"""Regenerate tokenmill/engines/unicode.json by asking `tokenizers` 0.23 about every code point.

The reference mixes several Unicode versions (its patterns, its normalizers and its digit test each
have their own), and none is Python's. Asking it is the only way to agree with it everywhere.
"""

import json
import unicodedata
from pathlib import Path

import regex
from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

CHARS = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
TARGET = Path(__file__).parents[1] / "tokenization/tokenmill/engines/unicode.json"


def as_ranges(chars):
    """The code points at which the set begins and ends, in turn."""
    points = set(map(ord, chars))
    starts = [point for point in points if point - 1 not in points]
    ends = [point + 1 for point in points if point + 1 not in points]
    return sorted(starts + ends)


def matching(pattern):
    split = pre_tokenizers.Split(Regex(pattern), "removed")
    return [char for char in CHARS if not split.pre_tokenize_str(char)]


def standing_alone(pre_tokenizer):
    """The characters that it splits from the letters on both sides."""
    return [char for char in CHARS if len(pre_tokenizer.pre_tokenize_str(f"a{char}a")) == 3]


def bert(**step):
    """BERT's normalizer with only this step."""
    off = {"clean_text": False, "handle_chinese_chars": False, "strip_accents": False, "lowercase": False}
    return normalizers.BertNormalizer(**(off | step)).normalize_str


def normalization():
    nfd = normalizers.NFD().normalize_str
    nfc = normalizers.NFC().normalize_str

    def is_mark(char):
        # U+0345 has the highest combining class and U+0334 the lowest: any other mark moves past one of them.
        return any(nfd(pair) != pair for pair in ("\u0345" + char, char + "\u0334"))

    decomposed = {char: nfd(char) for char in CHARS if nfd(char) != char}
    marks = {char for char in CHARS if char not in decomposed and is_mark(char)}
    assert all(unicodedata.normalize("NFD", char) == parts for char, parts in decomposed.items())
    assert all(map(unicodedata.combining, marks))
    composed = [parts for char, parts in decomposed.items() if nfc(char) == char]
    composing = {char for parts in composed for char in parts[1:]}
    replaced = {char for char in decomposed if nfc(char) != char}
    return {
        "decomposes": decomposed,
        "combining": marks,
        "nfc_unstable": marks | composing | replaced,
        "nfc_reorders_only": marks - composing,
        "nfc_base": set(decomposed) | {parts[0] for parts in composed},
    }


def graphemes():
    """SentencePiece's map swallows the rest of a short grapheme, which shows where the reference ends one."""
    normalize = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json")).normalizer.normalize_str
    everything = "".join(CHARS)
    found = {
        "grapheme_extend": [c for c in CHARS if normalize("\xaa\u0316" + c) != "a" + normalize(c) or c == "\u0316"],
        "grapheme_prepend": [c for c in CHARS if normalize(c + "\xaa\u0316").endswith("\u0316")],
    }
    for name, pattern in {
        "grapheme_control": r"[\p{GCB=Control}\r\n]",
        "grapheme_spacing": r"\p{GCB=SpacingMark}",
        "pictographic": r"\p{Extended_Pictographic}",
        "conjunct_consonant": r"\p{InCB=Consonant}",
        "conjunct_linker": r"\p{InCB=Linker}",
        "conjunct_extend": r"\p{InCB=Extend}",
    }.items():
        found[name] = regex.findall(pattern, everything)
    return found


def found_by(pattern, text):
    """The characters of the text that a class matches."""
    split = pre_tokenizers.Split(Regex(f"(?:{pattern})+"), "removed", invert=True)
    return "".join(run for run, _ in split.pre_tokenize_str(text))


def is_property(name):
    try:
        Regex(rf"\p{{{name}}}")
    except Exception:  # The library raises nothing narrower.
        return False
    return True


def properties():
    """Each general category and script that the reference knows: its names, and its characters."""
    everything = "".join(CHARS)
    assigned = found_by(r"[^\p{Cn}\p{Co}]", everything)
    for kind in ("GC", "SC"):
        _, values = regex._regex.get_properties()[kind]
        for value in sorted(set(values.values())):
            names = sorted(name.lower() for name in values if values[name] == value and is_property(name))
            if names:
                pattern = rf"\p{{{names[0]}}}"
                # Most hold no unassigned or private character, and asking about the others alone is far quicker.
                yield names, found_by(pattern, everything if found_by(pattern, "\u0378\ue000") else assigned)


def split_patterns():
    """What the classes of split patterns hold, and which characters match each other where case is ignored."""
    everything = "".join(CHARS)
    tables = {
        "word": as_ranges(found_by(r"\w", everything)),
        "word_in_brackets": as_ranges(found_by(r"[\w]", everything)),
        "properties": {},
    }
    for names, chars in properties():
        tables["properties"] |= dict.fromkeys(names, f"property_{names[0]}")
        tables[f"property_{names[0]}"] = as_ranges(chars)
    cased = found_by(r"[\p{Cased}\p{Changes_When_Casemapped}\p{Changes_When_Casefolded}]", everything)
    apart = " ".join(cased)
    groups = {found_by(f"(?i:{char})", apart) for char in cased}
    tables["case_groups"] = sorted(list(map(ord, group)) for group in groups if len(group) > 1)
    return tables


def main():
    clean = bert(clean_text=True)
    space = bert(handle_chinese_chars=True)
    strip = bert(strip_accents=True)
    lower = bert(lowercase=True)
    forms = normalization()
    sets = {
        "letter": matching(r"\p{L}"),
        "mark": matching(r"\p{M}"),
        "number": matching(r"\p{N}"),
        "space": matching(r"\s"),
        "digit": standing_alone(pre_tokenizers.Digits(individual_digits=True)),
        "bert_punctuation": standing_alone(pre_tokenizers.BertPreTokenizer()),
        "bert_removed": [char for char in CHARS if not clean(char)],
        "bert_chinese": [char for char in CHARS if space(char) != char],
        "bert_accent": [char for char in CHARS if char not in forms["decomposes"] and not strip(char)],
        **forms,
        **graphemes(),
    }
    tables = {name: as_ranges(chars) for name, chars in sets.items()}
    tables["lowercase"] = [[ord(char), *map(ord, lower(char))] for char in CHARS if lower(char) != char]
    tables |= split_patterns()
    lines = (f'"{name}":{json.dumps(table, separators=(",", ":"))}' for name, table in tables.items())
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
