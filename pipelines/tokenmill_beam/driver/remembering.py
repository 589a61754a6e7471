"""Taking up the memory of an earlier append, and leaving one for the next."""

from importlib.metadata import version

from tokenmill import storage
from tokenmill_beam.driver.attempt import Attempt
from tokenmill_beam.driver.stages import corpus_facts
from tokenmill_beam.store.checkpoints import CHECKPOINT_NAME
from tokenmill_beam.store.ledger import Ledger
from tokenmill_beam.store.memory import OF_A_PART, Memory, Remembered

_RECALLS = "recalls"
"""A file in an attempt's folder, which says that its checkpoints rest on the memory."""


def recall(run: Attempt, earlier: Ledger) -> Memory:
    """The output's memory, or an empty one if that can't be used."""
    output = run.claim.output
    remembered = earlier.remembered
    if remembered and remembered.key == _key(run) and remembered.is_whole(output):
        output.work.write(_RECALLS, b"")
        return Memory(output, earlier.next_task, remembered.corpus_size)
    if output.work.read(_RECALLS) is not None:
        storage.remove(output.work.url, filter(CHECKPOINT_NAME.fullmatch, output.work.listing()))
        storage.remove(output.work.url, [_RECALLS])
    return Memory(output)


def remember(run: Attempt, recalled: Memory, earlier: Ledger, ledger: Ledger) -> Remembered | None:
    """Store what the append's stages have left for the next, beside what still holds of the earlier memory."""
    memory = Memory(run.claim.output, ledger.next_task)
    before = earlier.remembered.files if earlier.remembered and recalled.end else []
    files = [file for file in before if file.path.endswith(OF_A_PART)]
    for stage, made in run.temporaries():
        files += memory.add(stage.group, stage.folder, made)
    files.sort(key=lambda file: file.path)
    return Remembered(key=_key(run), corpus_size=corpus_facts(run.plan).size, files=files) if files else None


def _key(run: Attempt) -> str:
    """What a memory must have been made with. A release may hash otherwise, and a second split lengthens signatures."""
    return f"{version('tokenmill')} {corpus_facts(run.plan).may_share_split_keys}"
