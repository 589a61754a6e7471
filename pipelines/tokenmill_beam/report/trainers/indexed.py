"""The cards of the trainers that read Megatron's, LitData's or Streaming's files, but for Megatron itself."""

import json

from tokenmill_beam.report.trainers.facts import IN_SHELL, IN_YAML, NO_VALIDATION, Facts, section_of
from tokenmill_beam.report.trainers.megatron import too_many_shards
from tokenmill_beam.store.shards.megatron import blends_in

_NEMO = """\
{key}:
  _target_: nemo_automodel.components.datasets.llm.megatron_dataset.MegatronPretraining
  splits_to_build: {role}
  index_mapping_dir: indices
  tokenizer: {{_target_: transformers.AutoTokenizer.from_pretrained, pretrained_model_name_or_path: OUT/tokenizer}}
  paths:
    {role}: [{entries}
    ]
"""

_FOUNDRY = """
max_seq_len: {length}
tokenizer:
  name: OUT/tokenizer
  kwargs: {{model_max_length: {length}{no_padding}}}
"""
_FOUNDRY_LOADER = """\
{role}_loader:
  name: text
  dataset: {{local: OUT, split: "{split}", max_seq_len: {length}, eos_token_id: {eos_id}, shuffle: {trains}}}
  drop_last: {trains}
  num_workers: 8
"""


def nemo(facts: Facts) -> str:
    blends = blends_in(facts.manifest)
    weighted = "".join(f'\n      "{weight}", "OUT/{prefix}",' for weight, prefix in blends[facts.train or ""])
    code = _NEMO.format(key="dataset", role="train", entries=weighted)
    if facts.validation:
        # It takes no weights for a split that it goes through once.
        prefixes = "".join(f'\n      "OUT/{prefix}",' for _, prefix in blends[facts.validation])
        code += _NEMO.format(key="validation_dataset", role="validation", entries=prefixes)
        code += "  trainer_limit_val_batches: 1.0\n"
    notes = "This is for NeMo Automodel. Add your `seq_length`, and set `step_scheduler.max_steps`, which weights need."
    return section_of("NeMo", "yaml", code, IN_YAML, notes, too_many_shards(facts))


def maxtext(facts: Facts) -> str:
    is_indexed = facts.extension == "bin"
    pattern = "$CACHE/{0}|$OUT/{0}" if is_indexed else "$OUT/{0}/*.parquet"
    lines = [f"vocab_size={facts.size}", 'tokenizer_path="$OUT/tokenizer"', "tokenizer_type=huggingface"]
    lines += ["dataset_type=grain", f"grain_file_type={'mmap_npy' if is_indexed else 'parquet'}"]
    for role, split in (("train", facts.train), ("eval", facts.validation)):
        if split:
            lines += [f'grain_{role}_files="{pattern.format(split)}"', f"tokenize_{role}_data=false"]
            lines += [] if is_indexed else [f"'{role}_data_columns=[input_ids]'"]
    if is_indexed:
        lines += [f"mmap_eod_id={facts.eos_id}", f"reset_attention_mask={str(facts.ends_documents).lower()}"]
        notes = ["Set `CACHE` to another for its indices.", too_many_shards(facts)]
    else:
        notes = [f"Rows have up to {facts.length:,} ids, and one longer than `max_target_length` is an error."]
    return section_of("MaxText", "sh", " \\\n  ".join(lines), IN_SHELL, *notes)


def litgpt(facts: Facts) -> str:
    names = json.dumps([facts.train, facts.validation or facts.train])
    code = f'--tokenizer_dir "$OUT/tokenizer" --data LitData --data.data_path "$OUT" --data.split_names \'{names}\''
    held_out = None if facts.validation else NO_VALIDATION
    use = f"{IN_SHELL} These are arguments of `litgpt pretrain`."
    return section_of("LitGPT", "sh", code, use, held_out, facts.short_shards)


def llm_foundry(facts: Facts) -> str:
    # Its collator takes the pad token out of the loss.
    no_padding = ", pad_token: null" if facts.pad_id == facts.eos_id else ""
    code = _FOUNDRY.format(length=facts.length, no_padding=no_padding)
    for role, split in (("train", facts.train), ("eval", facts.validation)):
        trains = str(role == "train").lower()
        loader = _FOUNDRY_LOADER.format(role=role, split=split, length=facts.length, eos_id=facts.eos_id, trains=trains)
        code += loader if split else ""
    notes = ["It cuts rows at `max_seq_len`, so keep that as it is.", facts.padding if no_padding else None]
    return section_of("LLM Foundry", "yaml", code, IN_YAML, *notes)
