"""README.md: the dataset card, which tells `datasets` and people how to load the output."""

import json
from itertools import chain

from tokenmill_beam.store.manifest import Manifest, Shard, digest
from tokenmill_beam.store.usage import usage

UNFINISHED_CARD = b"""---
configs:
- config_name: default
  data_files: the-tokenmill-job-is-unfinished
---
This output is unfinished, and this card keeps it from loading. Run the job again to finish it.
"""

_MOST_LISTED = 5000


def write_card(manifest: Manifest, has_tokenizer_json: bool) -> bytes:
    """No text from the corpus or the job goes into a card, only checked names and numbers."""
    splits, layout = manifest.by_split(), manifest.setting("layout.kind")
    length = f" of {manifest.setting('layout.length'):,} ids" if manifest.fill else ""
    lines = [
        *(_front_matter(splits) if manifest.setting("output.format") != "megatron" else ()),
        "# Tokenized corpus",
        "",
        f"Tokenmill made these {layout} rows{length} from {manifest.documents:,} records.",
        "`report.html` describes them, and `manifest.json` holds the job and every shard's checksum.",
        "",
        "| Split | Rows | Tokens | Shards |",
        "|---|--:|--:|--:|",
        *(
            f"| {split} | {sum(s.rows for s in shards):,} | {sum(s.tokens for s in shards):,} | {len(shards):,} |"
            for split, shards in splits.items()
        ),
        "",
        usage(manifest, has_tokenizer_json),
    ]
    return "\n".join(lines).encode()


def _front_matter(splits: dict[str, list[Shard]]) -> list[str]:
    """Listing the shards keeps other files out of the data, and the row counts make a missing shard an error."""
    # `datasets` keys its cache on this text, so without the digest it would serve another output's rows.
    description = f"  description: Shards with the digest {digest(chain(*splits.values()))}"
    lines = ["---", "configs:", "- config_name: default", description, "  data_files:"]
    for split, shards in splits.items():
        paths = [shard.path for shard in shards]
        paths = paths if len(paths) <= _MOST_LISTED else [f"{split}/data-*.{paths[0].rpartition('.')[2]}"]
        lines += [f"  - split: {json.dumps(split)}", "    path:", *(f"    - {path}" for path in paths)]
    lines += ["dataset_info:", "  splits:"]
    for split, shards in splits.items():
        lines += [f"  - name: {json.dumps(split)}", f"    num_examples: {sum(shard.rows for shard in shards)}"]
        lines.append(f"    num_bytes: {sum(shard.bytes for shard in shards)}")
    return [*lines, "---"]
