"""What each trainer needs of an output. `job/trainers.py` applies this, and `report/trainers` has their cards."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Need(NamedTuple):
    """The values of a key with which a trainer learns the right thing. The first is the default."""

    key: str
    values: tuple[object, ...]
    why: str
    """It goes on from the trainer's name and "which"."""
    only_for: str | None = None
    """A format, a kind of layout, or `mask`."""

    def applies(self, keys: Mapping[str, Mapping[str, Any]]) -> bool:
        """Whether it matters to a job with these keys, by section."""
        output = keys["output"]
        return self.only_for in (None, output.get("format"), keys["layout"].get("kind"), output.get("mask") and "mask")


class Trainer(NamedTuple):
    needs: tuple[Need, ...]
    """The first is that of the format."""
    takes: Literal["texts", "unmasked answers", "answers", "preferences", "anything"] = "unmasked answers"
    """The kinds of record. Each includes those before it, but that `anything` leaves out what only TRL takes."""
    of_shards: Mapping[str, Any] = {}
    """What it changes in a `ShardKind`."""
    defaults: Mapping[str, Mapping[str, object]] = {}
    """By a format: what is usual with it, though another value does no harm."""
    loads_tokenizer: bool = True
    """Whether it needs the output's tokenizer as a `tokenizer.json`."""
    ignores_pad_token_in: str | None = None
    """A format from which it never trains on the pad token, wherever that stands."""


def _formats(*names: str) -> Need:
    return Need("output.format", names, "reads no other")


_TABLES = _formats("parquet", "arrow")
_RAGGED = Need("layout.kind", ("ragged",), "packs documents itself")
_ENDED = Need("layout.append_eos", (None, True), "tells documents apart by the end token")
_NO_HEADER = Need("output.header", (None,), "would take it for ids")
_NO_MASK = Need("output.mask", (False,), "reads no mask")
_BIN = Need("output.suffix", ("bin",), "has no use for another", "tokens")
_FULL_ROWS = (
    Need("layout.kind", ("packed",), "takes each row for an example of the model's length"),
    Need("layout.packing", ("concat",), "trains on padding"),
    _ENDED,
)
_AS_A_MODEL_TAKES_THEM = (
    Need("layout.kind", ("ragged", "padded"), "would let the documents of a packed row see each other"),
    Need("layout.labels", (True,), "makes none for rows of ids"),
    Need("layout.attention_mask", (True,), "expects one", "ragged"),
)
_SIXTEEN_BITS = {"dtypes": ("uint16",)}
_MEGATRON = Trainer((_formats("megatron"), _RAGGED, _ENDED))

TRAINERS = {
    "transformers": Trainer(
        (_TABLES, Need("layout.kind", ("ragged", "padded", "packed", "windows"), "takes ids")),
        "anything",
        loads_tokenizer=False,
    ),
    "trl": Trainer(
        (
            _formats("parquet", "arrow", "jsonl"),
            Need("layout.kind", ("ragged", "packed", "records"), "would attend to padding"),
        ),
        "preferences",
        defaults={"jsonl": {"layout.kind": "records"}},
    ),
    "axolotl": Trainer((_TABLES, *_AS_A_MODEL_TAKES_THEM), "answers"),
    # Every column reaches its collator.
    "llama-factory": Trainer((_formats("arrow"), *_AS_A_MODEL_TAKES_THEM), "answers", {"takes_kept": False}),
    "megatron": _MEGATRON,
    "nemo": _MEGATRON,
    "torchtitan": Trainer(
        (_TABLES, Need("layout.kind", ("ragged", "packed"), "would attend to padding")),
        "answers",
        loads_tokenizer=False,
    ),
    "olmo-core": Trainer(
        (
            _formats("tokens", "megatron"),
            Need("output.suffix", ("npy",), "would otherwise part answers from their prompts", "mask"),
            _NO_HEADER,
            _RAGGED,
            _ENDED,
        ),
        "answers",
        defaults={"tokens": {"output.suffix": "npy"}},
        loads_tokenizer=False,
    ),
    "nanotron": Trainer(
        (_formats("tokens"), Need("output.suffix", ("ds",), "reads no other"), _NO_HEADER, _NO_MASK, _RAGGED, _ENDED),
        of_shards={"most_shards": 512},  # It keeps each one open.
    ),
    "maxtext": Trainer((_formats("megatron", "parquet"), _RAGGED, _ENDED), ignores_pad_token_in="parquet"),
    "levanter": Trainer((_formats("parquet"), *_FULL_ROWS), "texts"),
    "litgpt": Trainer((_formats("litdata"), _RAGGED, _ENDED)),
    "llm-foundry": Trainer((_formats("mds"), *_FULL_ROWS), "texts"),
    "nanogpt": Trainer(
        (_formats("tokens", "megatron"), _BIN, _NO_HEADER, _NO_MASK, _RAGGED, _ENDED),
        of_shards=_SIXTEEN_BITS,
        loads_tokenizer=False,
    ),
    "llm.c": Trainer(
        (
            _formats("tokens"),
            _BIN,
            Need("output.header", ("llm.c",), "reads no file without it"),
            _NO_MASK,
            _RAGGED,
            Need("layout.prepend_bos", (True,), "finds a document by the token before it"),
        ),
        "texts",
        _SIXTEEN_BITS,
        {"tokens": {"layout.append_eos": False}},
        loads_tokenizer=False,
    ),
}
