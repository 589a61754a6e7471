"""The cards of the trainers that read Parquet or Arrow."""

from tokenmill_beam.report.trainers.facts import IN_YAML, Facts, section_of
from tokenmill_beam.settings.paths import TRAIN

_AXOLOTL = """
tokenizer_config: OUT/tokenizer
sequence_len: {length}
excess_length_strategy: raise
datasets:
  - {{path: OUT, split: "{train}", type: null}}
"""
_AXOLOTL_VALIDATION = """\
test_datasets:
  - {{path: OUT, split: "{validation}", type: null}}
"""

_LLAMA_FACTORY = """
stage: sft
do_train: true
tokenized_path: OUT
dataset: unused
"""

_TORCHTITAN = """
from dataclasses import dataclass

import numpy as np
from torchtitan.components import data

class Shifted(data.SampleProcessor):
    @dataclass(kw_only=True, slots=True)
    class Config(data.SampleProcessor.Config):
        pass

    def __init__(self, config, *, context):
        pass

    def __call__(self, row, rng):
        return data.TextSequence(
            input_ids=np.array(row["input_ids"][:-1], np.int64),
            labels=np.array(row["{labels}"][1:], np.int64),{positions}
        )

rows = data.SingleDatasetConfig(
    source=data.HuggingFaceStreamingSource.Config(path=path, split="{train}"),
    pre_filters=(lambda row: len(row["input_ids"]) > 1,),
    processor=Shifted.Config(),
)
packed = data.{packing}PackingConfig(dataset=rows)
"""
_POSITIONS = '\n            positions=np.array(row["position_ids"][:-1], np.int64),'

_LEVANTER = """
train_seq_len: {length}
data:
  tokenizer: OUT/tokenizer
  train_weights: {{corpus: 1.0}}
  components:
    corpus:
      format: {{type: prebuilt}}
      source:
        type: url
        train_urls: ["OUT/{train}/*.parquet"]
"""
_LEVANTER_VALIDATION = '        validation_urls: ["OUT/{validation}/*.parquet"]\n'


def axolotl(facts: Facts) -> str:
    code = _AXOLOTL.format(length=facts.length, train=facts.train)
    code += _AXOLOTL_VALIDATION.format(validation=facts.validation) if facts.validation else "val_set_size: 0\n"
    is_padded = facts.manifest.layout_kind.fills_length
    packing = "The rows are padded, so leave `sample_packing` off." if is_padded else "`sample_packing` may be on."
    return section_of("axolotl", "yaml", code, IN_YAML, packing, "Leave `streaming` off, or it looks for text.")


def llama_factory(facts: Facts) -> str:
    validates = any(split.partition("_")[0] == "validation" for split in facts.splits)
    return section_of(
        "LLaMA-Factory",
        "yaml",
        _LLAMA_FACTORY + ("eval_dataset: unused_too\neval_strategy: epoch" if validates else ""),
        IN_YAML,
        "It asks for a dataset's name, but reads none. Keep the stage at `sft`, as `pt` would make other labels.",
        f"It ignores `cutoff_len`, and rows have up to {facts.length:,} ids.",
        None if TRAIN in facts.splits else "It only trains on a split named `train`, so name one so in `input.path`.",
        "It only evaluates on a split named `validation`." if facts.validation and not validates else None,
    )


def torchtitan(facts: Facts) -> str:
    stays_whole = facts.is_packed or facts.has_answers
    code = _TORCHTITAN.format(
        labels="labels" if "labels" in facts.manifest.columns else "input_ids",
        positions=_POSITIONS if facts.is_packed else "",
        train=facts.train,
        packing="FirstFit" if stays_whole else "ConcatThenSplit",
    )
    return section_of(
        "torchtitan",
        "python",
        code,
        "Give `packed` to `GrainDataLoader.Config` as its `dataset`. The trainer doesn't shift labels, so this does.",
        f"It drops rows longer than its context, and these have up to {facts.length:,} ids." if stays_whole else None,
        f'For its validator, make another with `split="{facts.validation}"`.' if facts.validation else None,
    )


def levanter(facts: Facts) -> str:
    code = _LEVANTER.format(length=facts.length, train=facts.train)
    code += _LEVANTER_VALIDATION.format(validation=facts.validation) if facts.validation else ""
    return section_of("Levanter", "yaml", code, IN_YAML, facts.padding)
