"""Run the benchmarks. Needs Debian for the corpora, and sets up its own environments."""

import argparse
import itertools
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench import BERT, CORPORA, ENVIRON, GPT2, HERE, XLMR, Bench, goal

FAMILIES = ("llama3", "llama4", "qwen2", "qwen3.5", "tekken", "deepseek", "llama2", "mistral", "gemma")


def exactness(bench):
    print("\nAgainst independent answers, on samples", flush=True)
    subprocess.run(bench.script("tests", "exactness.py", *map(bench.corpus, CORPORA)), check=True, env=ENVIRON)


def per_core(bench, tokenizer, corpus, peers):
    """Our median MB/s as a multiple of each peer's."""
    engines = {"tokenmill": "tokenmill"} | dict.fromkeys(peers, "newer")
    arguments = (bench.corpus(corpus), tokenizer / "tokenizer.json")
    commands = [bench.script(environment, "one_core.py", name, *arguments) for name, environment in engines.items()]
    rounds = [[bench.answer(command) for command in commands] for _ in range(bench.rounds)]
    ours, *theirs = speeds = list(map(statistics.median, zip(*rounds, strict=True)))
    shown = ", ".join(f"{name} {speed:.0f}" for name, speed in zip(engines, speeds, strict=True))
    print(f"\n{tokenizer.name} on {corpus}, MB/s on one core: {shown}")
    return [ours / speed for speed in theirs]


def bpe(bench):
    tokenizers = [bench.tokenizer(GPT2), *map(bench.family, FAMILIES)]
    for tokenizer, corpus in itertools.product(tokenizers, ("prose", "multilingual")):
        [gigatoken] = per_core(bench, tokenizer, corpus, ["gigatoken"])
        print(f"  {gigatoken:.2f} times gigatoken", flush=True)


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


def chat(bench):
    folder = bench.work / "chats"
    if not folder.exists():
        subprocess.run(bench.script("tests", "make_chats.py", bench.corpus("prose"), folder), check=True, env=ENVIRON)
    tokenizer = folder / "tokenizer"
    commands = {
        "tokenmill": bench.job(folder / "messages", tokenizer, input={"messages": "messages"}),
        "tokenmill, as plain documents": bench.job(folder / "plain", tokenizer),
        "TRL": bench.script("tests", "peers.py", "trl_preparation", folder / "messages", tokenizer, bench.out),
    }
    bench.once(commands["tokenmill"])
    ours, plain, theirs = bench.race("Qwen 3's template, prose as messages of 500 characters", commands, ["TRL"])
    print(
        f"  {ours.seconds / plain.seconds:.2f} times the plain job, {ours.seconds / theirs.seconds:.3f} of TRL's time"
    )


def supervised(bench):
    folder = bench.work / "supervised"
    if not folder.exists():
        subprocess.run(bench.script("tokenmill", "make_tasks.py", bench.corpus("prose"), folder), check=True)
    jobs = {
        "plain": bench.job(folder / "plain", BERT),
        "pairs": bench.job(folder / "pairs", BERT, input={"text_pair": "other"}),
        "targets": bench.job(folder / "pairs", BERT, input={"target": "other"}),
        "tags": bench.job(folder / "tags", BERT, input={"words": "words", "tags": "tags", "classes": ["O", "NAME"]}),
        "tags, finding the classes": bench.job(folder / "tags", BERT, input={"words": "words", "tags": "tags"}),
        "plain, as large a file as the tags": bench.job(folder / "plain-as-tags", BERT),
    }
    for command in jobs.values():
        bench.once(command)
    plain, *others, larger = bench.race("BERT, prose as passages of 100 words", jobs)
    for name, timing in zip(list(jobs)[1:], others, strict=False):
        same_bytes = larger if name.startswith("tags") else plain
        print(f"  {name}: {timing.seconds / same_bytes.seconds:.2f} times the plain job on as many bytes")


