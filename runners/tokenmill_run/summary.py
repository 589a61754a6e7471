"""The few lines that say what an output holds."""

from tokenmill_beam.manifest import Manifest
from tokenmill_beam.output import REJECTED
from tokenmill_run.console import counted, size, table


def summarize(manifest: Manifest) -> str:
    figures = manifest.statistics
    fates = {"rejected": manifest.rejected, "dropped": manifest.dropped, "truncated": manifest.truncated}
    records = f"{manifest.documents:,} read" + "".join(f", {count:,} {fate}" for fate, count in fates.items() if count)
    stored = sum(file.bytes for shard in manifest.shards for file in shard.files)
    rows = [
        ("Records", records + (f" (see {REJECTED})" if manifest.rejected else "")),
        ("Rows", f"{manifest.rows:,} {manifest.setting('layout.kind')}"),
        ("Tokens", f"{manifest.tokens:,}" + (f", fill rate {manifest.fill:.2%}" if manifest.fill else "")),
        ("Shards", f"{len(manifest.shards):,} {manifest.setting('output.format')}, {size(stored)}"),
        ("Engine", manifest.tokenizer.engine),
    ]
    if special := figures.get("special_text"):
        fate = "parsed as tokens" if manifest.setting("tokenizer.special_text") == "parse" else "kept as text"
        rows.append(("Special-token text", f"in {counted(special, 'document')}, {fate}"))
    return table(rows)
