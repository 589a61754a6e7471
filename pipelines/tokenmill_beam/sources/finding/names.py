"""What a file's name says of it."""

import functools
import re
from typing import NamedTuple

from tokenmill_beam.settings.formats import INPUT_FORMATS

EXTENSIONS = {extension: name for name, format_ in INPUT_FORMATS.items() for extension in format_.extensions}
ARCHIVE = "archive"
"""A stand-in for the format of an archive whose name doesn't tell that of its members."""

_COMPRESSED = {"gz", "gzip", "bgz", "zst", "zstd", "bz2", "xz", "lzma", "lz4", "snappy"}
_ARCHIVES = {"zip", "tar", "tgz", "tbz2", "txz", "tzst"}

SHARD_NUMBER = re.compile(r"[-_.](?P<number>\d{3,})-of-(?P<count>\d{3,})[^/]*$")
_HIDDEN = re.compile(r"(^|/)\.(?!\.?/)")
_OF_TOOLS = re.compile(
    r"""
      (^|/)(__MACOSX|_temporary|_delta_log|_spark_metadata|__pycache__)/
    | (^|/)(
          _SUCCESS | _(common_)?metadata | _(started|committed)_\w+                 # Spark's and Dask's markers
        | dataset_infos?\.json | dataset_dict\.json                                 # `datasets`' descriptions
        | (?i:thumbs\.db | desktop\.ini) | ~\$.* | Icon\r                           # From Windows, Office and macOS
        | (?i:(md5|sha\d+|check)sums?(\.txt)?)
    )$
    """,
    re.VERBOSE,
)
_NO_TEXT = re.compile(
    r"\.(crc|cdxj?|md5|sha\d+|asc|sig|lock|pyc|png|jpe?g|gif|svg|webp|ico|bmp|tiff?|pdf|mp[34]|wav|flac|ogg|webm)$",
    re.IGNORECASE,
)
_OF_A_SITE = re.compile(r"\.(css|m?js|map|xml|xsl|inv|woff2?|[ot]tf|eot|webmanifest|rss|atom)(\.gz)?$", re.IGNORECASE)
_README_OR_LICENCE = re.compile(r"(^|/)(readme|licen[cs]e)(\.(txt|md|markdown|rst|adoc|html?|rtf))?$", re.IGNORECASE)
_TITLED_AS_A_NOTE = re.compile(r"(^|/)(README|LICEN[CS]E)[^/]*$")
_BESIDE_DATA = re.compile(
    r"""
      (^|/)(Makefile | Dockerfile | NOTICE | AUTHORS | CITATION | COPYING | CHANGELOG | VERSION)$
    | (?i:\.(md|rst|py|ipynb|sh|bat|r|ya?ml|toml|cfg|ini|log|bib|cff))$
    """,
    re.VERBOSE,
)


class Suffixes(NamedTuple):
    stem: str
    """What comes before the suffixes that we know."""
    format: str | None
    is_compressed: bool
    """Whether it names a compression or an archive."""
    is_archive: bool


def suffixes(url: str) -> Suffixes:
    ending = _ending(url)
    stem, format_, is_compressed, is_archive = _suffixes_of(ending)
    return Suffixes(url.removesuffix(ending) + stem, format_, is_compressed, is_archive)


def is_compressed(url: str) -> bool:
    return _suffixes_of(_ending(url)).is_compressed


def _ending(url: str) -> str:
    """A file's name from its first dot on."""
    dot = url.find(".", url.rfind("/") + 1)
    return url[dot:] if dot >= 0 else ""


@functools.lru_cache(maxsize=1024)
def _suffixes_of(ending: str) -> Suffixes:
    """The suffixes in an ending. They are cached, as a million files have a few endings between them."""
    stem = ending
    wrappers = set()
    while (extension := _extension(stem)) in _COMPRESSED or extension in _ARCHIVES:
        wrappers.add(extension)
        stem = stem[: -len(extension) - 1]
    format_ = EXTENSIONS.get(extension)
    if format_:
        stem = stem[: -len(extension) - 1]
    return Suffixes(stem, format_, bool(wrappers), not wrappers.isdisjoint(_ARCHIVES))


def format_of(url: str) -> str | None:
    found = _suffixes_of(_ending(url))
    return found.format or (ARCHIVE if found.is_archive else None)


def without_shard_number(name: str) -> str:
    return SHARD_NUMBER.sub("", name)


def family(format_: str) -> str:
    """The name that a format shares with its kin. Corpora use .json and .jsonl for the same lines."""
    return "jsonl" if format_ == "json" else format_


def is_hidden(name: str) -> bool:
    return bool(_HIDDEN.search(name))


def is_never_data(name: str, pattern: str = "") -> bool:
    """Whether a file's name says that it is no data. A data suffix outranks that, and so does a pattern that names it.

    `pattern` is the last part of the one that the file matches, if any.
    """
    if is_hidden(name) or _OF_TOOLS.search(name):
        return True
    if suffix := _NO_TEXT.search(name):
        return not pattern.endswith(suffix[0])
    is_asked_for = bool(pattern.strip("*?."))
    return not is_asked_for and bool(_README_OR_LICENCE.search(name))


def is_titled_as_a_note(name: str) -> bool:
    """Whether it is such as LICENSE-2020.txt, which is data only among other texts."""
    return bool(_TITLED_AS_A_NOTE.search(name)) and format_of(name) in (None, "text")


def is_part_of_a_site(name: str) -> bool:
    """Whether it is a style, a script or the like, which is no data beside pages."""
    return bool(_OF_A_SITE.search(name))


def is_beside_data(name: str) -> bool:
    """Whether it is a note, a script or settings. Those are data only in a corpus of such files."""
    return bool(_BESIDE_DATA.search(name)) or (is_titled_as_a_note(name) and not format_of(name))


def _extension(url: str) -> str:
    _, dot, extension = url.rpartition("/")[2].rpartition(".")
    return extension.lower() if dot else ""
