"""The cards of the trainers that read ids end to end, with no index of their own."""

from tokenmill_beam.report.trainers.facts import IN_SHELL, IN_YAML, NO_VALIDATION, Facts, section_of
from tokenmill_beam.store.shards.tokens import tokenizer_name

_OLMO_CORE = """
import os
from olmo_core.data import {config}, NumpyDatasetDType, TokenizerConfig

path = os.getcwd()

def dataset_of(split):
    return {config}(
        paths=[f"{{path}}/{{split}}/*.{extension}"],
        expand_glob=True,
        dtype=NumpyDatasetDType.{dtype},
        tokenizer=TokenizerConfig(vocab_size={size}, eos_token_id={eos_id}, pad_token_id={pad_id}),
        sequence_length=sequence_length,{options}
    )

dataset = dataset_of("{train}")
"""
_OLMO_MASKS = 'label_mask_paths=[f"{path}/{split}/*.mask"]'

_NANOTRON = """
tokenizer: {{tokenizer_name_or_path: {name}}}
data_stages:
  - name: train
    start_training_step: 1
    data:
      dataset:
        dataset_folder: OUT/{train}
        tokenizer_name: {name}
        vocab_size: {size}
        token_size_in_bytes: {width}
        return_positions: {positions}
"""

_NANOGPT = """
mkdir -p data/corpus
cat "$OUT"/{train}/*.bin > data/corpus/train.bin
cat {validation} > data/corpus/val.bin
"""
_META = """python3 -c 'import pickle; pickle.dump({{"vocab_size": {size}}}, open("data/corpus/meta.pkl", "wb"))'"""
_SAMPLING = "Its `sample.py` knows only GPT-2's tokenizer and characters, so decode with the one in `tokenizer/`."


def olmo_core(facts: Facts) -> str:
    packs_documents = facts.has_answers and facts.extension == "npy"
    options = {
        _OLMO_MASKS: facts.options.kind.has_mask,
        "generate_doc_lengths=True": facts.ends_documents,
        "use_array_if_local=False": packs_documents,  # It would end a document at each turn's end.
    }
    code = _OLMO_CORE.format(
        config="NumpyPackedFSLDatasetConfig" if packs_documents else "NumpyFSLDatasetConfig",
        extension=facts.extension,
        dtype="uint16" if facts.dtype == "uint16" else "uint32",
        size=facts.size,
        eos_id=facts.eos_id,
        pad_id=facts.eos_id if facts.pad_id is None else facts.pad_id,
        options="".join(f"\n        {option}," for option, applies in options.items() if applies),
        train=facts.train,
    )
    code += f'validation_dataset = dataset_of("{facts.validation}")' if facts.validation else ""
    return section_of(
        "OLMo-core",
        "python",
        code,
        "Run these lines in this folder, or set `path` to it. `sequence_length` is your model's.",
        f"It cuts longer records short, and these have up to {facts.length:,} ids." if packs_documents else None,
        None if packs_documents else facts.short_shards,
    )


def nanotron(facts: Facts) -> str:
    name = tokenizer_name(facts.options)
    code = _NANOTRON.format(
        train=facts.train,
        name=name,
        size=facts.size,
        width=facts.options.dtype.itemsize,
        positions=str(facts.ends_documents).lower(),
    )
    link = f"Where you start it, run `ln -s OUT/tokenizer {name}`, as that is the name in the shards' metadata."
    size = f"The model's `vocab_size` has to be {facts.size:,} too."
    held_out = f"These lines leave out `{facts.validation}`." if facts.validation else None
    return section_of("nanotron", "yaml", code, IN_YAML, link, size, held_out, facts.short_shards)


def nanogpt(facts: Facts) -> str:
    validation = f"{facts.validation}/*.bin" if facts.validation else _largest_of_train(facts)
    code = _NANOGPT.format(train=facts.train, validation=f'"$OUT"/{validation}')
    return section_of(
        "nanoGPT",
        "sh",
        code if facts.is_gpt2 else code + _META.format(size=facts.size),
        f"{IN_SHELL} Run these lines in nanoGPT's, and then `train.py --dataset=corpus`.",
        None if facts.is_gpt2 else _SAMPLING,
        None if facts.validation else NO_VALIDATION,
    )


def llm_c(facts: Facts) -> str:
    return section_of(
        "llm.c",
        "sh",
        f'-i "$OUT/{facts.train}/*.bin" -j "$OUT/{facts.validation or facts.train}/*.bin"',
        IN_SHELL,
        "For modded-nanogpt, these are `train_files` and `val_files`." if facts.is_gpt2 else None,
        "Every shard has to fill a batch.",
        facts.short_shards,
        None if facts.validation else NO_VALIDATION,
    )


def _largest_of_train(facts: Facts) -> str:
    return max(facts.splits[facts.train or ""], key=lambda shard: shard.tokens).path
