"""Writing a learned tokenizer to a folder that may hold other things."""

from collections.abc import Mapping

from tokenmill import storage
from tokenmill.errors import SettingError
from tokenmill.learning import ranking
from tokenmill.learning.learner import Learner
from tokenmill.tokenizer_files import COMPANIONS, DEFINITION, RECIPE, learned_figures, read_files
from tokenmill_beam.settings.paths import MANIFEST
from tokenmill_beam.store.output import TOKENIZER

_NEVER_LEARNED = {"config.json", "special_tokens_map.json", "chat_template.jinja"}


def save_learned(top: ranking.Top, recipe: Learner, folder: str) -> str:
    """Write the files in an order that is safe to kill: the recipe owns the others, and the last lets them load."""
    files = recipe.learn(top)
    if top.total:
        recipe.check(learned_figures(files))
    storage.remove(folder, check_folder(folder, recipe) - {RECIPE})
    order = {RECIPE: 0, DEFINITION: 2}
    for name in sorted(files, key=lambda name: order.get(name, 1)):
        storage.write(f"{folder}/{name}", files[name], folder)
    return folder


def check_folder(folder: str, recipe: Learner) -> set[str]:
    """The files of a tokenizer that was learned into the folder before. Any other tokenizer there is refused."""
    found = read_files(folder, {DEFINITION, *COMPANIONS})
    parent, _, last_name = folder.rpartition("/")
    is_of_an_output = last_name == TOKENIZER and storage.stamp(f"{parent}/{MANIFEST}") is not None
    was_learned = _has_figures(found) and not is_of_an_output
    in_the_way = found.keys() & (_NEVER_LEARNED - recipe.blank.keys()) if was_learned else found.keys()
    if in_the_way:
        raise SettingError(
            f"{folder}/{min(in_the_way)} is in the way of the vocabulary. Move it, or choose another folder."
        )
    return set(found)


def _has_figures(files: Mapping[str, bytes]) -> bool:
    try:
        return bool(learned_figures(files))
    except (ValueError, TypeError, AttributeError):
        return False
