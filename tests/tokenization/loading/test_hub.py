"""Loading by id, from a stand-in for the Hub that serves files and lists none."""

import hashlib
import json

import pytest
from huggingface_hub import constants, file_download, hf_hub_download, hf_hub_url

from servers import serving
from tokenmill import SettingError, load_tokenizer
from tokenmill.spec import sha256_of

COMMIT = "c" * 40


class Mirror:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.refusal = None

    def __call__(self, request, body):
        content = self.files.get(request.path.rpartition("/")[2])
        if self.refusal or content is None or "/resolve/" not in request.path:
            return *(self.refusal or (404, {})), b""
        headers = {"x-repo-commit": COMMIT, "etag": hashlib.sha1(content).hexdigest(), "content-length": len(content)}
        return 200, headers, b"" if request.command == "HEAD" else content


@pytest.fixture
def mirror(tiny, tmp_path, monkeypatch):
    mirror = Mirror(tiny)
    with serving(mirror) as port:
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        # Before 1.0, the client has a copy of the template.
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", constants.HUGGINGFACE_CO_URL_TEMPLATE, False)
        assert hf_hub_url("org/model", "tokenizer.json").startswith(address)
        yield mirror


def test_files_are_fetched_by_name_and_then_serve_without_the_hub(mirror, capfd):
    online = load_tokenizer("org/model")
    assert online.spec.found_sha256 == sha256_of(mirror.files)
    assert capfd.readouterr().err == ""
    mirror.refusal = (503, {})
    assert load_tokenizer("org/model").spec.sha256 == online.spec.sha256


def test_a_model_with_only_the_older_files_loads(mirror):
    mirror.files = {"vocab.txt": b"[UNK]\n[CLS]\n[SEP]\nmill\n", "config.json": json.dumps({}).encode()}
    assert load_tokenizer("org/model").encode("mill") == [1, 3, 2]


def test_a_model_without_a_tokenizer_is_refused(mirror):
    mirror.files = {}
    with pytest.raises(SettingError, match=r"it has no tokenizer\.json"):
        load_tokenizer("org/model")


def test_a_gated_model_gives_the_hub_s_reason(mirror):
    mirror.refusal = (403, {"X-Error-Code": "GatedRepo", "X-Error-Message": "You are not in the authorized list."})
    with pytest.raises(SettingError, match=r"403\. You are not in the authorized list\.\nThe model is gated"):
        load_tokenizer("org/model")


def test_a_cache_without_the_configs_is_not_enough(mirror):
    hf_hub_download("org/model", "tokenizer.json")
    mirror.refusal = (503, {})
    with pytest.raises(SettingError, match=r"The cache has its tokenizer\.json, but no tokenizer_config\.json"):
        load_tokenizer("org/model")