def code(bench):
    corpus, ids, stream = bench.corpus("code"), bench.work / "code-ids", bench.work / "code.jsonl.zst"
    if not ids.exists():
        bench.once(bench.job(corpus, output={"path": ids, "format": "arrow"}))
    if not stream.exists():
        subprocess.run(bench.script("tokenmill", "awkward_corpora.py", "one_stream", stream, corpus), check=True)
    commands = {
        "tokenmill": bench.job(corpus),
        "gigatoken script": bench.peer("newer", "gigatoken_files", corpus),
        "floor: read, and write the same ids": bench.script("tokenmill", "floor.py", corpus, ids, bench.out),
        "tokenmill, one worker": bench.job(corpus, runner={"workers": 1}),
        "tokenmill, one .zst file": bench.job(stream),
        "tokenmill, ten lines": bench.job(bench.ten_lines),
        "tokenmill --help": [bench.job(corpus)[0], "--help"],
        "tokenmill, four copies": bench.job(bench.copies("code", 4)),
    }
    timings = bench.race("GPT-2, code corpus, JSONL to Parquet", commands, ["tokenmill, four copies"])
    ours, theirs, _, alone, _, start, usage, larger = timings
    goal("share of the gigatoken script's time", ours.seconds / theirs.seconds, most=0.75)
    goal("GB", ours.gigabytes, most=1)
    goal("GB on four copies", larger.gigabytes, most=1)
    goal(
        "two workers against one, past start-up",
        (alone.seconds - start.seconds) / (ours.seconds - start.seconds),
        least=1.8,
    )
    goal("seconds for ten lines", start.seconds, most=3)
    goal("seconds for --help", usage.seconds, most=0.3)


def profile(bench):
    def sampled(*options):
        spy, stacks = bench.python("tokenmill").with_name("py-spy"), bench.work / "stacks"
        bench.once(
            [
                spy,
                "record",
                "--nonblocking",
                "-f",
                "raw",
                "-r",
                "200",
                "-o",
                stacks,
                *options,
                "--",
                *bench.job(bench.corpus("code")),
            ],
            check=False,
        )
        return [
            (stack, int(count))
            for stack, _, count in (line.rpartition(" ") for line in stacks.read_text().splitlines())
        ]

    def share(stacks, mark):
        return 100 * sum(count for stack, count in stacks if mark in stack) / sum(count for _, count in everything)

    everything, holding = sampled(), sampled("--gil")
    print("\nWhere the time goes, GPT-2 on the code corpus")
    places = {
        "BPE kernel": "kernels/cache.py",
        "Parquet pages": "shards/parquet/",
        "JSON": "json/lines.py",
        "reading": "text_blocks.py",
    }
    for name, mark in (places | {"checksums": "sha256 (", "imports": "<frozen importlib"}).items():
        print(f"  {name}: {share(everything, mark):.1f}%")
    goal("% for the spot check", share(everything, "spot_check.py"), most=3)
    goal("% for the report's figures", share(everything, "figures.py") + share(everything, "report/"), most=5)
    steady = [(stack, count) for stack, count in holding if "spot_check.py" not in stack or "library" not in stack]
    steady = [
        (stack, count) for stack, count in steady if "_compile_for_args" not in stack and "importlib" not in stack
    ]
    goal(
        "% of the workers' time that holds the GIL",
        100 * share(steady, "do_fns.py") / share(everything, "do_fns.py"),
        most=3,
    )


def compiling(bench):
    print("\nFirst run with no compiled kernels, ten lines")
    for name, tokenizer in (("GPT-2", GPT2), ("XLM-R", XLMR), ("trained BPE", {"kind": "bpe"})):
        command = bench.job(bench.ten_lines, tokenizer)
        with tempfile.TemporaryDirectory() as empty:
            cold = bench.once(["env", f"NUMBA_CACHE_DIR={empty}", *command])
        goal(f"seconds to compile for {name}", cold.seconds - bench.once(command).seconds, most=20)


def growth(bench):
    """Each case runs at two sizes, ten times apart."""
    prose = bench.corpus("prose")

    def sized(title, shape, sizes, *arguments, **sections):
        for size in sizes:
            timing = bench.once(bench.job(bench.derived(f"{shape}-{size}", shape, prose, size), *arguments, **sections))
            print(f"  {title}, {size:,}: {timing.seconds:.1f} s, {timing.gigabytes:.2f} GB", flush=True)

    print("\nGrowth, with start-up included")
    engines = {"GPT-2": GPT2, "BERT": BERT, "XLM-R": XLMR}
    engines |= {name: bench.family(name) for name in ("llama3", "qwen2", "mistral")}
    engines |= {kind: {"kind": kind} for kind in ("bpe", "words", "chars")}
    for name, engine in engines.items():
        bench.once(bench.job(bench.ten_lines, engine))
        sized(f"{name}, bytes in one document", "one_document", (10**7, 10**8), engine)
        sized(f"{name}, bytes of one character", "one_character", (10**6, 10**7), engine)
    sized("tiny files", "tiny_files", (10**4, 10**5))
    sized("bad records", "bad_records", (2 * 10**5, 2 * 10**6), input={"on_bad_record": "skip"})
    vocabulary = {"kind": "words", "max_size": 50_000}
    sized("distinct words", "distinct_words", (10**7, 10**8), vocabulary, "vocab", output={"shard_size": "4MB"})


