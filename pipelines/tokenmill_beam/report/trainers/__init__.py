"""The card's section for each trainer but Hugging Face's, whose lines the shapes give."""

from collections.abc import Callable

from tokenmill_beam.report.trainers import bare_ids, indexed, megatron, tables
from tokenmill_beam.report.trainers.facts import Facts
from tokenmill_beam.store.manifest import Manifest

_SECTIONS: dict[str, Callable[[Facts], str]] = {
    "axolotl": tables.axolotl,
    "llama-factory": tables.llama_factory,
    "torchtitan": tables.torchtitan,
    "levanter": tables.levanter,
    "megatron": megatron.section,
    "nemo": indexed.nemo,
    "maxtext": indexed.maxtext,
    "olmo-core": bare_ids.olmo_core,
    "nanotron": bare_ids.nanotron,
    "nanogpt": bare_ids.nanogpt,
    "llm.c": bare_ids.llm_c,
    "litgpt": indexed.litgpt,
    "llm-foundry": indexed.llm_foundry,
}


def trainer_section(manifest: Manifest) -> str | None:
    """The section for the trainer that the job named, or else for the one whose format it is."""
    facts = Facts(manifest)
    name = manifest.setting("output.trainer") or _usual_trainer(facts)
    if name not in _SECTIONS:
        return None
    if facts.train is None and name != "megatron":
        return "Every split is named as one that is held out, so there is none to train on.\n"
    return _SECTIONS[name](facts)


def _usual_trainer(facts: Facts) -> str | None:
    kind = facts.manifest.shard_kind
    if kind.name != "tokens":
        by_format = {"megatron": "megatron", "litdata": "litgpt", "mds": "llm-foundry" if facts.is_packed else None}
        return by_format.get(kind.name)
    if kind.has_mask or facts.extension == "npy":
        return "olmo-core"
    if facts.extension == "ds":
        return "nanotron"
    return None if facts.dtype != "uint16" else "llm.c" if kind.has_header else "nanogpt"
