"""The scripts that people would write with other tools: peers.py NAME CORPUS TOKENIZER_JSON_OR_SIZE OUT."""

import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORES = 2
# The fastest settings that we found for pyarrow on ids.
PARQUET = {
    "compression": "zstd",
    "use_dictionary": False,
    "write_statistics": False,
    "column_encoding": "BYTE_STREAM_SPLIT",
}
WORDS = r"[\p{L}\p{M}\p{N}'’-]+|\S"


def texts_of(file):
    with open(file, "rb") as lines:
        return [json.loads(line)["text"] for line in lines]


def write_ids(path, values, offsets):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"input_ids": pa.ListArray.from_arrays(offsets.astype("int32"), values)}), path, **PARQUET)


def gigatoken_files(files, tokenizer, out):
    import gigatoken

    engine = gigatoken.Tokenizer(tokenizer)
    with ThreadPoolExecutor(CORES) as writers:
        writing = []
        for file in files:
            rows = engine.encode_files(gigatoken.JsonlFileSource([file], field="text")).layout
            ids = rows.content.data.view("int32")
            writing.append(writers.submit(write_ids, out / f"{file.stem}.parquet", ids, rows.offsets.data))
        for written in writing:
            written.result()


def _rows_by_gigatoken(files, tokenizer):
    """The ids of each file, as an Arrow array."""
    import gigatoken
    import pyarrow as pa

    engine = gigatoken.Tokenizer(tokenizer)
    for file in files:
        rows = engine.encode_files(gigatoken.JsonlFileSource([file], field="text")).layout
        yield pa.LargeListArray.from_arrays(rows.offsets.data, rows.content.data.view("int32"))


def _write_chosen(choices, out):
    """Each is an array of rows, and the indices of those that make a shard."""

    def write(number, rows, indices):
        chosen = rows.take(indices)
        write_ids(out / f"{number}.parquet", chosen.values, chosen.offsets.to_numpy())

    with ThreadPoolExecutor(CORES) as writers:
        for written in [writers.submit(write, number, *choice) for number, choice in enumerate(choices)]:
            written.result()


def gigatoken_exact(files, tokenizer, out):
    """It keeps the first record with each hash of ids, and holds all hashes in memory."""
    import numpy as np
    import xxhash

    seen = set()

    def firsts(rows):
        documents = np.split(rows.values.to_numpy(), rows.offsets.to_numpy()[1:-1])
        for index, digest in enumerate(map(xxhash.xxh3_128_digest, documents)):
            if digest not in seen:
                seen.add(digest)
                yield index

    _write_chosen(((rows, list(firsts(rows))) for rows in _rows_by_gigatoken(files, tokenizer)), out)


def gigatoken_rensa(files, tokenizer, out):
    """MinHash over runs of five ids. It drops whatever shares a band with an earlier record, without comparing them."""
    import numpy as np
    import rensa

    index = rensa.RMinHashLSH(0.8, 128, 8)

    def choices():
        done = 0
        for rows in _rows_by_gigatoken(files, tokenizer):
            ids = rows.values.to_numpy().view(np.uint32)
            runs = ids.astype(np.uint64)
            for step in range(1, 5):
                runs *= np.uint64(0x9E3779B97F4A7C15)
                runs[:-step] += ids[step:]
            offsets = rows.offsets.to_numpy().astype(np.uint64)
            digests = rensa.RMinHash.digest_matrix_from_flat_token_hashes(runs, offsets, 128, 0)
            are_copies = np.array(index.insert_matrix_and_query_duplicate_flags(digests, done))
            done += len(rows)
            yield rows, np.flatnonzero(~are_copies)

    _write_chosen(choices(), out)


def gigatoken_mixture(files, tokenizer, out):
    """Equal tokens from three sources, shuffled. It holds all ids in memory."""
    import numpy as np
    import pyarrow as pa

    rng = np.random.default_rng(0)
    by_file = list(_rows_by_gigatoken(files, tokenizer))
    source_of = np.repeat(np.arange(len(files)) % 3, list(map(len, by_file)))
    rows = pa.concat_arrays(by_file)
    lengths = np.diff(rows.offsets.to_numpy())
    share = np.bincount(source_of, lengths).min()
    chosen = []
    for source in range(3):
        order = rng.permutation(np.flatnonzero(source_of == source))
        chosen.append(order[np.cumsum(lengths[order]) <= share])
    shuffled = rng.permutation(np.concatenate(chosen))
    _write_chosen(((rows, indices) for indices in np.array_split(shuffled, len(files))), out)


