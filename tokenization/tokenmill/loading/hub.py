"""A tokenizer's files from the Hub, or from its cache. They are asked for by name, as a mirror may list nothing."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, list_repo_files, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from tokenmill import storage
from tokenmill.errors import SettingError
from tokenmill.kernels import checked_files
from tokenmill.tokenizer_files import (
    CHAT_TEMPLATE,
    COMPANIONS,
    DEFINITION,
    FOLDED_IN,
    MAKERS,
    MORE_TEMPLATES,
    OLDER,
    RECIPE,
)

_MAIN_FILES = (DEFINITION, "vocab.json", "vocab.txt", RECIPE, *MAKERS)
"""The files of which a tokenizer has at least one."""
_WANTED = (*COMPANIONS, *FOLDED_IN)


def download(name: str, revision: str | None) -> str:
    """The folder in the Hub's cache that holds the files."""
    # The Hub's client has no common base for its network and lookup errors.
    try:
        main, commit = next(_main_files(name, revision), (None, None))
    except Exception as error:
        return _cached(name, revision, error)
    if main is None:
        raise _refusal(name, f"it has no {DEFINITION}, {MAKERS[0]}, vocab.json or vocab.txt")
    known = try_to_load_from_cache(name, main, revision=revision)
    if isinstance(known, str) and Path(known).parent.name == commit and _is_complete(Path(known).parent):
        return os.path.dirname(known)
    try:
        with _without_progress_bars():
            return _download_with_companions(name, main, revision)
    except Exception as error:
        raise _refusal(name, _reason(error)) from error


def download_file(name: str, file: str, revision: str | None) -> str:
    """The path in the Hub's cache of any one file."""
    try:
        return hf_hub_download(name, file, revision=revision)
    except Exception as error:
        raise SettingError(f"the Hub did not supply {file} of {name}: {_reason(error)}") from error


def _main_files(name: str, revision: str | None) -> Iterator[tuple[str, str | None]]:
    """Ask for the main files and their commits. A download would retry for long, and hide the Hub's answer."""
    for file in _MAIN_FILES:
        found = None
        with _allowing_absence():
            found = get_hf_file_metadata(hf_hub_url(name, file, revision=revision))
        if found:
            yield file, found.commit_hash


def _download_with_companions(name: str, main: str, revision: str | None) -> str:
    folder = Path(hf_hub_download(name, main, revision=revision)).parent

    def download_if_there(file: str) -> str:
        with _allowing_absence():
            hf_hub_download(name, file, revision=folder.name)
            return file
        return main

    files = storage.in_parallel(download_if_there, (*_WANTED, *(OLDER if main in OLDER else ())), "hf://")
    if CHAT_TEMPLATE in files:
        files += storage.in_parallel(download_if_there, _more_templates(name, folder.name), "hf://")
    checked_files.write(_list_of(folder), json.dumps(files).encode())
    return str(folder)


def _is_complete(folder: Path) -> bool:
    """Whether the cache has all of a commit's files. It never changes, so those it lacks are not asked for again."""
    listed = checked_files.read(_list_of(folder))
    return listed is not None and all((folder / file).exists() for file in json.loads(bytes(listed)))


def _list_of(folder: Path) -> Path:
    return Path(storage.cache_folder(), "hub", hashlib.sha256(repr((str(folder), _WANTED)).encode()).hexdigest())


def _more_templates(name: str, commit: str) -> list[str]:
    """The paths of further chat templates. Where there is no listing, the names that are in use are tried."""
    try:
        return [file for file in list_repo_files(name, revision=commit) if file.startswith(MORE_TEMPLATES)]
    except Exception:
        return [f"{MORE_TEMPLATES}{usual}.jinja" for usual in ("tool_use", "rag")]


def _cached(name: str, revision: str | None, error: Exception) -> str:
    """The cache's folder. Other programs may have left out the configs, without which special tokens lose roles."""
    found = (try_to_load_from_cache(name, file, revision=revision) for file in _MAIN_FILES)
    main = next((path for path in found if isinstance(path, str)), None)
    if main is None:
        raise _refusal(name, _reason(error)) from error
    config = Path(main).with_name("tokenizer_config.json")
    names_the_end = config.exists() and b'"eos_token"' in config.read_bytes()
    for file in [config.name] if names_the_end else [config.name, "config.json"]:
        # The cache also remembers which files the Hub said it doesn't have.
        if try_to_load_from_cache(name, file, revision=revision) is None:
            raise _refusal(name, f"{_reason(error)}\nThe cache has its {os.path.basename(main)}, but no {file}.")
    return os.path.dirname(main)


@contextlib.contextmanager
def _allowing_absence() -> Iterator[None]:
    """Suppress a missing file's error. A mirror may give a bare 404, which the client makes another error's cause."""
    try:
        yield
    except (RepositoryNotFoundError, RevisionNotFoundError):
        raise
    except Exception as error:
        answer = _answer_behind(error)
        if answer is None or answer.status_code != 404:
            raise


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    if are_progress_bars_disabled() or "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ:
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()


def _answer_behind(error: BaseException | None) -> Any:
    """The HTTP response that led to an error, or None. Its class depends on the client's version."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def _reason(error: Exception) -> str:
    answer = _answer_behind(error)
    if answer is None:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    said = answer.headers.get("X-Error-Message", "")
    reason = f"it answered {answer.status_code}. {said}".strip()
    if isinstance(error, GatedRepoError):
        reason += "\nThe model is gated: ask for access on its page."
    return reason


def _refusal(name: str, reason: str) -> SettingError:
    return SettingError(
        f"tokenizer {name!r} is no file or folder, and the Hub did not supply it: {reason}\n"
        "Check the name and the network. A private or gated model needs `hf auth login`."
    )
