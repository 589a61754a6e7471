"""The card's lines for TRL's trainers that take records as text, and for its trainer of reward models."""

from typing import NamedTuple

from tokenmill_beam.shapes.cards.subject import Subject, dataset_arguments
from tokenmill_beam.store.manifest import Manifest

_SECTION = """## Training with TRL

{notes}

```python
{imports}from trl import {name}Config, {name}Trainer
{code}
trainer = {name}Trainer(
    model,{arguments}
    args={name}Config("checkpoints"{options}),
    {datasets}{tokenizer}
)
trainer.train()
```
"""
_TOKENIZER = '\n    processing_class=AutoTokenizer.from_pretrained(f"{path}/tokenizer"),'
_CAUSAL = "`model` is your causal language model."
_REWARD = '''

def reward(completions, **columns):
    """Put yours here. It gets the kept columns too."""
    return [float(len(completion)) for completion in completions]

'''


class Trainer(NamedTuple):
    name: str
    notes: str = _CAUSAL
    arguments: str = ""
    options: str = ", max_length=None"
    """By default each would cut or drop what is over 1,024 tokens."""
    imports: str = ""
    code: str = ""

    def section(self, manifest: Manifest, has_tokenizer: bool) -> str:
        imports = self.imports + ("from transformers import AutoTokenizer\n" if has_tokenizer else "")
        own = self._asdict() | {"imports": imports, "tokenizer": _TOKENIZER if has_tokenizer else ""}
        return _SECTION.format(datasets=dataset_arguments(manifest), **own)


_WITH_REFERENCE = {"arguments": "\n    ref_model=copy.deepcopy(model),", "imports": "import copy\n\n"}

SFT = Trainer("SFT")
DPO = Trainer("DPO", **_WITH_REFERENCE)
KTO = Trainer("KTO", **_WITH_REFERENCE)
GRPO = Trainer("GRPO", arguments="\n    reward_funcs=reward,", options="", code=_REWARD)


def reward_section(subject: Subject) -> str:
    trainer = Trainer("Reward", "`model` is your `AutoModelForSequenceClassification`, made with `num_labels=1`.")
    return trainer.section(subject.manifest, has_tokenizer=True)
