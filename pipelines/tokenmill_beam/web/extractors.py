"""From HTML to its main text. The libraries hold the GIL, so these functions may be called in another process."""

from collections.abc import Callable

import pyarrow as pa


def _by_resiliparse() -> Callable[[str], str | None]:
    from resiliparse.extract.html2text import extract_plain_text

    return lambda html: extract_plain_text(html, main_content=True)


def _by_trafilatura() -> Callable[[str], str | None]:
    """FineWeb's call, without `deduplicate`, by which a page's text would depend on earlier pages."""
    from trafilatura import extract

    return lambda html: extract(html, favor_precision=True, include_comments=False)


EXTRACTORS = {"resiliparse": _by_resiliparse, "trafilatura": _by_trafilatura}
"""Each by the name of its package."""


def main_texts(extractor: str, pages: pa.Array) -> tuple[list[bytes], dict[int, str]]:
    """The text of each page, and the reason for each on which the extractor failed."""
    extract = EXTRACTORS[extractor]()
    texts = []
    bad = {}
    for place, page in enumerate(pages.to_pylist()):
        try:
            texts.append((extract(page) or "").encode(errors="replace"))
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # A panic in Rust is no Exception.
            texts.append(b"")
            bad[place] = f"{extractor} failed on it: {type(error).__name__}"
    return texts, bad
