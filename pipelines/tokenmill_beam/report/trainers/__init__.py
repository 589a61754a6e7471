"""The card's section for each trainer but Hugging Face's, whose lines the shapes give."""

from collections.abc import Callable

from tokenmill_beam.report.trainers import bare_ids, indexed, megatron, tables
from tokenmill_beam.report.trainers.facts import Facts
from tokenmill_beam.settings.trainers import TRAINERS, Trainer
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
_USUAL = ("litgpt", "llm-foundry", "nanotron", "llm.c", "nanogpt", "olmo-core")
"""An output whose job names no trainer gets the section of the first of these that it suits."""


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
    if facts.options.kind.name == "megatron":
        return "megatron"
    return next((name for name in _USUAL if _suits(TRAINERS[name], facts)), None)


def _suits(trainer: Trainer, facts: Facts) -> bool:
    if facts.dtype not in trainer.of_shards.get("dtypes", [facts.dtype]):
        return False
    if trainer.loads_tokenizer and not facts.has_definition:
        return False
    needs = (need for need in trainer.needs if need.applies(facts.manifest.job))
    # An answer brings its own end token.
    asked = (need for need in needs if not (facts.has_answers and need.key == "layout.append_eos"))
    return all(facts.manifest.setting(need.key) in need.values for need in asked)
