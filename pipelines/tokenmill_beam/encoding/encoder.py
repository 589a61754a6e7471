"""From batches of documents to batches of ids."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.errors import DataError, RecordError
from tokenmill.kernels.arrays import Ragged, list_array, offsets_of, one_array, view
from tokenmill.kernels.spans import strings
from tokenmill.loading import loader
from tokenmill.shapes.completions import with_loss_on_completions
from tokenmill.shapes.encoded import Encoded
from tokenmill.spec import TokenizerSpec
from tokenmill.tokenizer import Tokenizer, already_built
from tokenmill.tokenizer_files import read_files
from tokenmill_beam.encoding.figures import count_commonest, count_of
from tokenmill_beam.encoding.spot_check import Checked, spot_check
from tokenmill_beam.records.batch import (
    EDGES,
    IDS,
    PAIR_IDS,
    PROMPT,
    QUERY,
    QUERY_IDS,
    TARGET,
    TARGET_IDS,
    TEXT,
    TEXT_PAIR,
    TEXTS,
    TRAINED,
    WORD_SIZES,
    WORDS,
    Batch,
)
from tokenmill_beam.settings.layout import LayoutSettings
from tokenmill_beam.sources.formats import Columns
from tokenmill_beam.sources.origins import naming_records
from tokenmill_beam.sources.reading.documents import Offload, in_place
from tokenmill_beam.sources.reading.pairs import one_row_a_pair
from tokenmill_beam.steps.encoding.arrangement import prompt_of, wrapping_of
from tokenmill_beam.store.counters import Counters
from tokenmill_beam.store.output import TOKENIZER, Output

_IDS_OF = {TEXT: IDS, QUERY: QUERY_IDS, TEXT_PAIR: PAIR_IDS, TARGET: TARGET_IDS}
_CHECKED_EVERY = 8
"""Batches, from a part's first."""


@dataclass(frozen=True)
class StoredTokenizer:
    """Stands for a tokenizer in a pipeline's graph, which stays small. Workers read the files from the output."""

    folder: str
    names: tuple[str, ...]
    options: TokenizerSpec
    key: str

    @classmethod
    def of(cls, tokenizer: Tokenizer, output: Output) -> "StoredTokenizer":
        spec = tokenizer.spec
        return cls((output.target / TOKENIZER).url, tuple(spec.files), replace(spec, files={}), spec.key)

    def load(self) -> Tokenizer:
        if built := already_built(self.key):
            return built
        spec = replace(self.options, files=read_files(self.folder, self.names))
        if spec.key != self.key:
            raise DataError(f"a worker did not find the job's tokenizer in {self.folder}. Can all workers reach it?")
        return loader.shared(spec)


def encode_batch(
    batch: Batch,
    tokenizer: Tokenizer | StoredTokenizer,
    layout: LayoutSettings | None = None,
    offload: Offload = in_place,
) -> Batch:
    """Replace the text by its ids. Only a record with an answer gets its special tokens here, as `layout` says."""
    layout = layout or LayoutSettings()
    encoding = _Encoding(batch, tokenizer, offload)
    table = one_row_a_pair(batch.table, encoding.counters)
    names = table.column_names
    with naming_records(table):
        if EDGES in names:
            columns = _with_flags(encoding.conversations(table))
        elif PROMPT in names:
            columns = _with_flags(encoding.completions(table, layout))
        elif WORDS in names:
            columns = encoding.words(one_array(table[WORDS]))
        elif layout.template:
            columns = encoding.prompted(table, layout.template)
        else:
            columns = {ids: encoding.texts(table[name]).to_arrow() for name, ids in _IDS_OF.items() if name in names}
    if TARGET_IDS in columns:
        encoding.counters.encoded -= len(columns[TARGET_IDS].flatten())  # They are labels, and not the rows' tokens.
    table = table.drop_columns([name for name in (*TEXTS, PROMPT, EDGES) if name in names])
    for name, column in columns.items():
        table = table.append_column(name, column)
    return replace(batch, table=table, counters=batch.counters.plus(encoding.counters))


def _with_flags(documents: Encoded) -> Columns:
    trained = np.ones(len(documents.ids.values), np.bool_) if documents.trained is None else documents.trained
    return {IDS: documents.ids.to_arrow(), TRAINED: list_array(trained.view(np.int8), documents.ids.offsets)}


