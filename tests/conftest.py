import json
import os
import random
from importlib.metadata import version

import pytest

from fuzzing import SEED

# Cloud clients would otherwise look for a metadata server. Nothing listens on port 9.
os.environ.update(
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-key-id",
    AWS_SECRET_ACCESS_KEY="test-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    TOKENIZERS_PARALLELISM="false",
)


def pytest_collection_modifyitems(items):
    """CI has both major versions of transformers, and runs each of these tests with the one that it is for."""
    other = "transformers_5" if version("transformers").startswith("4.") else "transformers_4"
    items[:] = [item for item in items if not item.get_closest_marker(other)]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with a small byte-level BPE tokenizer that `tokenizers` trained: <pad> 0, <s> 1, </s> 2."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    from texts import PROSE

    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=500, special_tokens=["<pad>", "<s>", "</s>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator([PROSE], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles | {"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


@pytest.fixture(autouse=True)
def cache_of_its_own(tmp_path_factory, monkeypatch):
    """What a run remembers of its files goes to a temporary folder."""
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setattr("tokenmill.storage.cache_folder", lambda: str(folder))
    return folder


@pytest.fixture
def mill(tmp_path, tiny):
    from jobs import Mill

    return Mill(tmp_path, tiny)


@pytest.fixture
def rng():
    return random.Random(SEED)
