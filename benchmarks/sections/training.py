"""Jobs that do more than encode: conversations, labels, packing, cleaning and mixing."""

import json
import shutil
import subprocess

from bench import BERT, ENVIRON, GPT2

TEMPLATES = ("qwen3", "llama3_1", "gptoss")
MESSAGES = {"messages": "messages", "on_lost_reasoning": "drop"}


def _chats(bench):
    folder = bench.work / "chats"
    if not folder.exists():
        subprocess.run(bench.script("tests", "make_chats.py", bench.corpus("prose"), folder), check=True, env=ENVIRON)
    return folder


def chat(bench):
    folder = _chats(bench)
    for template in TEMPLATES:
        commands = {
            "as plain documents": bench.job(folder / "plain", folder / template),
            "as conversations": bench.job(folder / "messages", folder / template, input=MESSAGES),
        }
        if template == "qwen3":
            commands["TRL"] = bench.script(
                "tests", "peers.py", "trl_preparation", folder / "messages", folder / template, bench.out
            )
        bench.race(f"Prose as varied conversations, {template}", commands, once=["TRL"])
        ratio = bench.answer(bench.script("tests", "one_chat.py", folder / template))
        print(f"  encode_chat takes {ratio:.2f} times as long as apply_chat_template")


def traces(bench):
    folder = _chats(bench)
    for kind in ("regular", "irregular"):
        for template in TEMPLATES:
            commands = {
                f"{calls} calls": bench.job(folder / f"{kind}-{calls}", folder / template, input=MESSAGES)
                for calls in (10, 200)
            }
            bench.race(f"The same steps in {kind} traces, {template}", commands)


def supervised(bench):
    folder = bench.work / "supervised"
    if not folder.exists():
        subprocess.run(bench.script("tokenmill", "make_tasks.py", bench.corpus("prose"), folder), check=True)
    commands = {
        "plain": bench.job(folder / "plain", BERT),
        "pairs": bench.job(folder / "pairs", BERT, input={"text_pair": "other"}),
        "targets": bench.job(folder / "pairs", BERT, input={"target": "other"}),
    }
    bench.race("BERT, prose as passages of 100 words", commands)
    tagged = {"words": "words", "tags": "tags"}
    commands = {
        "plain, as large a file": bench.job(folder / "plain-as-tags", BERT),
        "tags": bench.job(folder / "tags", BERT, input=tagged | {"classes": ["O", "NAME"]}),
        "tags, finding the classes": bench.job(folder / "tags", BERT, input=tagged),
    }
    bench.race("BERT, the same as tagged words", commands)


def packing(bench):
    code = bench.corpus("code")
    llama = bench.family("llama3")
    packed = {"kind": "packed", "length": 2048, "eos_token": "<|end_of_text|>"}
    commands = {
        "plain": bench.job(code, llama),
        "packed, concat": bench.job(code, llama, layout=packed),
        "packed, best_fit": bench.job(code, llama, layout=packed | {"packing": "best_fit"}),
        "shuffled": bench.job(code, llama, output={"shuffle_seed": 1}),
    }
    bench.race("Llama 3, code corpus", commands)


def fill(bench):
    print("\nFill rate of best_fit, GPT-2")
    for corpus, length in (("prose", 2048), ("prose", 8192), ("multilingual", 2048)):
        bench.once(bench.job(bench.corpus(corpus), layout={"kind": "packed", "length": length, "packing": "best_fit"}))
        manifest = bench.manifest()
        print(f"  {corpus} at {length}: {manifest['tokens'] / (manifest['rows'] * length):.1%}")
    bound = bench.script("tokenmill", "fill_bound.py", bench.corpus("prose"), bench.tokenizer(GPT2), "2048")
    print(f"  No packing of the same segments can fill more than {bench.answer(bound):.1%} on prose at 2048.")


