"""What a trainer's configuration says of an output."""

from statistics import mean

from tokenmill.tokenizer_files import DEFINITION
from tokenmill_beam.store.manifest import Manifest
from tokenmill_beam.store.output import TOKENIZER
from tokenmill_beam.store.shards import ShardOptions
from tokenmill_beam.store.split_roles import roles_of

IN_YAML = "Write this folder's path for `OUT`."
IN_SHELL = "Set `OUT` to this folder."
NO_VALIDATION = "No split is named for validation, so the loss that it reports for that is on text that it trains on."
_GPT2 = (50257, 50256)
"""Its size and its end token."""
_TOKENS_IN_A_SHORT_SHARD = 200_000
"""Sequences of 4,096 leave about 1% of so many."""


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
        self.is_gpt2 = (self.size, self.eos_id) == _GPT2
        self.has_definition = any(file.path == f"{manifest.prefix}{TOKENIZER}/{DEFINITION}" for file in manifest.files)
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

    @property
    def short_shards(self) -> str | None:
        """A note for a trainer that cuts sequences from each shard by itself, if that loses much of a split."""
        used = filter(None, (self.train, self.validation))
        means = {split: mean(shard.tokens for shard in self.splits[split]) for split in used}
        short = [f"{size:,.0f} in `{split}`" for split, size in means.items() if size < _TOKENS_IN_A_SHORT_SHARD]
        if not short:
            return None
        return (
            f"It leaves out the ids after each shard's last whole sequence, and the average shard has only "
            f"{' and '.join(short)}. For longer ones, lower `output.max_shards`."
        )


def section_of(title: str, language: str, code: str, *notes: str | None) -> str:
    text = "\n".join(filter(None, notes))
    return f"## Training with {title}\n\n{text}\n\n```{language}\n{code.strip()}\n```\n"
