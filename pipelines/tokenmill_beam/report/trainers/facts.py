"""What a trainer's configuration says of an output."""

from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.shards import ShardOptions
from tokenmill_beam.store.split_roles import roles_of

IN_YAML = "Write this folder's path for `OUT`."
IN_SHELL = "Set `OUT` to this folder."
NO_VALIDATION = "No split is named for validation, so the loss that it reports for that is on text that it trains on."


class Facts:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.options = ShardOptions.in_output(manifest)
        self.splits = manifest.by_split()
        self.roles = roles_of(self.splits)
        self.train = self.roles.train
        self.validation = self.roles.validation
        self.size = manifest.tokenizer.size
        self.eos_id = manifest.tokenizer.eos_id
        self.pad_id = manifest.tokenizer.pad_id
        self.dtype = self.options.dtype.name
        self.extension = self.options.kind.extensions[0]
        self.is_packed = manifest.layout_kind.joins_documents
        self.has_answers = bool(manifest.setting("layout.train_on"))
        self.ends_documents = bool(manifest.setting("layout.append_eos")) and not self.has_answers
        """Whether the end token divides the documents, and nothing else. In a conversation it ends every turn."""

    @property
    def length(self) -> int:
        """A length that no row exceeds."""
        return int(self.manifest.setting("layout.length") or self.manifest.statistics.get("length_bound", 1))

    @property
    def padding(self) -> str:
        """A note for a trainer that takes padding for text."""
        rows = {split: sum(shard.rows for shard in shards) for split, shards in self.splits.items()}
        tokens = {split: sum(shard.tokens for shard in shards) for split, shards in self.splits.items()}
        shares = ", ".join(f"{1 - tokens[split] / (rows[split] * self.length):.2%} of `{split}`" for split in rows)
        return f"Its loss covers the padding too, which is {shares}."


def section_of(title: str, language: str, code: str, *notes: str | None) -> str:
    text = "\n".join(filter(None, notes))
    return f"## Training with {title}\n\n{text}\n\n```{language}\n{code.strip()}\n```\n"
