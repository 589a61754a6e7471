"""Waiting out a server that is busy. The clients' own retries end within seconds, and some have none for a 429."""

import functools
import logging
import random
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0
_MOST_SECONDS = 30 * 60
_RESET = re.compile(r"\bt=(\d+)")
"""In the Hub's RateLimit header: the seconds until its count begins anew."""


def patiently(call: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
    """Call a function again and again while its server answers 429 or 503, for up to half an hour."""
    pause = _FIRST_PAUSE
    waited = 0.0
    while True:
        try:
            return call(*arguments, **keywords)
        except Exception as error:
            status, headers = answer_in(error)
            if status not in _BUSY or waited >= _MOST_SECONDS:
                raise
        # Workers that were refused together should not come back together.
        seconds = min(_asked_for(headers), _MOST_SECONDS) + random.uniform(pause / 2, pause)
        logging.getLogger("tokenmill").info("The server is busy (%d). Trying again in %.0f s.", status, seconds)
        time.sleep(seconds)
        waited += seconds
        pause = min(2 * pause, _LONGEST_PAUSE)


class PatientFileSystem:
    """An fsspec file system whose every call waits out a busy server."""

    def __init__(self, system: Any) -> None:
        self.system = system

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.system, name)
        return functools.partial(patiently, member) if callable(member) else member


def answer_in(error: BaseException | None) -> tuple[int | None, Any]:
    """The HTTP status and the headers behind an error of botocore, gcsfs or the Hub's client, or behind its cause."""
    if error is None:
        return None, {}
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        metadata = response.get("ResponseMetadata", {})
        return metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders", {})
    if response is not None:
        return response.status_code, response.headers
    code = getattr(error, "code", None)
    return (code, {}) if isinstance(code, int) else answer_in(error.__cause__)


def _asked_for(headers: Any) -> int:
    """The seconds that a server asks us to wait, or 0."""
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return int(seconds)
    reset = _RESET.search(headers.get("ratelimit", ""))
    return int(reset[1]) if reset else 0
