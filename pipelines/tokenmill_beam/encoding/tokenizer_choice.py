"""The tokenizer that a job's settings ask for."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tokenmill.errors import SettingError
from tokenmill.loading import files, loader
from tokenmill.loading.roles import with_roles
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import RECIPE, explaining
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.tokenizer import TokenizerSettings
from tokenmill_beam.settings.values import JobError

# A job with a pretrained tokenizer is spared the import of chess and of learning.
if TYPE_CHECKING:
    from tokenmill.learning.recipe import Recipe


def as_stored(tokenizer: Tokenizer, layout: LayoutSettings, stop: str | None = None) -> Tokenizer:
    """The tokenizer with the end token that the rows are trained on, and the pad token that they hold.

    `stop` ends the answers of conversations. Only an added token can be named, or `transformers` would add it.
    """
    added = {token.content: token.id for token in tokenizer.added_tokens}
    held = {"eos_token": tokenizer.eos_id, "pad_token": tokenizer.pad_id}
    wanted = {"eos_token": stop or layout.eos_token, "pad_token": layout.pad_token}
    if stop and not layout.pad_token and tokenizer.pad_id is None and tokenizer.eos_id is not None:
        wanted["pad_token"] = layout.eos_token or tokenizer.id_to_token(tokenizer.eos_id)
    roles = {
        role: (token, added[token]) for role, token in wanted.items() if token in added and added[token] != held[role]
    }
    return loader.shared(with_roles(tokenizer.spec, roles)) if roles else tokenizer


def choose_tokenizer(
    settings: TokenizerSettings, prepend_bos: bool | None = None, for_words: bool = False
) -> Tokenizer:
    """The job's tokenizer. If it is yet to be learned, this is one learned from no text, good for checking settings."""
    special_text = settings.special_text or "literal"
    wraps = settings.add_special_tokens
    try:
        if settings.kind == "pretrained":
            return loader.load_tokenizer(
                settings.path or "",
                revision=settings.revision,
                special_text=special_text,
                add_special_tokens=wraps,
                prepend_bos=prepend_bos,
                for_words=for_words,
                engine=settings.engine,
                chat_template=settings.chat_template,
                pattern=settings.pattern,
                special_tokens=settings.special_tokens or (),
                add_tokens=settings.add_tokens,
                src_lang=settings.src_lang,
                tgt_lang=settings.tgt_lang,
            )
        if settings.kind == "chess":
            from tokenmill.chess.engine import chess_tokenizer

            return chess_tokenizer(settings.path, special_text=special_text, add_special_tokens=wraps)
        return from_files(settings, _counted_files(settings))
    except SettingError as error:
        raise JobError(f"tokenizer.{error.setting or 'path'}", str(error)) from error


def from_files(settings: TokenizerSettings, found: Mapping[str, bytes]) -> Tokenizer:
    special_text = settings.special_text or "literal"
    return loader.shared(TokenizerSpec(found, special_text, settings.add_special_tokens, settings.engine))


def recipe_of(settings: TokenizerSettings) -> "Recipe":
    from tokenmill.learning.recipe import Recipe
    from tokenmill.learning.vocabulary import RESERVED

    settings = settings.resolved()
    return Recipe(
        settings.kind,
        settings.pattern,
        settings.normalize,
        max_size=settings.max_size,
        min_freq=settings.min_freq or 1,
        special_tokens=tuple(settings.special_tokens or RESERVED),
        special_text=settings.special_text or "literal",
    )


def _counted_files(settings: TokenizerSettings) -> Mapping[str, bytes]:
    from tokenmill.learning import counted, ranking
    from tokenmill.learning.vocabulary import Vocabulary

    if settings.path is None:
        return recipe_of(settings).learn(ranking.Top(ranking.merge([]), 0, 0))
    found = files.fetch(settings.path)
    if RECIPE not in found:
        vocabulary = Vocabulary.load(settings.path)
        if settings.kind == "words" and "vocab.txt" in found:
            # No word holds white space.
            vocabulary = Vocabulary(token.strip() for token in vocabulary.tokens if token.strip())
        return recipe_of(settings).files(vocabulary)
    with explaining(settings.path):
        stored = counted.stored_recipe(found[RECIPE])
    asked = [key for key in ("kind", "pattern", "normalize") if getattr(settings, key)]
    if any(getattr(stored, key) != getattr(settings, key) for key in asked):
        made = ", ".join(f"{key} {getattr(stored, key)!r}" for key in asked)
        raise SettingError(f"{settings.path} splits text in another way than this job. It has: {made}")
    return found
