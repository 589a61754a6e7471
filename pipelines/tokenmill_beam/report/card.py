"""README.md: the dataset card, which tells `datasets` and people how to load the output."""

import json
import posixpath
from collections.abc import Sequence

from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.report.trainers import trainer_section
from tokenmill_beam.shapes.cards import trl
from tokenmill_beam.shapes.cards.subject import Subject
from tokenmill_beam.shapes.choice import shape_in
from tokenmill_beam.store.files import Shard
from tokenmill_beam.store.manifest import Manifest, digest
from tokenmill_beam.store.shards import ShardOptions

_MOST_LISTED = 5000
_LOADING = """## Loading

Run these lines in this folder, or set `path` to it.

```python
import os
from datasets import load_dataset

path = os.getcwd()
dataset = load_dataset(path)
```
"""
_RESIZING = "The job added tokens. If the model has fewer embeddings, call `model.resize_token_embeddings({size})`.\n"


def write_card(manifest: Manifest, tokenizer: Tokenizer | None) -> bytes:
    """The dataset card. No text from the corpus or the job goes into it, only checked names and numbers."""
    layout = manifest.setting("layout.kind")
    length = f" of {manifest.setting('layout.length'):,} ids" if manifest.fill else ""
    lines = [] if manifest.shard_kind.holds_only_ids else _front_matter(manifest)
    is_text = manifest.layout_kind.is_text
    made = "records" if is_text else f"{layout} rows{length}"
    lines += [
        "# Cleaned corpus" if is_text else "# Tokenized corpus",
        "",
        f"Tokenmill made these {made} from {manifest.documents:,} records.",
        "`report.html` describes them, and `manifest.json` holds the job and every shard's checksum.",
        "",
        f"| Split | Rows | {'Bytes' if is_text else 'Tokens'} | Shards |",
        "|---|--:|--:|--:|",
    ]
    for split, shards in manifest.by_split().items():
        rows = sum(shard.rows for shard in shards)
        size = sum(shard.bytes if is_text else shard.tokens for shard in shards)
        lines.append(f"| {split} | {rows:,} | {size:,} | {len(shards):,} |")
    if manifest.has_tokens_by_source:
        lines += ["", "| Source | Tokens in train | Share | Epochs |", "|---|--:|--:|--:|"]
        for name, one in manifest.sources.items():
            lines.append(f"| {name} | {one.tokens:,} | {one.share:.1%} | {one.epochs:.2f} |")
    lines += ["", _usage(manifest, tokenizer)]
    return "\n".join(lines).encode()


def _usage(manifest: Manifest, tokenizer: Tokenizer | None) -> str:
    """The lines that take an output into a trainer. The tests run them."""
    if tokenizer is None or manifest.layout_kind.is_text:
        trainer = shape_in(manifest).trainer_of_records or (trl.SFT if manifest.setting("output.trainer") else None)
        training = trainer and trainer.section(manifest, has_tokenizer=tokenizer is not None)
        encoding = "To encode the records, give this folder to a job as its `input`.\n"
        return "\n".join(filter(None, [_LOADING, encoding, training]))
    has_grown = manifest.setting("tokenizer.add_tokens") or manifest.setting("tokenizer.add")
    resizing = _RESIZING.format(size=manifest.tokenizer.size) if has_grown else None
    training = trainer_section(manifest)
    if manifest.shard_kind.holds_only_ids:
        return "\n".join(filter(None, [_files(manifest), resizing, training]))
    sections = [training] if training else shape_in(manifest).card(Subject(manifest, tokenizer))
    return "\n".join(filter(None, [_LOADING, resizing, *sections]))


def _files(manifest: Manifest) -> str:
    """What a reader of bare ids has to know."""
    kind = manifest.shard_kind
    facts = manifest.tokenizer
    dtype = ShardOptions.in_output(manifest).dtype.name
    sentences = [f"The `.{kind.extensions[0]}` files hold ids as little-endian `{dtype}`, all below {facts.size:,}."]
    if kind.has_header:
        sentences.append("They come after a header of 1,024 bytes.")
    if manifest.setting("layout.append_eos"):
        sentences.append(f"Each document ends in {facts.eos_id}.")
    return " ".join(sentences) + "\n"


def _front_matter(manifest: Manifest) -> list[str]:
    """The card's YAML. Its list of shards keeps other files out, and its row counts make a missing shard an error."""
    # `datasets` keys its cache on this text, so without the digest it would serve another output's rows.
    description = f"  description: Shards with the digest {digest(manifest.shards)}"
    lines = ["---", "configs:", "- config_name: default", description, "  data_files:"]
    for split, shards in manifest.by_split().items():
        lines += [f"  - split: {json.dumps(split)}", "    path:"]
        lines += (f"    - {path}" for path in _paths(shards))
    lines += ["dataset_info:", "  splits:"]
    for split, shards in manifest.by_split().items():
        lines.append(f"  - name: {json.dumps(split)}")
        lines.append(f"    num_examples: {sum(shard.rows for shard in shards)}")
        lines.append(f"    num_bytes: {sum(shard.bytes for shard in shards)}")
    return [*lines, "---"]


def _paths(shards: Sequence[Shard]) -> list[str]:
    if len(shards) <= _MOST_LISTED:
        return [shard.path for shard in shards]
    folder, name = posixpath.split(shards[0].path)
    return [f"{folder}/data-*{posixpath.splitext(name)[1]}"]
