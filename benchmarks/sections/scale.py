"""What grows: the input, the shards, the cores and the files."""

import itertools
import shutil

from bench import BERT, GPT2, XLMR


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
    engines["bpe"]["max_pieces"] = "200MB"  # By default it would leave out a piece of 10 MB.
    for name, engine in engines.items():
        bench.once(bench.job(bench.ten_lines, engine))
        sized(f"{name}, bytes in one document", "one_document", (10**7, 10**8), engine)
        sized(f"{name}, bytes of one character", "one_character", (10**6, 10**7), engine)
    sized("tiny files", "tiny_files", (10**4, 10**5))
    sized("bad records", "bad_records", (2 * 10**5, 2 * 10**6), input={"on_bad_record": "skip"})
    vocabulary = {"kind": "words", "max_size": 50_000}
    sized("distinct words", "distinct_words", (10**7, 10**8), vocabulary, "vocab", output={"shard_size": "4MB"})
    sized("near copies of one page", "one_page", (10**5, 10**6), clean={"duplicates": "near"})
    sized("pages of one template", "one_template", (10**5, 10**6), clean={"duplicates": "near"})


def shards(bench):
    corpus = bench.derived("first-16MB", "first_bytes", bench.corpus("prose"), 16 * 10**6)
    commands = {}
    for count, seed in itertools.product((100, 10_000), (None, 1)):
        output = {"shard_size": 16 * 10**6 // count, "shuffle_seed": seed}
        commands[f"{count:,} shards{', shuffled' if seed else ''}"] = bench.job(corpus, output=output)
    bench.race("16 MB of prose", commands, once=commands)


def cores(bench):
    corpus = bench.copies("code", 4)
    commands = {
        "ten lines": bench.job(bench.ten_lines),
        "one worker": bench.job(corpus, runner={"workers": 1}),
        "two threads": bench.job(corpus, runner={"workers": 2}),
        "two threads, shuffled": bench.job(corpus, output={"shuffle_seed": 1}),
        "two processes": bench.job(corpus, runner={"workers": 2, "processes": 2}),
    }
    timings = bench.race("GPT-2, four copies of the code corpus", commands, once=commands, against="two threads")
    start, one, threads, _, processes = (timing.seconds for timing in timings)
    print(f"  Past start-up, two threads give {(one - start) / (threads - start):.2f} times one worker")
    print(f"  and two processes {(one - start) / (processes - 2 * start):.2f}, past their own start-up too")
    shutil.rmtree(bench.out)
    serial, total = bench.answer(bench.script("tokenmill", "serial_share.py", commands["two processes"][-1]))
    share = serial / total
    print(f"  {serial:.2f} of {total:.1f} core-seconds are the launcher's, past start-up: {share:.2%}")
    print(f"  That allows {1 / (share + (1 - share) / 64):.0f} times on 64 cores")


def planning(bench):
    shutil.rmtree(bench.out, ignore_errors=True)
    print("\nThe launcher, with a million simulated files")
    for what, figure in bench.answer(
        bench.script("tokenmill", "planning.py", bench.tokenizer(GPT2), bench.out)
    ).items():
        print(f"  {what}: {figure}")


SECTIONS = (shards, cores, planning, growth)
