"""From the bytes of a page to its text."""

MOST_PAGE_BYTES = 10**7
TOO_LARGE = f"the page is larger than the limit of {MOST_PAGE_BYTES // 10**6} MB"
_ALSO_VALID_AS_UTF8 = ("iso2022_jp", "utf-16-le", "utf-16-be")


def decoded(body: bytes, charset: str | None) -> str:
    """The page as UTF-8 if it is that, whatever it claims. Otherwise its charset counts, or else what it shows."""
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

    declared = charset and map_encoding_to_html5(charset, fallback_utf8=False)
    if declared in _ALSO_VALID_AS_UTF8 and (b"\x1b" in body or b"\0" in body):
        return bytes_to_str(body, declared, errors="replace")
    other = declared or detect_encoding(body, from_html_meta=True) or "utf-8"
    return bytes_to_str(body, "utf-8", errors="replace", fallback_encodings=[other])