def shards(bench):
    corpus = bench.derived("first-16MB", "first_bytes", bench.corpus("prose"), 16 * 10**6)
    commands = {}
    for count, seed in itertools.product((100, 10_000), (None, 1)):
        output = {"shard_size": 16 * 10**6 // count, "shuffle_seed": seed}
        commands[f"{count:,} shards{', shuffled' if seed else ''}"] = bench.job(corpus, output=output)
    few, few_shuffled, many, many_shuffled = (one.seconds for one in bench.race("16 MB of prose", commands, commands))
    print(f"  The shuffle adds {few_shuffled - few:.1f} s to 100 shards, and {many_shuffled - many:.1f} s to 10,000")


def cores(bench):
    corpus = bench.copies("code", 4)
    commands = {
        "ten lines": bench.job(bench.ten_lines),
        "one worker": bench.job(corpus, runner={"workers": 1}),
        "two threads": bench.job(corpus, runner={"workers": 2}),
        "two processes": bench.job(corpus, runner={"workers": 2, "processes": 2}),
    }
    start, one, threads, processes = (
        timing.seconds for timing in bench.race("Four copies of the code corpus", commands)
    )
    print(f"  Past start-up, two threads give {(one - start) / (threads - start):.2f} times one worker")
    print(f"  and two processes {(one - start) / (processes - 2 * start):.2f}, past their own start-up too")
    shutil.rmtree(bench.out)
    serial, total = bench.answer(bench.script("tokenmill", "serial_share.py", commands["two processes"][-1]))
    share = serial / total
    print(f"  {serial:.2f} of {total:.1f} core-seconds are the launcher's, past start-up: {share:.2%}")
    print(f"  That allows {1 / (share + (1 - share) / 64):.0f} times on 64 cores")


def prose(bench):
    corpus = bench.corpus("prose")
    slow = {
        "datasets.map, tokenizers 0.23": bench.peer("older", "datasets_map", corpus),
        "datatrove, tokenizers 0.23": bench.peer("older", "datatrove_tokenizer", corpus),
    }
    commands = {
        "tokenmill": bench.job(corpus),
        "datasets.map, tokenizers 1.x": bench.peer("newer", "datasets_map", corpus),
    }
    ours, newer, older, datatrove = bench.race("GPT-2, prose corpus", commands | slow, slow)
    goal("times datasets.map on 0.23", older.seconds / ours.seconds, least=12)
    goal("times datatrove", datatrove.seconds / ours.seconds, least=10)
    goal("times datasets.map on 1.x", newer.seconds / ours.seconds, least=1.5)


def vocabularies(bench):
    part = bench.linked("code-260MB", sorted(bench.corpus("code").iterdir())[:8])
    commands = {
        "tokenmill vocab": bench.job(part, {"kind": "words"}, "vocab"),
        "DuckDB": bench.peer("newer", "duckdb_words", part),
    }
    ours, theirs = bench.race("Counting words, 260 MB of the code corpus", commands)
    goal("share of DuckDB's time", ours.seconds / theirs.seconds, most=1)

    def trainers(corpus):
        return {
            "tokenmill vocab": bench.job(corpus, {"kind": "bpe"}, "vocab"),
            "tokenizers 0.23": bench.peer("older", "tokenizers_trainer", corpus),
            "gigatoken": bench.peer("newer", "gigatoken_trainer", corpus),
        }

    ours, theirs, _ = bench.race("Training 32,000 BPE tokens, prose corpus", trainers(bench.corpus("prose")))
    goal("share of the tokenizers trainer's time", ours.seconds / theirs.seconds, most=0.333)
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
        tokens.append(int(subprocess.check_output(count, cwd=HERE, env=ENVIRON)))
    goal("% more tokens than the tokenizers trainer on unseen text", 100 * (tokens[0] / tokens[1] - 1), most=0.5)


def rerankers(bench):
    for name, least in ((BERT, 3), (XLMR, 6)):
        newer, tokie = per_core(bench, bench.tokenizer(name), "prose", ["tokenizers", "tokie"])
        goal("times tokenizers 1.x", newer, least=least)
        goal("times tokie", tokie, least=2)
    corpus = bench.corpus("prose")
    commands = {
        "tokenmill": bench.job(corpus, XLMR),
        "tokenizers 1.x script, two threads": bench.peer("newer", "tokenizers_threads", corpus, XLMR),
        "tokenmill, windows of 512": bench.job(
            corpus, XLMR, input={"query": "id", "document": "text"}, layout={"kind": "windows", "length": 512}
        ),
    }
    ours, theirs, windows = bench.race("XLM-R, prose corpus", commands)
    goal("share of the script's time", ours.seconds / theirs.seconds, most=0.6)
    goal("windows' share of plain MB/s", ours.seconds / windows.seconds, least=0.5)


def training(bench):
    code, packed = bench.corpus("code"), {"kind": "packed", "length": 2048}
    commands = {
        "plain": bench.job(code),
        "packed, concat": bench.job(code, layout=packed),
        "packed, best_fit": bench.job(code, layout=packed | {"packing": "best_fit"}),
        "shuffled": bench.job(code, output={"shuffle_seed": 1}),
        "shuffled, four copies": bench.job(bench.copies("code", 4), output={"shuffle_seed": 1}),
    }
    plain, concat, best_fit, shuffled, larger = bench.race("GPT-2, code corpus", commands, ["shuffled, four copies"])
    goal("concat, times the plain job", concat.seconds / plain.seconds, most=1.5)
    goal("best_fit, times the plain job", best_fit.seconds / plain.seconds, most=1.5)
    goal("shuffling, times the plain job", shuffled.seconds / plain.seconds, most=2)
    goal("GB to shuffle", shuffled.gigabytes, most=1.5)
    goal("GB to shuffle four copies", larger.gigabytes, most=1.5)


def cleaning(bench):
    code = bench.corpus("code")
    cut = bench.derived("code-in-tenths", "in_tenths", code)
    for title, corpus in (("code corpus", code), ("the same text as ten times the records", cut)):
        files = sorted(corpus.iterdir())
        sources = {name: {"path": files[index::3], "weight": 1} for index, name in enumerate("abc")}
        commands = {
            "plain": bench.job(corpus),
            "exact": bench.job(corpus, clean={"duplicates": "exact"}),
            "near": bench.job(corpus, clean={"duplicates": "near"}),
            "a weighted mixture": bench.job(None, input={"sources": sources}),
        }
        bench.race(f"GPT-2, {title}", commands, against="plain")
    for shape in ("one_page", "one_template"):
        corpora = {
            size: bench.derived(f"{shape}-{size}", shape, bench.corpus("prose"), size) for size in (10**5, 10**6)
        }
        commands = {f"{size:,} records": bench.job(one, clean={"duplicates": "near"}) for size, one in corpora.items()}
        bench.race(f"Near duplicates among copies of {shape.replace('_', ' ')}", commands, once=commands)
    commands = {
        "datatrove's MinHash, without tokenizing": bench.peer("older", "datatrove_minhash", bench.corpus("prose")),
        "tokenmill": bench.job(bench.corpus("prose"), clean={"duplicates": "near"}),
    }
    peer = next(iter(commands))
    bench.race("Near duplicates, prose corpus", commands, once=[peer], against=peer)


def fill(bench):
    print("\nFill rate of best_fit, GPT-2")
    for corpus, length in (("prose", 2048), ("prose", 8192), ("multilingual", 2048)):
        bench.once(bench.job(bench.corpus(corpus), layout={"kind": "packed", "length": length, "packing": "best_fit"}))
        manifest = bench.manifest()
        goal(f"% on {corpus} at {length}", 100 * manifest["tokens"] / (manifest["rows"] * length), least=99.5)
    bound = bench.answer(
        bench.script("tokenmill", "fill_bound.py", bench.corpus("prose"), bench.tokenizer(GPT2), "2048")
    )
    print(f"  No packing of the same segments can fill more than {bound:.2%} on prose at 2048.")


def planning(bench):
    shutil.rmtree(bench.out, ignore_errors=True)
    print("\nThe launcher, with a million simulated files")
    for what, figure in bench.answer(
        bench.script("tokenmill", "planning.py", bench.tokenizer(GPT2), bench.out)
    ).items():
        print(f"  {what}: {figure}")


def warm_up(bench):
    """Compile the kernels, so that no timed run does."""
    small = bench.ten_lines
    small.write_text('{"text": "A short line of text."}\n' * 10)
    for tokenizer in (GPT2, BERT, XLMR, {"kind": "words"}, {"kind": "bpe"}):
        bench.once(bench.job(small, tokenizer))
    bench.once(
        bench.job(small, layout={"kind": "packed", "length": 8, "packing": "best_fit"}, output={"shuffle_seed": 1})
    )


SECTIONS = (
    *(exactness, bpe, loading, code, profile, prose, chat, supervised),
    *(vocabularies, rerankers, training, cleaning, fill, shards, cores, planning, compiling, growth),
)

if __name__ == "__main__":
    sections = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--work", type=Path, default=HERE / "work", help="for corpora, environments and output")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    chosen = Bench(options.work.resolve(), options.rounds)
    warm_up(chosen)
    for name in options.sections or sections:
        sections[name](chosen)
