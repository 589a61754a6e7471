"""The few lines that say what an output holds."""

import shlex
from collections.abc import Callable, Mapping, Sequence

from tokenmill.loading import loader
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer_files import learned_figures
from tokenmill.wording import counted, size, some_of, visible
from tokenmill_beam.report.differences import Stretch, differences
from tokenmill_beam.report.selection import similarity_phrase
from tokenmill_beam.report.trainers.megatron import arguments_line
from tokenmill_beam.settings.paths import TRAIN
from tokenmill_beam.store.manifest import PASSED_OVER, Manifest, StepFigures
from tokenmill_beam.store.output import CARD, REJECTED, REMOVED, Output
from tokenmill_beam.store.removals import NEAR_DUPLICATE, private_report, read_examples
from tokenmill_run.cli.console import table

_OF_TOKENS = ("Tokens", "Engine", "Vocabulary", "Padding", "Overflow", "Lengths")
_PASSED_OVER = {
    "members": ("member", " of archives"),
    "by_map": ("record", " for which input.map gave nothing"),
    "other_types": ("WARC record", " of other types"),
    "other_media": ("response", " of other media"),
    "http_errors": ("response", " with another status than success"),
}
_MOST_SHOWN = 64
_MOST_CHARS_SHOWN = 100


def summarize(path: str, manifest: Manifest, unread: Sequence[str] = (), unread_fields: Sequence[str] = ()) -> str:
    figures = manifest.statistics
    rows = [
        ("Records", _records(manifest)),
        *removed_rows(manifest.removed_by, f" (see {REMOVED})" if manifest.inputs else ""),
        *step_rows(manifest.steps),
    ]
    if report := private_report(Output.at(path), manifest):
        rows += [*_least_alike(path, manifest), ("Private report", f"{visible(report)} quotes what was removed")]
    if manifest.has_tokens_by_source:
        rows += source_rows({name: (one.tokens, one.share, one.epochs) for name, one in manifest.sources.items()})
    rows.append(("Rows", f"{manifest.rows:,} {manifest.setting('layout.kind')}"))
    rows += passed_over(unread, figures)
    if pairs := figures.get("pairs"):
        capped = f"{figures.get('capped_queries', 0):,} with a capped query"
        rows.append(("Pairs", f"{pairs:,}, {manifest.rows / pairs:.2f} windows per pair, {capped}"))
    fill = f", fill rate {manifest.fill:.2%}" if manifest.fill else ""
    stored = sum(file.bytes for file in manifest.shard_files)
    checked = ", spot-checked against the reference" if "checked_bytes" in figures else ""
    rows += [
        ("Tokens", f"{manifest.tokens:,}{fill}"),
        *answer_rows(figures.get("trained", 0) / manifest.tokens if "trained" in figures else None, manifest.left_out),
        *unread_rows(unread_fields, manifest.unread_keys),
        *lost_rows(figures.get("tokens_lost", 0), manifest.tokens),
        *class_rows(manifest.classes),
        ("Shards", f"{len(manifest.shards):,} {manifest.setting('output.format')}, {size(stored)}"),
        ("Engine", manifest.tokenizer.engine + checked),
        ("Vocabulary", _vocabulary(manifest.tokenizer.size, manifest.tokenizer.learned)),
    ]
    unknown = figures.get("unknown", 0)
    if unknown or "covered_tokens" in manifest.tokenizer.learned:
        rows.append(("Unknown", f"{counted(unknown, 'token')}, a rate of {unknown / figures.get('encoded', 1):.2%}"))
    if special := figures.get("special_text"):
        fate = "parsed as tokens" if manifest.setting("tokenizer.special_text") == "parse" else "kept as text"
        rows.append(("Special-token text", f"in {counted(special, 'document')}, {fate}"))
    splits = manifest.by_split()
    if list(splits) != [TRAIN]:
        sizes = (f"{split} {counted(sum(shard.rows for shard in shards), 'row')}" for split, shards in splits.items())
        rows.append(("Splits", ", ".join(sizes)))
    if trainer := manifest.setting("output.trainer"):
        rows.append(("Trainer", f"the configuration for {trainer} is in {path}/{CARD}"))
    elif manifest.setting("output.format") == "megatron":
        rows.append(("Megatron", _megatron(path, manifest)))
    return table(without_tokens(rows) if manifest.layout_kind.is_text else rows)


