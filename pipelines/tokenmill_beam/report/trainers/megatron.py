"""Megatron's arguments for an output, and the card's lines that give them."""

import math
from collections.abc import Callable, Mapping

from tokenmill_beam.report.trainers.facts import Facts
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards.megatron import Blend, blends_in
from tokenmill_beam.store.split_roles import roles_of

_MOST_PREFIXES = 160
"""So many open under the usual limit of 1,024 files, as each holds six."""
_MOST_MERGED_PREFIXES = 32
"""In each split."""
_FLAGS = ("--train-data-path", "--valid-data-path", "--test-data-path")

_SECTION = """## Training with Megatron

Each prefix follows its weight, which is its number of tokens.
{notes}{setting}

```sh
{arguments}
```

Pass `--data-cache-path` too, or Megatron writes its indices into this folder. Documents see each other without
`--reset-attention-mask`. `NullTokenizer` has the wrong end token without `--null-tokenizer-eod-id`, which 0.16 lacks.
For `--data-args-path` and `--per-split-data-args-path`, `data-args.txt` and `data-args.json`
list the shards, with paths from this folder.
"""

_UNUSED = "Megatron has one split each to train, validate and test on, which leaves out {splits}.\n"
_MERGING = """\
Megatron opens about {limit:,} prefixes under the usual `ulimit -n`, so merge the shards first. Run these lines in this
folder, or set `path` to it, with the variable `MERGED` set to an empty folder elsewhere.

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


def section(facts: Facts) -> str:
    blends = blends_in(facts.manifest)
    if _prefix_count(facts) > _MOST_PREFIXES:
        step = math.ceil(max(map(len, blends.values())) / _MOST_MERGED_PREFIXES)
        setting = _MERGING.format(limit=_MOST_PREFIXES, step=step)
        merged = {split: _merged(split, blend, step) for split, blend in blends.items()}
        lines = _argument_lines(merged, lambda path: f'"$MERGED/{path}"')
    else:
        setting = "With `OUT` set to this folder, pass:"
        lines = _argument_lines(blends, lambda path: f'"$OUT/{path}"')
    if facts.manifest.setting("output.trainer"):
        lines.append('--tokenizer-type HuggingFaceTokenizer --tokenizer-model "$OUT/tokenizer"')
    unused = ", ".join(f"`{split}`" for split in blends if split not in facts.roles)
    notes = _UNUSED.format(splits=unused) if unused else ""
    return _SECTION.format(notes=notes, setting=setting, arguments=" \\\n  ".join(lines))


def too_many_shards(facts: Facts) -> str | None:
    """A note, if a reader would run out of file descriptors."""
    is_too_many = _prefix_count(facts) > _MOST_PREFIXES
    return "So many shards need more open files than the usual `ulimit -n` allows." if is_too_many else None


def _prefix_count(facts: Facts) -> int:
    return sum(len(facts.splits[split]) for split in facts.roles if split)


def arguments_line(manifest: Manifest, spell: Callable[[str], str]) -> str:
    """Megatron's arguments on one line. `spell` turns a prefix within the output into a word for the shell."""
    return " ".join(_argument_lines(blends_in(manifest), spell))


def _merged(split: str, blend: Blend, step: int) -> Blend:
    starts = range(0, len(blend), step)
    return [(sum(weight for weight, _ in blend[start : start + step]), f"{split}-{start}") for start in starts]


def _argument_lines(blends: Mapping[str, Blend], spell: Callable[[str], str]) -> list[str]:
    def lines_of(split: str) -> list[str]:
        return [f"{weight} {spell(prefix)}" for weight, prefix in blends[split]]

    roles = roles_of(blends)
    if roles.train and not roles.validation and not roles.test:
        # Megatron needs to be told that it is to hold nothing out.
        return ["--split 100,0,0", "--data-path", *lines_of(roles.train)]
    lines = []
    for flag, split in zip(_FLAGS, roles, strict=True):
        if split:
            lines += [flag, *lines_of(split)]
    return lines
