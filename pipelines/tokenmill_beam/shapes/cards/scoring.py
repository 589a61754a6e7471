"""The card's lines for a reranker's windows."""

from tokenmill_beam.shapes.cards.subject import Subject

_SCORING = """## Scoring

{model} A pair's windows are adjacent, so its best score is one call away.

```python
import torch
from tokenmill import Collator, best_scores

rows = {rows}.select_columns({columns})
batches = torch.utils.data.DataLoader(rows, batch_size={batch_size}, collate_fn=Collator(pad_id={pad_id}))
with torch.no_grad():
    scores = torch.cat([{score} for batch in batches])
best = best_scores(scores, {rows}["window"])
```
"""
_CLASSIFIER = ("`model` is your reranker.", "model(**batch).logits")
_OF_CLASSES = ("`model` is your reranker, whose last class is the best.", "model(**batch).logits.softmax(-1)[:, -1]")
_CAUSAL = (
    "`model` is your causal reranker, and `yes` and `no` are the ids of its two answers.",
    "model(**batch).logits[:, -1, [no, yes]].diff()",
)


def section(subject: Subject) -> str | None:
    if not subject.manifest.layout_kind.reads_pairs:
        return None
    columns = subject.columns("input_ids", "attention_mask", "token_type_ids")
    # The collator would pad on the right, where a causal model gives its score.
    is_ragged_prompt = subject.scores_with_prompt and not subject.manifest.setting("layout.pad")
    model, score = _CAUSAL if subject.scores_with_prompt else _CLASSIFIER
    if subject.manifest.classes and not subject.has_binary_labels and not subject.scores_with_prompt:
        model, score = _OF_CLASSES
    return _SCORING.format(
        model=model,
        score=score,
        batch_size=1 if is_ragged_prompt else 32,
        rows=subject.rows,
        columns=columns,
        pad_id=subject.pad_id,
    )
