"""The lines that take an output into a trainer, for its card. The tests run them.

A section is a function of the output's `Subject`, which gives nothing where it doesn't apply.
"""

from collections.abc import Iterator

from tokenmill_beam.shapes.cards import language_models, megatron, scoring, supervised
from tokenmill_beam.shapes.cards.subject import Subject

_LOADING = """## Loading

Run these lines in this folder, or set `path` to it.

```python
import os
from datasets import load_dataset

path = os.getcwd()
dataset = load_dataset(path)
```
"""

_RESIZING = "The job added tokens. If the model has fewer embeddings, call `model.resize_token_embeddings({size})`.\n"
_STOPPING = "An answer ends in the id {id}. For generation to stop, put it in `model.generation_config.eos_token_id`.\n"

_AFTER_LOADING = (language_models.trainer_section, language_models.trl_section, supervised.section, scoring.section)


def usage(subject: Subject) -> str:
    if subject.manifest.is_stream_of_ids:
        return megatron.section(subject.manifest)
    sections = (section(subject) for section in _AFTER_LOADING)
    return "\n".join([_LOADING, *_notes(subject), *filter(None, sections)])


def _notes(subject: Subject) -> Iterator[str]:
    """What the model has to be told, whichever trainer it gets."""
    facts = subject.manifest.tokenizer
    if subject.manifest.setting("tokenizer.add_tokens"):
        yield _RESIZING.format(size=facts.size)
    if subject.has_answers and facts.eos_id is not None:
        yield _STOPPING.format(id=facts.eos_id)
