"""Host names, in the one form in which they are compared, and finding those that lie under some domains."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.kernels.arrays import view
from tokenmill.kernels.spans import Spans, strings
from tokenmill.shapes.encoded import Flags

Hashes = NDArray[np.uint64]

_IN_A_URL = r"^\s*(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?//)?(?:[^/\\?#]*@)?(?P<host>\[[^\]]*\]|[^/\\?#:\s]*)"
_DOMAIN = r"[^\s/\\:#@,;*?|^.]+(?:\.[^\s/\\:#@,;*?|^.]+)*"
_ADDRESS = r"(?:\d+\.\d+\.\d+\.\d+|[0-9a-f]*:[0-9a-f:]+(?:%\w+)?)"
_IN_A_LINE = rf"^(?:(?i:https?)://|\*?\.)?(?P<host>{_DOMAIN})\.?/?\s*(?:#.*)?$"
"""A domain as people list it: also as the URL of a front page, or with a star."""
_IN_A_HOSTS_FILE = rf"^{_ADDRESS}\s+(?P<hosts>{_DOMAIN}\.?(?:\s+{_DOMAIN}\.?)*)\s*(?:#.*)?$"


def hosts_of(urls: pa.Array) -> pa.Array:
    """The host of each URL, which is empty where there is none."""
    return _normalized(pc.struct_field(pc.extract_regex(urls.fill_null(""), _IN_A_URL), 0))


def domains_in(lines: pa.Array) -> tuple[Hashes, Flags]:
    """The hashes of the domains that some lines list, and which lines are neither a domain nor a comment."""
    lines = pc.utf8_trim_whitespace(lines)
    is_plain = pc.match_substring_regex(lines, f"^{_DOMAIN}$")
    is_other = pc.invert(pc.or_(is_plain, pc.match_substring_regex(lines, "^(#|$)")))
    others = lines.filter(is_other)
    found = pc.coalesce(*(pc.struct_field(pc.extract_regex(others, one), 0) for one in (_IN_A_LINE, _IN_A_HOSTS_FILE)))
    is_wrong = _flags(is_other).copy()
    is_wrong[is_wrong] = _flags(found.is_null())
    domains = pa.concat_arrays([lines.filter(is_plain), pc.utf8_split_whitespace(found).flatten()])
    return Spans.of(_normalized(domains)).hashes(), is_wrong


def lie_under(hosts: pa.Array, domains: Hashes) -> Flags:
    """Whether each host, or what follows one of its dots, is among some sorted hashes."""
    spans = Spans.of(hosts)
    dots = np.flatnonzero(spans.data[: spans.ends.max(initial=0)] == ord("."))
    owners = np.concatenate((np.arange(len(hosts)), np.searchsorted(spans.ends, dots, side="right")))
    hashes = spans._replace(starts=np.concatenate((spans.starts, dots + 1)), ends=spans.ends[owners]).hashes()
    nearest = np.minimum(np.searchsorted(domains, hashes), len(domains) - 1)
    return np.bincount(owners[domains[nearest] == hashes], minlength=len(hosts)) > 0


def _normalized(hosts: pa.Array) -> pa.Array:
    """In lower case and in ASCII, without a last dot."""
    hosts = pc.utf8_rtrim(pc.utf8_lower(hosts.cast(pa.large_string())), ".")
    is_wide = pc.invert(pc.string_is_ascii(hosts))
    return pc.replace_with_mask(hosts, is_wide, strings(map(_in_ascii, hosts.filter(is_wide).to_pylist())))


def _in_ascii(host: str) -> str:
    """A host as it is registered. Python's own codec follows the older standard, in which ß is ss."""
    labels = unicodedata.normalize("NFKC", host).replace("。", ".").split(".")
    return ".".join(label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in labels)


def _flags(booleans: pa.Array) -> Flags:
    return view(booleans.cast(pa.int8()), np.bool_)
