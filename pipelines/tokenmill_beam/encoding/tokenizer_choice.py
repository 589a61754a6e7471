"""The tokenizer that a job's settings ask for."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tokenmill.errors import SettingError
from tokenmill.loading import files, loader
from tokenmill.loading.canonical import with_chat_template
from tokenmill.loading.roles import with_roles
from tokenmill.spec import TokenizerSpec
from tokenmill.storage import install_hint
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import RECIPE, explaining
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.settings.tokenizer import SUBWORDS, TokenizerSettings
from tokenmill_beam.settings.values import JobError

# A job with a pretrained tokenizer is spared the import of chess and of learning.
if TYPE_CHECKING:
    from tokenmill.learning.learner import Learner
    from tokenmill.learning.recipe import Recipe
    from tokenmill.learning.subwords.recipe import SubwordRecipe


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
    return loader.shared(spec_of(settings, found))


def spec_of(settings: TokenizerSettings, found: Mapping[str, bytes]) -> TokenizerSpec:
    return TokenizerSpec(found, settings.special_text or "literal", settings.add_special_tokens, settings.engine)


def recipe_of(settings: TokenizerSettings) -> "Learner":
    return _subword_recipe(settings.resolved()) if settings.kind in SUBWORDS else _counting_recipe(settings)


def _counting_recipe(settings: TokenizerSettings) -> "Recipe":
    from tokenmill.learning.recipe import Recipe

    return Recipe(
        settings.kind,
        settings.pattern,
        settings.normalize,
        max_size=settings.max_size,
        min_freq=settings.min_freq or 1,
        special_text=settings.special_text or "literal",
    )


def _subword_recipe(settings: TokenizerSettings) -> "SubwordRecipe":
    from tokenmill.learning.subwords.recipe import SubwordRecipe, blank_files, roles_in_extension

    if settings.kind == "unigram" and not importlib.util.find_spec("sentencepiece"):
        raise SettingError(f"unigram needs the extra `sentencepiece`. {install_hint('sentencepiece')}", "kind")
    named = settings.special_tokens or ()
    special_tokens = [*named, *(token for token in settings.add_tokens if token not in named)]
    if settings.extend:
        try:
            base = loader.load_tokenizer(
                settings.extend, revision=settings.revision, pattern=settings.pattern, add_tokens=special_tokens
            )
        except SettingError as error:
            raise SettingError(str(error), "pattern" if error.setting == "pattern" else "extend") from None
        roles = roles_in_extension(base, special_tokens)
        blank = (with_roles(base.spec, roles) if roles else base.spec).files
    else:
        blank = blank_files(settings.kind, special_tokens, settings.pattern, is_nfc=bool(settings.normalize))
    return SubwordRecipe.of(
        with_chat_template(blank, settings.chat_template) if settings.chat_template else blank,
        max_size=settings.max_size,
        add=settings.add,
        min_freq=settings.min_freq or 1,
        most_bytes=settings.max_pieces or 0,
        parse_special=settings.special_text == "parse",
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
        return _counting_recipe(settings).files(vocabulary)
    with explaining(settings.path):
        stored = counted.stored_recipe(found[RECIPE])
    asked = [key for key in ("kind", "pattern", "normalize") if getattr(settings, key)]
    if any(getattr(stored, key) != getattr(settings, key) for key in asked):
        made = ", ".join(f"{key} {getattr(stored, key)!r}" for key in asked)
        raise SettingError(f"{settings.path} splits text in another way than this job. It has: {made}")
    return found
