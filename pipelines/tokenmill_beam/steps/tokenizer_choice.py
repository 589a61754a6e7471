"""The tokenizer that a job's settings ask for."""

from collections.abc import Mapping

from tokenmill.errors import SettingError
from tokenmill.loading import files
from tokenmill.loading import loader as loading
from tokenmill.tokenizer import Tokenizer, TokenizerSpec
from tokenmill_beam.job.schema import TokenizerSettings
from tokenmill_beam.job.values import JobError


def choose_tokenizer(settings: TokenizerSettings) -> Tokenizer:
    """For a tokenizer that is yet to be learned, this is one learned from no text, good for checking settings."""
    special_text, wraps = settings.special_text or "literal", settings.add_special_tokens
    try:
        if settings.kind == "pretrained":
            return loading.load_tokenizer(
                settings.path or "",
                revision=settings.revision,
                special_text=special_text,
                add_special_tokens=wraps,
                engine=settings.engine,
            )
        if settings.kind == "chess":
            from tokenmill.chess.engine import chess_tokenizer

            return chess_tokenizer(settings.path, special_text=special_text, add_special_tokens=wraps)
        return from_files(settings, _counted_files(settings))
    except SettingError as error:
        raise JobError(f"tokenizer.{error.setting or 'path'}", str(error)) from error


def from_files(settings: TokenizerSettings, found: Mapping[str, bytes]) -> Tokenizer:
    return loading.shared(
        TokenizerSpec(found, settings.special_text or "literal", settings.add_special_tokens, settings.engine)
    )


def _counted_files(settings: TokenizerSettings) -> Mapping[str, bytes]:
    from tokenmill.learning import counted, ranking
    from tokenmill.learning.vocabulary import Vocabulary
    from tokenmill_beam.steps.counter import recipe_of

    if settings.path is None:
        return recipe_of(settings).learn(ranking.Top(ranking.merge([]), 0, 0))
    found = files.fetch(settings.path)
    if files.RECIPE not in found:
        vocabulary = Vocabulary.load(settings.path)
        if settings.kind == "words" and "vocab.txt" in found:
            vocabulary = Vocabulary(filter(None, map(str.strip, vocabulary.tokens)))  # No word holds white space.
        return recipe_of(settings).files(vocabulary)
    with loading.explaining(settings.path):
        stored = counted.stored_recipe(found[files.RECIPE])
    asked = {key: value for key in ("kind", "pattern", "normalize") if (value := getattr(settings, key))}
    if any(getattr(stored, key) != value for key, value in asked.items()):
        made = ", ".join(f"{key} {getattr(stored, key)!r}" for key in asked)
        raise SettingError(f"{settings.path} splits text in another way than this job. It has: {made}")
    return found
