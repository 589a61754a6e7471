"""Jobs that do more than encode: conversations, labels, packing, cleaning and mixing."""

import subprocess

from bench import BERT, ENVIRON, GPT2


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
    bench.race("Qwen 3's template, prose as messages of 500 characters", commands, once=["TRL"])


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


def steps(bench):
    code = bench.corpus("code")
    llama = bench.family("llama3")
    records = {"kind": "records"}
    commands = {
        "plain": bench.job(code, llama),
        "as records": bench.job(code, llama, layout=records),
        "as records, in JSON Lines": bench.job(code, llama, layout=records, output={"format": "jsonl"}),
        "repeated_lines": bench.job(code, llama, clean={"repeated_lines": 10}),
        "redact": bench.job(code, llama, clean={"redact": ["email", "ip"]}),
    }
    bench.race("Llama 3, code corpus", commands)


SECTIONS = (chat, supervised, packing, fill, cleaning, steps)
