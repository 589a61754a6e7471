"""Whole jobs on plain text, from start-up on."""

import itertools
import subprocess
import tempfile

from bench import GPT2, XLMR

GIGATOKEN = "gigatoken script"


def against_gigatoken(bench, corpus, tokenizers):
    for name, tokenizer in tokenizers.items():
        commands = {
            GIGATOKEN: bench.peer("newer", "gigatoken_files", bench.corpus(corpus), tokenizer),
            "tokenmill": bench.job(bench.corpus(corpus), tokenizer),
        }
        bench.race(f"{name}, {corpus} corpus, to Parquet", commands)


def code(bench):
    against_gigatoken(
        bench, "code", {"Llama 3": bench.family("llama3"), "Qwen 2": bench.family("qwen2"), "GPT-2": GPT2}
    )
    corpus = bench.corpus("code")
    ids = bench.work / "code-ids"
    stream = bench.work / "code.jsonl.zst"
    if not ids.exists():
        bench.once(bench.job(corpus, output={"path": ids, "format": "arrow"}))
    if not stream.exists():
        subprocess.run(bench.script("tokenmill", "awkward_corpora.py", "one_stream", stream, corpus), check=True)
    commands = {
        "tokenmill": bench.job(corpus),
        "only reading, and writing the same ids": bench.script("tokenmill", "floor.py", corpus, ids, bench.out),
        "as one .zst file": bench.job(stream),
    }
    bench.race("GPT-2, code corpus", commands)


def prose(bench):
    families = {"Llama 3": bench.family("llama3"), "Mistral": bench.family("mistral"), "GPT-2": GPT2}
    against_gigatoken(bench, "prose", families)
    corpus = bench.corpus("prose")
    slow = {
        "datasets.map, tokenizers 0.23": bench.peer("older", "datasets_map", corpus),
        "datatrove, tokenizers 0.23": bench.peer("older", "datatrove_tokenizer", corpus),
    }
    commands = {
        "tokenmill": bench.job(corpus),
        "datasets.map, tokenizers 1.x": bench.peer("newer", "datasets_map", corpus),
    }
    bench.race("GPT-2, prose corpus", commands | slow, once=slow)
    commands = {
        "tokenizers 1.x script, two threads": bench.peer("newer", "tokenizers_threads", corpus, XLMR),
        "tokenmill": bench.job(corpus, XLMR),
        "tokenmill, windows of 512": bench.job(
            corpus, XLMR, input={"query": "id", "document": "text"}, layout={"kind": "windows", "length": 512}
        ),
    }
    bench.race("XLM-R, prose corpus", commands)


def formats(bench):
    for records, in_lines in (("documents", 0), ("lines", 1)):
        commands = {
            name: bench.job(bench.derived(f"{records}-{name}", f"as_{name}", bench.corpus("prose"), in_lines))
            for name in ("jsonl", "csv", "json")
        }
        bench.race(f"GPT-2, the prose corpus's {records} as one file", commands)


def outputs(bench):
    outputs = {
        "megatron": {"format": "megatron"},
        "tokens": {"format": "tokens"},
        "tokens, for OLMo-core": {"trainer": "olmo-core"},
        "mds": {"format": "mds"},
        "litdata": {"format": "litdata"},
        "parquet": {},
        "megatron, joined into 4 shards": {"format": "megatron", "max_shards": 4},
        "parquet, joined into 4 shards": {"max_shards": 4},
    }
    tokenizers = {"GPT-2": (GPT2, {}), "Llama 3": (bench.family("llama3"), {"eos_token": "<|end_of_text|>"})}
    for corpus, (name, (tokenizer, layout)) in itertools.product(("code", "prose"), tokenizers.items()):
        commands = {
            title: bench.job(bench.corpus(corpus), tokenizer, layout=layout, output=keys)
            for title, keys in outputs.items()
        }
        bench.race(f"{name}, {corpus} corpus, in each format", commands)


def start_up(bench):
    ten_lines = bench.job(bench.ten_lines)
    commands = {
        "import apache_beam": [bench.python("tokenmill"), "-c", "import apache_beam"],
        "ten lines, GPT-2": ten_lines,
        "ten lines, Llama 3": bench.job(bench.ten_lines, bench.family("llama3")),
        "tokenmill --help": [ten_lines[0], "--help"],
    }
    bench.race("Start-up", commands)
    print("\nThe first run on a machine, ten lines")
    tokenizers = {"GPT-2": GPT2, "Llama 3": bench.family("llama3"), "XLM-R": XLMR, "trained BPE": {"kind": "bpe"}}
    for name, tokenizer in tokenizers.items():
        with tempfile.TemporaryDirectory() as empty:
            caches = (f"{variable}={empty}" for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"))
            cold = bench.once(["env", *caches, *bench.job(bench.ten_lines, tokenizer)])
        print(f"  {name}: {cold.seconds:.1f} s", flush=True)


_PLACES = {
    "the engine's kernel": "kernels/cache.py",
    "Parquet pages": "shards/parquet/",
    "JSON": "json/lines.py",
    "reading": "text_blocks.py",
    "checksums": "sha256 (",
    "imports": "<frozen importlib",
    "the spot check": "spot_check.py",
    "loading the tokenizer and its reference": "head_start.py",
    "the report's figures": "figures.py",
}


def profile(bench):
    for corpus, (name, tokenizer) in itertools.product(
        ("code", "prose"), {"Llama 3": bench.family("llama3"), "GPT-2": GPT2}.items()
    ):
        stacks = sampled(bench, bench.job(bench.corpus(corpus), tokenizer))
        print(f"\nWhere the processor's time goes, {name} on the {corpus} corpus")
        for place, mark in _PLACES.items():
            share = sum(count for stack, count in stacks if mark in stack) / sum(count for _, count in stacks)
            print(f"  {place}: {share:.1%}")


def sampled(bench, command):
    """Each stack, and how often it was seen."""
    spy = bench.python("tokenmill").with_name("py-spy")
    stacks = bench.work / "stacks"
    bench.once([spy, "record", "--nonblocking", "-f", "raw", "-r", "200", "-o", stacks, "--", *command], check=False)
    lines = (line.rpartition(" ") for line in stacks.read_text().splitlines())
    return [(stack, int(count)) for stack, _, count in lines]


SECTIONS = (code, prose, formats, outputs, start_up, profile)
