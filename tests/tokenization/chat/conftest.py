import pytest

from conversations import with_template
from tokenmill import load_tokenizer


@pytest.fixture
def with_source(tiny, tmp_path):
    return lambda source, base=tiny, **options: load_tokenizer(
        with_template(base, tmp_path / "chat", source), **options
    )
