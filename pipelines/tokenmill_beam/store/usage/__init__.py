"""The lines that take an output into a trainer, for its card. The tests run them.

A section is a function of the output's `Subject`, which gives nothing where it doesn't apply.
"""

from tokenmill_beam.store.usage import language_models, megatron, scoring, supervised
from tokenmill_beam.store.usage.subject import Subject

_LOADING = """## Loading

Run these lines in this folder, or set `path` to it.

```python
import os
from datasets import load_dataset

path = os.getcwd()
dataset = load_dataset(path)
```
"""

_AFTER_LOADING = (language_models.trainer_section, language_models.trl_section, supervised.section, scoring.section)


def usage(subject: Subject) -> str:
    if subject.manifest.is_stream_of_ids:
        return megatron.section(subject.manifest)
    sections = (section(subject) for section in _AFTER_LOADING)
    return "\n".join([_LOADING, *filter(None, sections)])
