"""The tokenizers by themselves."""

import itertools
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench import BERT, CORPORA, ENVIRON, GPT2, PROGRAMS, XLMR

FAMILIES = ("llama3", "llama4", "qwen2", "qwen3.5", "tekken", "deepseek", "llama2", "mistral", "gemma")


def exactness(bench):
    print("\nAgainst independent answers, on samples", flush=True)
    subprocess.run(bench.script("tests", "exactness.py", *map(bench.corpus, CORPORA)), check=True, env=ENVIRON)


def per_core(bench, tokenizer, corpus, peers):
    engines = {"tokenmill": "tokenmill"} | dict.fromkeys(peers, "newer")
    arguments = (bench.corpus(corpus), tokenizer / "tokenizer.json")
    commands = [bench.script(environment, "one_core.py", name, *arguments) for name, environment in engines.items()]
    rounds = [[bench.answer(command) for command in commands] for _ in range(bench.rounds)]
    speeds = map(statistics.median, zip(*rounds, strict=True))
    shown = ", ".join(f"{name} {speed:.0f}" for name, speed in zip(engines, speeds, strict=True))
    print(f"  {tokenizer.name} on {corpus}: {shown}", flush=True)


def one_core(bench):
    print("\nMB/s on one core")
    tokenizers = [bench.tokenizer(GPT2), *map(bench.family, FAMILIES)]
    for tokenizer, corpus in itertools.product(tokenizers, ("prose", "multilingual")):
        per_core(bench, tokenizer, corpus, ["gigatoken"])
    for tokenizer in (bench.tokenizer(GPT2), bench.family("llama3"), bench.family("qwen2")):
        per_core(bench, tokenizer, "code", ["gigatoken"])
    for name in (BERT, XLMR):
        per_core(bench, bench.tokenizer(name), "prose", ["tokenizers", "tokie"])


def calls(bench):
    print("\nSingle calls from Python, in times those of tokenizers 0.23")
    tokenizers = [
        bench.tokenizer(GPT2),
        *map(bench.family, ("llama3", "qwen2", "mistral")),
        *map(bench.tokenizer, (BERT, XLMR)),
    ]
    for tokenizer, corpus in itertools.product(tokenizers, ("prose", "multilingual")):
        ratios = bench.answer(bench.script("tests", "calls.py", bench.corpus(corpus), tokenizer))
        print(f"  {tokenizer.name} on {corpus}:", "; ".join(f"{call} {ratio}" for call, ratio in ratios.items()))


def loading(bench):
    program = """
import sys, time
from tokenmill import load_tokenizer
started = time.perf_counter()
load_tokenizer(sys.argv[1])
print(time.perf_counter() - started)
"""
    command = [bench.python("tokenmill"), "-c", program, bench.family("llama4")]
    bench.answer(command)
    with tempfile.TemporaryDirectory() as empty:
        kernels = ENVIRON.get("NUMBA_CACHE_DIR") or Path(
            ENVIRON.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tokenmill"
        )
        first = bench.answer(["env", f"XDG_CACHE_HOME={empty}", f"NUMBA_CACHE_DIR={kernels}", *command])
    later = statistics.median(bench.answer(command) for _ in range(bench.rounds))
    print(f"\nLoading Llama 4's 200,000 tokens: {first:.2f} s the first time, and {later:.2f} s later")


def vocabularies(bench):
    part = bench.linked("code-260MB", sorted(bench.corpus("code").iterdir())[:8])
    commands = {
        "tokenmill vocab": bench.job(part, {"kind": "words"}, "vocab"),
        "DuckDB": bench.peer("newer", "duckdb_words", part),
    }
    bench.race("Counting words, 260 MB of the code corpus", commands, against="DuckDB")

    def trainers(corpus):
        return {
            "tokenmill vocab": bench.job(corpus, {"kind": "bpe"}, "vocab"),
            "tokenizers 0.23": bench.peer("older", "tokenizers_trainer", corpus),
            "gigatoken": bench.peer("newer", "gigatoken_trainer", corpus),
        }

    bench.race("Training 32,000 BPE tokens, prose corpus", trainers(bench.corpus("prose")), against="gigatoken")
    first, unseen, *others = sorted(bench.corpus("prose").iterdir())
    program = """
import sys, peers, tokenmill
print(len(tokenmill.load_tokenizer(sys.argv[1]).encode("".join(peers.texts_of(sys.argv[2])))))
"""
    tokens = []
    for command, result in zip(
        trainers(bench.linked("seen", [first, *others])).values(), ("tokenizer", "."), strict=False
    ):
        bench.once(command)
        count = [bench.python("tokenmill"), "-c", program, bench.out / result, unseen]
        tokens.append(int(subprocess.check_output(count, cwd=PROGRAMS, env=ENVIRON)))
    print(f"  On unseen text, ours gives {tokens[0] / tokens[1]:.4f} times the tokens of the `tokenizers` trainer's")


SECTIONS = (exactness, one_core, calls, loading, vocabularies)
