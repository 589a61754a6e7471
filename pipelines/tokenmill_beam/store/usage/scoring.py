"""The card's lines for a reranker's windows."""

from tokenmill_beam.store.usage.subject import Subject

_SCORING = """## Scoring

`model` is your reranker. A pair's windows are adjacent, so its best score is one call away.

```python
import torch
from tokenmill import Collator, best_scores

rows = {rows}.select_columns({columns})
batches = torch.utils.data.DataLoader(rows, batch_size=32, collate_fn=Collator(pad_id={pad_id}))
with torch.no_grad():
    scores = torch.cat([model(**batch).logits for batch in batches])
best = best_scores(scores, {rows}["window"])
```
"""


def section(subject: Subject) -> str | None:
    if not subject.manifest.layout_kind.reads_pairs:
        return None
    columns = subject.columns("input_ids", "attention_mask", "token_type_ids")
    return _SCORING.format(rows=subject.rows, columns=columns, pad_id=subject.pad_id)
