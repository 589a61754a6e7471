import contextlib
import re

import pytest


@pytest.fixture
def follow_card(mill, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", mill.folder / "cache")

    def follow(model, block=1):
        blocks, names = (
            re.findall(r"```python\n(.*?)```", (mill.out / "README.md").read_text(), re.DOTALL),
            {"model": model},
        )
        with contextlib.chdir(mill.out):
            exec(blocks[0] + blocks[block], names)
        return names

    return follow