class _Encoding:
    """Encodes the columns of one batch, checks some of them, and counts."""

    def __init__(self, batch: Batch, tokenizer: Tokenizer | StoredTokenizer, offload: Offload) -> None:
        self._tokenizer = _loaded(tokenizer)
        # Only a stored tokenizer is small enough to send with every batch.
        call = offload if self._tokenizer.engine.holds_gil and isinstance(tokenizer, StoredTokenizer) else in_place
        self._call = call
        self._sent = tokenizer
        self._seed = f"{batch.part.name} {batch.index}" if batch.index % _CHECKED_EVERY == 0 else None
        self.counters = Counters()

    def texts(self, column: pa.ChunkedArray) -> Ragged:
        texts = one_array(column)
        ids = self._encode(texts)
        self._account(self._tokenizer, texts, ids)
        self.counters.special_text += self._tokenizer.count_special_text(texts)
        return ids

    def completions(self, table: pa.Table, layout: LayoutSettings) -> Encoded:
        wholes = self.texts(table[TEXT])
        prompts = self._encode(one_array(table[PROMPT]))
        documents = with_loss_on_completions(
            prompts, wholes, wrapping_of(layout, self._tokenizer), self._tokenizer.spelled_size
        )
        self.counters.encoded += len(documents.ids.values) - len(wholes.values)
        return documents._replace(trained=None) if layout.train_on == "all" else documents

    def conversations(self, table: pa.Table) -> Encoded:
        from tokenmill.chat.encoder import Marked

        encoder = self._tokenizer.chat.encoder
        texts = one_array(table[TEXT])
        documents = encoder.encode(Marked(texts, Ragged.from_arrow(table[EDGES])))
        self._account(encoder, texts, documents.ids)
        return documents

    def words(self, words: pa.ListArray) -> Columns:
        """Each word is encoded as a text of its own, as `tokenizers` does with words."""
        first_words = offsets_of(np.diff(view(words.offsets, np.int32)))
        each = words.flatten()
        try:
            ids = self._encode(each)
            self._account(self._tokenizer, each, ids)
        except RecordError as error:
            raise RecordError(int(np.searchsorted(first_words, error.index, side="right")) - 1, error.reason) from None
        self.counters.special_text += self._tokenizer.count_special_text(pc.binary_join(words, strings([" "])[0]))
        sizes = list_array(ids.lengths.astype(np.int32), first_words)
        return {IDS: list_array(ids.values, ids.offsets[first_words]), WORD_SIZES: sizes}

    def prompted(self, table: pa.Table, template: str) -> Columns:
        """The query is encoded among the prompt's words, since tokens may cross its ends."""
        from tokenmill.chat.markup import ALIAS

        prompt = prompt_of(template, self._tokenizer)
        chat = self._tokenizer.chat
        if (index := pc.match_substring(table[QUERY], ALIAS).index(True).as_py()) >= 0:
            raise RecordError(index, "its query holds the noncharacters U+FDD0 U+FDEF, which mark a prompt's tokens")
        before, after, space, nothing = strings([*map(chat.with_aliases, prompt[:2]), prompt.before_document, ""])
        heads = one_array(pc.binary_join_element_wise(before, table[QUERY], after, nothing))
        head_ids = chat.encoder.ids_of(heads)
        self._account(chat.encoder, heads, head_ids)
        documents = self.texts(pc.binary_join_element_wise(space, table[TEXT], nothing))
        return {QUERY_IDS: head_ids.to_arrow(), IDS: documents.to_arrow()}

    def _encode(self, texts: pa.Array) -> Ragged:
        return self._call(texts.nbytes, _encode, self._sent, texts)

    def _account(self, encoder: Checked, texts: pa.Array, ids: Ragged) -> None:
        if self._seed is not None:
            self.counters.checked_bytes += spot_check(encoder, texts, ids, self._seed)
        self.counters.encoded += len(ids.values)
        if self._tokenizer.unk_id is not None:
            self.counters.unknown += count_of(self._tokenizer.unk_id, ids)
        count_commonest(ids, self.counters)


def _loaded(tokenizer: Tokenizer | StoredTokenizer) -> Tokenizer:
    return tokenizer.load() if isinstance(tokenizer, StoredTokenizer) else tokenizer


def _encode(tokenizer: Tokenizer | StoredTokenizer, texts: pa.Array) -> Ragged:
    return _loaded(tokenizer).engine.encode(texts)
