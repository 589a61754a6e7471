"""Reading a file of a pinned dataset with one request for each range.

The Hub's file system would first ask its API for the repository and list the file's folder, on every worker, and
that API has a far lower rate limit than downloads have.
"""

import importlib
from http import HTTPStatus
from typing import Any

from tokenmill.commits import parts_of
from tokenmill.remote.patience import answer_in, patiently

_OTHER_FAILURES = (500, 502, 504)
_NEEDS_A_TOKEN = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


def read_range(url: str, start: int, end: int, with_token: bool = True) -> bytes:
    from huggingface_hub import constants, hf_hub_url

    utils: Any = importlib.import_module("huggingface_hub.utils")  # Its functions are public, but not to mypy.

    kind, repository, commit, path = parts_of(url)
    address = hf_hub_url(repository, path, repo_type=kind, revision=commit)
    headers = utils.build_hf_headers(token=None if with_token else False) | {"range": f"bytes={start}-{end - 1}"}

    def fetch() -> bytes:
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        response = utils.http_backoff(
            "GET", address, headers=headers, timeout=timeout, retry_on_status_codes=_OTHER_FAILURES
        )
        utils.hf_raise_for_status(response)
        return bytes(response.content)

    return patiently(fetch)


def is_public(url: str) -> bool:
    """Whether a file that is known to exist can be read without a token."""
    try:
        read_range(url, 0, 1, with_token=False)
    except Exception as error:
        if answer_in(error)[0] in _NEEDS_A_TOKEN:
            return False
        raise
    return True