def cleaning(bench):
    code = bench.corpus("code")
    llama = bench.family("llama3")
    files = sorted(code.iterdir())
    sources = {name: {"path": files[index::3], "weight": 1} for index, name in enumerate("abc")}
    jobs = {
        "Exact duplicates": ("gigatoken_exact", bench.job(code, llama, clean={"duplicates": "exact"})),
        "Near duplicates": ("gigatoken_rensa", bench.job(code, llama, clean={"duplicates": "near"})),
        "Three weighted sources": ("gigatoken_mixture", bench.job(None, llama, input={"sources": sources})),
    }
    for title, (peer, job) in jobs.items():
        bench.race(f"{title}, Llama 3, code corpus", {peer: bench.peer("newer", peer, code, llama), "tokenmill": job})
    peer = "datatrove's MinHash, without encoding"
    commands = {
        peer: bench.peer("older", "datatrove_minhash", bench.corpus("prose")),
        "tokenmill": bench.job(bench.corpus("prose"), llama, clean={"duplicates": "near"}),
    }
    bench.race("Near duplicates, Llama 3, prose corpus", commands, once=[peer])


def _code_at_two_sizes(bench):
    code = bench.corpus("code")
    return {"code corpus": code, "ten times its records": bench.derived("code-in-tenths", "in_tenths", code)}


def steps(bench):
    llama = bench.family("llama3")
    records = {"kind": "records"}
    for title, code in _code_at_two_sizes(bench).items():
        commands = {
            "plain": bench.job(code, llama),
            "as records": bench.job(code, llama, layout=records),
            "as records, in JSON Lines": bench.job(code, llama, layout=records, output={"format": "jsonl"}),
            "repeated_lines": bench.job(code, llama, clean={"repeated_lines": 10}),
            "redact": bench.job(code, llama, clean={"redact": ["email", "ip"]}),
        }
        bench.race(f"Llama 3, {title}", commands)


def origins(bench):
    for title, code in _code_at_two_sizes(bench).items():
        tokenmill, *arguments = job = bench.job(code, bench.family("llama3"))
        bench.once(job)
        bench.race(
            f"Origins, Llama 3, {title}",
            {how: bench.script("tokenmill", "origins.py", how, *arguments) for how in ("without", "with")},
        )
        share = _share_of_origins(bench.manifest())
        traced = bench.work / "traced"
        shutil.rmtree(traced, ignore_errors=True)
        bench.once(bench.job(code, bench.family("llama3"), input={"id": "id"}, output={"path": traced}))
        with_ids = json.loads((traced / "manifest.json").read_text())
        print(f"  {share:.2%} of the shards' bytes, and {_share_of_origins(with_ids):.2%} with ids")
        last = str(with_ids["rows"] - 1)
        [segment] = json.loads(subprocess.check_output([tokenmill, "trace", traced, "--row", last, "--json"]))[
            "segments"
        ]
        questions = {"--row": last, "--id": segment["id"]}
        bench.race(
            "Tracing the last row", {flag: [tokenmill, "trace", traced, flag, one] for flag, one in questions.items()}
        )


def _share_of_origins(manifest):
    return sum(file["bytes"] for file in manifest["origins"]) / sum(file["bytes"] for file in manifest["shards"])


def appends(bench):
    """A file of the code corpus at a time, after all the others."""
    files = sorted(bench.corpus("code").iterdir())
    llama = bench.family("llama3")
    grown = bench.work / "grown"
    for clean in ({"duplicates": "near"}, {"repeated_lines": 10}):
        shutil.rmtree(grown, ignore_errors=True)
        jobs = (
            bench.job(files[:count], llama, clean=clean, output={"path": grown})
            for count in range(len(files) - 3, len(files))
        )
        seconds = [bench.once([*job, "--append"]).seconds for job in jobs]
        alone = bench.once(bench.job(files[-2], llama, clean=clean)).seconds
        print("\n{}: the first run {:.1f} s, the first append {:.1f} s, the second {:.1f} s".format(clean, *seconds))
        print(f"  The second's file alone takes {alone:.1f} s")


SECTIONS = (chat, traces, supervised, packing, fill, cleaning, steps, origins, appends)
