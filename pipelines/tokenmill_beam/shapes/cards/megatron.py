"""Megatron's arguments for an output, and the card's lines that give them."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tokenmill_beam.shapes.cards.splits import roles_of
from tokenmill_beam.store.manifest import Manifest

_MOST_PREFIXES = 32_766
"""The most datasets in a blend, which Megatron numbers in 16 bits."""
_MOST_MERGED_PREFIXES = 1024
_FLAGS = ("--train-data-path", "--valid-data-path", "--test-data-path")

_SECTION = """## Training with Megatron

The vocabulary has {size:,} ids{end}. Each prefix follows its weight, which is its number of tokens.
{notes}{setting}

```sh
{arguments}
```
"""

_UNUSED = "Megatron has one split each to train, validate and test on, which leaves out {splits}.\n"
_MERGING = """\
Megatron takes at most {limit:,} prefixes, so merge the shards first. Run these lines in this folder, or set `path`
to it, with the variable `MERGED` set to an empty folder elsewhere.

```python
import json, os
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

path = os.getcwd()
with open(f"{{path}}/manifest.json") as file:
    shards = json.load(file)["shards"]
for split in {{shard["split"] for shard in shards}}:
    prefixes = [f"{{path}}/{{shard['path'].removesuffix('.bin')}}" for shard in shards if shard["split"] == split]
    for start in range(0, len(prefixes), {step}):
        merged = f"{{os.environ['MERGED']}}/{{split}}-{{start}}"
        builder = IndexedDatasetBuilder(f"{{merged}}.bin", IndexedDataset(prefixes[start]).index.dtype)
        for prefix in prefixes[start : start + {step}]:
            builder.add_index(prefix)
        builder.finalize(f"{{merged}}.idx")
```

Then pass:"""


class _Prefix(NamedTuple):
    path: str
    tokens: int


def section(manifest: Manifest) -> str:
    prefixes = _prefixes(manifest)
    most = max(map(len, prefixes.values()), default=0)
    if most <= _MOST_PREFIXES:
        setting = "With `OUT` set to this folder, pass:"
        lines = _argument_lines(prefixes, lambda path: f'"$OUT/{path}"')
    else:
        step = math.ceil(most / _MOST_MERGED_PREFIXES)
        setting = _MERGING.format(limit=_MOST_PREFIXES, step=step)
        merged = {split: _merged(split, its_own, step) for split, its_own in prefixes.items()}
        lines = _argument_lines(merged, lambda path: f'"$MERGED/{path}"')
    end = f", and documents end in {manifest.tokenizer.eos_id}" if manifest.setting("layout.append_eos") else ""
    unused = ", ".join(f"`{split}`" for split in prefixes if split not in roles_of(prefixes))
    notes = _UNUSED.format(splits=unused) if unused else ""
    arguments = " \\\n  ".join(lines)
    return _SECTION.format(size=manifest.tokenizer.size, end=end, notes=notes, setting=setting, arguments=arguments)


def arguments_line(manifest: Manifest, spell: Callable[[str], str]) -> str:
    """Megatron's arguments on one line. `spell` turns a prefix within the output into a word for the shell."""
    return " ".join(_argument_lines(_prefixes(manifest), spell))


def _prefixes(manifest: Manifest) -> dict[str, list[_Prefix]]:
    return {
        split: [_Prefix(shard.path.removesuffix(".bin"), shard.tokens) for shard in shards]
        for split, shards in manifest.by_split().items()
    }


def _merged(split: str, prefixes: list[_Prefix], step: int) -> list[_Prefix]:
    starts = range(0, len(prefixes), step)
    return [_Prefix(f"{split}-{start}", sum(one.tokens for one in prefixes[start : start + step])) for start in starts]


def _argument_lines(prefixes: Mapping[str, list[_Prefix]], spell: Callable[[str], str]) -> list[str]:
    """The lines of Megatron's arguments, with a weight for each prefix.

    Without weights, Megatron stops after one epoch, and fails on a shard that is shorter than a sequence.
    """

    def blend(split: str) -> list[str]:
        return [f"{prefix.tokens} {spell(prefix.path)}" for prefix in prefixes[split] if prefix.tokens]

    roles = roles_of(prefixes)
    if roles.train and not roles.validation and not roles.test:
        # Megatron needs to be told that it is to hold nothing out.
        return ["--split 100,0,0", "--data-path", *blend(roles.train)]
    lines = []
    for flag, split in zip(_FLAGS, roles, strict=True):
        if split:
            lines += [flag, *blend(split)]
    return lines
