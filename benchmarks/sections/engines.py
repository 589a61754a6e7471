"""The tokenizers by themselves."""

import itertools
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench import BERT, CORPORA, ENVIRON, GPT2, XLMR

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


def trainers(bench):
    for name, size in (("code", 32_000), ("code", 128_000), ("multilingual", 32_000), ("multilingual", 128_000)):
        corpus, plain = bench.corpus(name), bench.work / f"{name}-as-text"
        if not plain.exists():
            subprocess.run(bench.script("newer", "peers.py", "as_plain_text", corpus, "", plain), check=True)
        commands = {
            "gigabpe": _trainer(bench, "newer", "gigabpe", plain, size),
            "gigatoken": _trainer(bench, "newer", "gigatoken", corpus, size),
            "tokenmill vocab": bench.job(corpus, {"kind": "bpe", "max_size": size}, "vocab"),
        }
        if size == 32_000:
            commands["tokenizers 0.23"] = _trainer(bench, "older", "tokenizers", corpus, size)
        bench.race(f"Training {size:,} BPE tokens, {name} corpus", commands, once=["tokenizers 0.23", "gigatoken"])


def _trainer(bench, environment, name, corpus, size):
    return bench.script(environment, "peers.py", f"{name}_trainer", corpus, str(size), bench.out)


def compression(bench):
    """What `tokenizers`' trainer, and a sample of the pieces, make of records that training never saw."""
    for name in ("multilingual", "code"):
        print(f"\nBytes for each token of unseen text, with 32,000 tokens, {name} corpus")
        seen, unseen = bench.work / "seen", bench.work / "unseen"
        _hold_out(sorted(bench.corpus(name).iterdir())[:: 4 if name == "code" else 1], seen, unseen)
        commands = {
            f"max_pieces: {most}": bench.job(seen, {"kind": "bpe", "max_pieces": most}, "vocab")
            for most in ("700MB", "4MB", "2MB", "1MB")
        }
        commands["tokenizers 0.23"] = _trainer(bench, "older", "tokenizers", seen, 32_000)
        for title, command in commands.items():
            bench.once(command)
            made = bench.out / "tokenizer" if title.startswith("max_pieces") else bench.out
            job = bench.job(unseen, command="compare", output={"path": bench.work / "unused"})
            [result] = bench.answer([*job, made, "--json"])["results"]
            print(f"  {title:<42} {result['bytes_per_token']:.4f}")


def _hold_out(files, seen, unseen):
    for folder in (seen, unseen):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    for file in files:
        lines = file.read_bytes().splitlines(keepends=True)
        (unseen / file.name).write_bytes(b"".join(lines[::10]))
        del lines[::10]
        (seen / file.name).write_bytes(b"".join(lines))


SECTIONS = (exactness, one_core, calls, loading, vocabularies, trainers, compression)
