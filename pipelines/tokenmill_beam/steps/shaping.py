"""What a job's records are made into before they are encoded. It depends on the tokenizer, and on the first records."""

import contextlib
import datetime
from dataclasses import replace

from tokenmill.chat.messages import is_conversation
from tokenmill.errors import SettingError, TokenmillError
from tokenmill.tokenizer import Tokenizer
from tokenmill_beam.job.schema import Job
from tokenmill_beam.job.values import JobError
from tokenmill_beam.sources.batch import COMPLETION, PROMPT
from tokenmill_beam.sources.corpus import Corpus
from tokenmill_beam.sources.formats import Composing
from tokenmill_beam.store.manifest import read_manifest
from tokenmill_beam.store.output import Output
from tokenmill_beam.store.state import read_state

_CHAT_KEYS = ("tokenizer.chat_options", "tokenizer.chat_date", "input.tools", "input.system")


def shaped(job: Job, corpus: Corpus, tokenizer: Tokenizer, output: Output) -> tuple[Job, Corpus]:
    """The job comes back with its date, if its chat template prints one."""
    if not job.input.has_answers:
        return job, corpus
    from tokenmill_beam.sources.dialogues import JoinedTexts, RenderedChats

    plain = _plain_texts(corpus) if job.input.prompt else frozenset()
    if plain == {PROMPT, COMPLETION} and job.tokenizer.chat_template is None:
        _check_plain(job)
        return job, _with(corpus, JoinedTexts())
    if job.layout.prepend_bos is not None:
        raise JobError("layout.prepend_bos", "does not apply to conversations, whose template writes any begin token")
    assert job.layout.train_on is not None
    try:
        prints_date = any("strftime_now" in source for source in tokenizer.chat.templates.values())
        date = job.tokenizer.chat_date or (_date_of(output) if prints_date else None)
        spec = tokenizer.chat_spec(job.tokenizer.chat_options, date, job.layout.train_on)
    except SettingError as error:
        raise JobError(f"tokenizer.{error.setting}", str(error)) from error
    dated = job.model_copy(update={"tokenizer": job.tokenizer.model_copy(update={"chat_date": date})})
    return dated, _with(corpus, RenderedChats(spec, plain))


def _with(corpus: Corpus, composing: Composing) -> Corpus:
    return replace(corpus, spec=replace(corpus.spec, composing=composing))


def _plain_texts(corpus: Corpus) -> frozenset[str]:
    """Which of the prompt and the completion are texts, and not messages or the JSON of messages."""
    roles = {name: corpus.spec.roles[name] for name in (PROMPT, COMPLETION)}
    spec = replace(corpus.spec, roles={name: role for name, role in roles.items() if role not in corpus.spec.loose})
    tables = list(replace(corpus, spec=spec).first_records())
    plain = set()
    for name in spec.roles:
        texts = [text for table in tables for text in table[name].to_pylist()]
        if 2 * sum(is_conversation(text) for text in texts if text.lstrip().startswith("[")) <= len(texts):
            plain.add(name)
    return frozenset(plain)


def _check_plain(job: Job) -> None:
    for key in _CHAT_KEYS:
        section, name = key.split(".")
        if getattr(getattr(job, section), name):
            advice = "To make them messages, set tokenizer.chat_template: default"
            raise JobError(key, f"only applies to conversations, and the prompts and completions are texts. {advice}")


def _date_of(output: Output) -> datetime.date:
    """That of any earlier run into the folder, so that a resumed or repeated job stays the same job."""
    identity = read_state(output).identity
    earlier = identity.job if identity else None
    with contextlib.suppress(TokenmillError):  # What is wrong with the manifest is for the look at the output to say.
        if earlier is None and (manifest := read_manifest(output.url)):
            earlier = manifest.job
    date = (earlier or {}).get("tokenizer", {}).get("chat_date")
    return datetime.date.fromisoformat(date) if date else datetime.date.today()