def tokenizers_threads(files, tokenizer, out):
    import numpy as np
    import tokenizers

    tokenizers.set_max_threads(CORES)
    engine = tokenizers.Tokenizer.from_file(tokenizer).compile()

    def convert(file):
        rows = [np.from_dlpack(row.ids_dlpack) for row in engine.encode_batch(texts_of(file))]
        ids = np.concatenate(rows).astype("int32")
        write_ids(out / f"{file.stem}.parquet", ids, np.cumsum([0, *map(len, rows)]))

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(convert, files))


@functools.cache
def _batch_encoder(tokenizer):
    import tokenizers

    engine = tokenizers.Tokenizer.from_file(tokenizer)
    return engine.compile().encode_batch if hasattr(engine, "compile") else engine.encode_batch_fast


def _encode_column(batch, tokenizer):
    return {"input_ids": [row.ids for row in _batch_encoder(tokenizer)(batch["text"])]}


def datasets_map(files, tokenizer, out):
    import datasets

    dataset = datasets.Dataset.from_json(list(map(str, files)), cache_dir=str(out / "cache"))
    options = {"batched": True, "num_proc": CORES, "remove_columns": dataset.column_names}
    dataset.map(_encode_column, fn_kwargs={"tokenizer": tokenizer}, **options).to_parquet(out / "data.parquet")


def datatrove_tokenizer(files, tokenizer, out):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    step = DocumentTokenizer(str(out), tokenizer, eos_token="<|endoftext|>", shuffle_documents=False, batch_size=1000)
    pipeline = [JsonlReader(str(files[0].parent)), step]
    LocalPipelineExecutor(pipeline, tasks=len(files), workers=CORES, logging_dir=str(out / "logs")).run()


def datatrove_minhash(files, tokenizer, out):
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    writer = JsonlWriter(str(out / "kept"), compression=None)
    run_stages(minhash_stages(JsonlReader(str(files[0].parent)), len(files), writer, out), out)


def minhash_stages(reader, tasks, writer, out):
    """datatrove's four stages, with their default settings."""
    from datatrove.pipeline.dedup import minhash

    config = minhash.MinhashConfig()
    signatures, buckets, removals = (str(out / name) for name in ("signatures", "buckets", "removals"))
    return [
        ([reader, minhash.MinhashDedupSignature(signatures, config)], tasks),
        ([minhash.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(buckets, removals, config=config)], 1),
        ([reader, minhash.MinhashDedupFilter(removals), writer], tasks),
    ]


def run_stages(stages, out):
    from datatrove.executor import LocalPipelineExecutor

    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=CORES, logging_dir=str(out / f"logs-{number}")).run()


def duckdb_words(files, tokenizer, out):
    import duckdb

    words = "SELECT unnest(regexp_extract_all(text, $1)) AS word FROM read_ndjson($2, maximum_object_size = 100000000)"
    query = f"SELECT word, count(*) AS n FROM ({words}) GROUP BY word ORDER BY n DESC, word"
    duckdb.execute(f"COPY ({query}) TO '{out}/words.parquet'", [WORDS, list(map(str, files))])


def tokenizers_trainer(files, size, out):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    engine = Tokenizer(models.BPE())
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"special_tokens": ["<|endoftext|>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(vocab_size=int(size), min_frequency=2, show_progress=False, **options)
    engine.train_from_iterator((text for file in files for text in texts_of(file)), trainer)
    engine.save(str(out / "tokenizer.json"))


def gigatoken_trainer(files, size, out):
    import gigatoken

    gigatoken.train_bpe(gigatoken.JsonlFileSource(files, field="text"), int(size), ["<|endoftext|>"])


def gigabpe_trainer(files, size, out):
    """It reads plain text, and is given that."""
    import gigabpe

    options = {"pretokenizer": "bytelevel", "special_tokens": ["<|endoftext|>"], "min_frequency": 2}
    gigabpe.train_tokenizer(list(map(str, files)), vocab_size=int(size), output=str(out / "tokenizer.json"), **options)


def as_plain_text(files, _, out):
    for file in files:
        (out / f"{file.stem}.txt").write_text("\n".join(texts_of(file)))


def trl_preparation(files, tokenizer, out):
    """What SFTTrainer does before its first step, for a loss on the answers."""
    import datasets
    import transformers
    import trl

    rows = datasets.load_dataset("json", data_files=list(map(str, files)), cache_dir=out, split="train")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    options = {"assistant_only_loss": True, "max_length": None, "dataset_num_proc": CORES}
    config = trl.SFTConfig(out, use_cpu=True, bf16=False, **options)
    trl.SFTTrainer(
        model, config, train_dataset=rows, processing_class=transformers.AutoTokenizer.from_pretrained(tokenizer)
    )


if __name__ == "__main__":
    name, corpus, tokenizer_file, folder = sys.argv[1:]
    Path(folder).mkdir()
    globals()[name](sorted(Path(corpus).iterdir()), tokenizer_file, Path(folder))