def without_tokens(rows: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """The rows that say something of records."""
    return [row for row in rows if row[0] not in _OF_TOKENS]


def removed_rows(
    by_reason: Mapping[str, int], note: str = "", shown: Callable[[int], str] = "{:,}".format
) -> list[tuple[str, str]]:
    phrases = ", ".join(f"{shown(count)} by {visible(reason)}" for reason, count in by_reason.items())
    return [("Removed", phrases + note)] if by_reason else []


def step_rows(
    steps: Mapping[str, StepFigures | None], shown: Callable[[int], str] = "{:,}".format
) -> list[tuple[str, str]]:
    """A row for each cleaning step, in order."""

    def phrase(one: StepFigures | None) -> str:
        if one is None:
            return "only the run can tell"
        phrases = []
        if one.removed:
            phrases.append(f"{shown(one.removed)} removed, {size(one.removed_bytes)}")
        if one.rewritten:
            change = "less" if one.bytes_cut >= 0 else "more"
            phrases.append(f"{shown(one.rewritten)} rewritten, {size(abs(one.bytes_cut))} {change}")
        return "; ".join(phrases) or "no change"

    return [
        (f"Step {number}", f"{visible(label)}: {phrase(one)}") for number, (label, one) in enumerate(steps.items(), 1)
    ]


def source_rows(
    sources: Mapping[str, tuple[int, float, float]], shown: Callable[[int], str] = "{:,}".format
) -> list[tuple[str, str]]:
    """A row for each source, from its tokens, share and epochs."""
    return [
        ("Source", f"{name}: {shown(tokens)} tokens, {share:.1%} of train, {epochs:.2f} epochs")
        for name, (tokens, share, epochs) in sources.items()
    ]


def _least_alike(path: str, manifest: Manifest) -> list[tuple[str, str]]:
    """The pair of duplicates that is closest to the threshold, from where they begin to differ."""
    examples = read_examples(Output.at(path), manifest)
    if examples is None or not examples.pairs or examples.pairs[0].reason != NEAR_DUPLICATE:
        return []
    pair = examples.pairs[0]
    kept, removed = differences(pair.kept.text, pair.removed.text, context=4, most_pieces=16)
    places = f"{pair.kept.file}, line {pair.kept.line:,} and {pair.removed.file}, line {pair.removed.line:,}"
    return [
        ("Least alike", f"{visible(places)}: {similarity_phrase(pair)}"),
        ("  kept", _on_one_line(kept)),
        ("  removed", _on_one_line(removed)),
    ]


def _on_one_line(stretches: Sequence[Stretch]) -> str:
    return visible(" ".join("".join(one.text for one in stretches).split())[:_MOST_CHARS_SHOWN])


def lost_rows(lost: int, kept: int, shown: Callable[[int], str] = "{:,}".format) -> list[tuple[str, str]]:
    phrase = f"{shown(lost)} tokens ({lost / max(1, lost + kept):.1%}), from records that were truncated or dropped"
    return [("Lost", phrase)] if lost else []


def class_rows(classes: Sequence[str] | None) -> list[tuple[str, str]]:
    return [("Classes", f"{len(classes):,} ({visible(some_of(classes))})")] if classes else []


def answer_rows(trained: float | None, left_out: Mapping[str, int]) -> list[tuple[str, str]]:
    """For conversations and completions: the share of the tokens in the loss, and what the template dropped."""
    rows = [] if trained is None else [("Trained", f"{trained:.1%} of the tokens")]
    if left_out:
        kinds = ", ".join(f"{kind} in {counted(count, 'record')}" for kind, count in left_out.items())
        rows.append(("Left out", f"by the chat template: {kinds}"))
    return rows


def unread_rows(fields: Sequence[str], keys: Sequence[str]) -> list[tuple[str, str]]:
    """For conversations: what neither we nor the chat template read, though it may be meant to change the loss."""
    kinds = (("fields", fields), ("keys of messages", keys))
    phrases = [
        f"{kind} {visible(', '.join(name[:40] for name in names[:_MOST_SHOWN]))}" for kind, names in kinds if names
    ]
    return [("Not read", "; ".join(phrases))] if phrases else []


def passed_over(files: Sequence[str], statistics: Mapping[str, int] = {}) -> list[tuple[str, str]]:
    """A row for what lies beside the data and is not read, if anything does."""
    phrases = []
    if files:
        phrases.append(f"{counted(len(files), 'file')} ({visible(some_of(files))})")
    for kind, (noun, ending) in _PASSED_OVER.items():
        if count := statistics.get(kind + PASSED_OVER):
            phrases.append(counted(count, noun) + ending)
    return [("Passed over", ", ".join(phrases))] if phrases else []


def summarize_tokenizer(spec: TokenizerSpec) -> str:
    learned = learned_figures(spec.files)
    size = learned.get("ids") or loader.shared(spec).size  # A large BPE takes long to load.
    rows = [("Vocabulary", _vocabulary(size, learned))]
    if "covered_tokens" in learned:
        rows.append(("Unknown", f"a rate of {1 - learned['covered_tokens'] / learned['counted_tokens']:.2%}"))
    return table(rows)


def _records(manifest: Manifest) -> str:
    fates = {
        "rejected": manifest.rejected,
        "removed": manifest.removed,
        "unused": manifest.unused,
        "repeats": manifest.repeats,
        "dropped": manifest.dropped,
        "truncated": manifest.truncated,
    }
    text = f"{manifest.documents:,} read" + "".join(f", {count:,} {fate}" for fate, count in fates.items() if count)
    if untrained := manifest.statistics.get("untrained"):
        text += f" ({untrained:,} of the dropped had nothing to train on)"
    return f"{text} (see {REJECTED})" if manifest.rejected else text


def _vocabulary(ids: int, learned: dict[str, int]) -> str:
    if not learned.get("counted_tokens"):
        return f"{ids:,} ids"
    if "covered_tokens" not in learned:
        sample = f"a sample of {learned['sampled_tokens']:,} of " if "sampled_tokens" in learned else ""
        new = f", {learned['new_tokens']:,} of them new," if "new_tokens" in learned else ""
        return f"{ids:,} ids{new} from {sample}{learned['distinct_tokens']:,} distinct pieces, covering all text"
    covered = learned["covered_tokens"] / learned["counted_tokens"]
    return f"{ids:,} ids from {learned['distinct_tokens']:,} distinct tokens, covering {covered:.2%}"


def _megatron(path: str, manifest: Manifest) -> str:
    if len(manifest.shards) > _MOST_SHOWN:
        return f"the arguments are in {path}/{CARD}"
    return arguments_line(manifest, lambda prefix: shlex.quote(f"{path}/{prefix}"))
