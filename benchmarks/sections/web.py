"""FineWeb's recipe, beside datatrove."""

import shutil
import subprocess

from bench import CORPORA, GPT2

RULES = {"clean": {"rules": "fineweb"}, "layout": {"kind": "records"}}


def _made(bench, name):
    folder = bench.work / "crawl"
    if not folder.exists():
        subprocess.run(bench.script("tokenmill", "make_crawl.py", folder, *map(bench.corpus, CORPORA)), check=True)
    return folder / name


def _datatrove(bench, name, corpus):
    return bench.script("older", "web_peers.py", name, corpus, bench.tokenizer(GPT2) / "tokenizer.json", bench.out)


def agreement(bench):
    corpus, ours = _made(bench, "mixture"), bench.work / "ours"
    shutil.rmtree(ours, ignore_errors=True)
    bench.once(bench.job(corpus, input={"id": "id", "keep": "id"}, output={"path": ours}, **RULES))
    bench.once(_datatrove(bench, "reasons", corpus))
    print("\nrules: fineweb, against datatrove")
    for what, found in bench.answer(bench.script("tokenmill", "agreement.py", ours, bench.out)).items():
        print(f"  {what}: {found}")


def rules(bench):
    prose = bench.corpus("prose")
    few = bench.work / "few"
    few.mkdir(exist_ok=True)
    lines = (_made(bench, "mixture") / "part-0.jsonl").read_text().splitlines(keepends=True)
    (few / "a.jsonl").write_text("".join(lines[:30]))
    commands = {
        "datatrove": _datatrove(bench, "rules", prose),
        "datatrove, 30 records": _datatrove(bench, "rules", few),
        "tokenmill": bench.job(prose, **RULES),
        "tokenmill, 30 records": bench.job(few, **RULES),
    }
    theirs, their_start, ours, our_start = (
        one.seconds for one in bench.race("Rules, prose", commands, once=["datatrove"])
    )
    print(f"  Past start-up, {(theirs - their_start) / (ours - our_start):.0f} times as fast")


def crawl(bench):
    warc = _made(bench, "warc")
    commands = {}
    for extractor in ("trafilatura", "resiliparse"):
        clean = {"extract": extractor, "language": "en", "rules": "fineweb", "duplicates": "near"}
        commands[f"datatrove, {extractor}"] = _datatrove(bench, f"with_{extractor}", warc)
        commands[f"tokenmill, {extractor}"] = bench.job(warc, clean=clean, layout={"kind": "packed", "length": 2048})
    bench.race("From WARC to packed shards", commands, once=[name for name in commands if name.startswith("datatrove")])


SECTIONS = (agreement, rules, crawl)
