"""What all benchmarks share: environments, corpora, and timing whole processes side by side."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs"
CORPORA = ("prose", "multilingual", "code")
GPT2, BERT, XLMR = "openai-community/gpt2", "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"

_COMMON = ["datasets==5.2.0", "pyarrow==26.0.1"]
# Its extra `processing` would bring an older trafilatura than ours.
_DATATROVE = [
    *("datatrove==0.10.1", "faust-cchardet", "ftfy", "orjson", "python-magic", "regex", "spacy", "warcio", "xxhash<4"),
    *("pycld2==0.42", "resiliparse==2.1.0", "trafilatura==2.4.0"),
]
_TOKENIZERS = ["tokenizers==1.0.1", "gigatoken==0.10.0", "gigabpe==0.1.0", "tokie==0.1.4"]
ENVIRONMENTS = {
    "tokenmill": ["-c", str(HERE.parent / "constraints.txt"), "-e", f"{HERE.parent}[web]", "py-spy"],
    "older": [*_COMMON, "tokenizers==0.23.3", *_DATATROVE],
    "newer": [*_COMMON, *_TOKENIZERS, "duckdb", "rensa==0.5.0", "xxhash"],
}
ENVIRON = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
ENVIRON["HF_HUB_DISABLE_TELEMETRY"] = "1"


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""


@dataclass
class Bench:
    work: Path
    rounds: int

    @property
    def out(self):
        return self.work / "out"

    @property
    def ten_lines(self):
        return self.work / "ten-lines.jsonl"

    def python(self, environment):
        if environment == "tests":
            subprocess.run(["sh", HERE.parent / "scripts/setup"], check=True)
            return HERE.parent / ".venv/bin/python"
        folder = self.work / "environments" / environment
        if not (folder / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            install = [folder / "bin/pip", "install", "-q", *ENVIRONMENTS[environment]]
            subprocess.run(install, check=True, env=ENVIRON)
            (folder / "ready").touch()
        return folder / "bin/python"

    def corpus(self, name):
        if not (self.work / name).exists():
            subprocess.run([sys.executable, PROGRAMS / "make_corpus.py", self.work, name], check=True)
        return self.work / name

    def linked(self, name, files):
        """A corpus made of links to other corpora's files."""
        folder = self.work / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for index, file in enumerate(files):
            (folder / f"part-{index:04}.jsonl").symlink_to(file)
        return folder

    def derived(self, name, shape, corpus, size=None):
        """A corpus that `awkward_corpora.py` makes from another."""
        path = self.work / name
        if not path.exists():
            sizes = [] if size is None else [str(size)]
            subprocess.run(self.script("tokenmill", "awkward_corpora.py", shape, path, corpus, *sizes), check=True)
        return path

    def copies(self, name, count):
        return self.linked(f"{name}-x{count}", sorted(self.corpus(name).iterdir()) * count)

    def tokenizer(self, name):
        """A local folder, so that no timed process waits for the Hub."""
        folder = self.work / "tokenizers" / name.rpartition("/")[2]
        if not folder.exists():
            program = "import sys, tokenmill; tokenmill.load_tokenizer(sys.argv[1]).save(sys.argv[2])"
            subprocess.run([self.python("tokenmill"), "-c", program, name, folder], check=True, env=ENVIRON)
        return folder

    def family(self, name):
        """One of today's tokenizers, as `tests/families.py` makes them."""
        return self.python("tests").parents[1] / "families" / name

    def job(self, corpus, tokenizer=GPT2, command="run", **sections):
        job = {"input": {"path": corpus}, "output": {"path": self.out}}
        job = {name: job.get(name, {}) | sections.get(name, {}) for name in job | sections}
        text = json.dumps(
            job | {"tokenizer": self.tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer}, default=str
        )
        path = self.work / "jobs" / f"{abs(hash(text))}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return [self.python("tokenmill").with_name("tokenmill"), command, path]

    def script(self, environment, name, *arguments):
        return [self.python(environment), PROGRAMS / name, *arguments]

    def peer(self, environment, name, corpus, tokenizer=GPT2):
        folder = self.tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
        return self.script(environment, "peers.py", name, corpus, folder / "tokenizer.json", self.out)

    def answer(self, command):
        """What a command prints as JSON on its last line."""
        return json.loads(subprocess.check_output(command, env=ENVIRON, text=True).splitlines()[-1])

    def manifest(self):
        return json.loads((self.out / "manifest.json").read_text())

    def once(self, command, check=True):
        shutil.rmtree(self.out, ignore_errors=True)
        with open(self.work / "log", "w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(command, stdout=log, stderr=log, env=ENVIRON)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        if status and check:
            sys.exit(f"{command} failed:\n{(self.work / 'log').read_text()[-3000:]}")
        return Timing(seconds, usage.ru_maxrss * 1024 / 1e9)

    def race(self, title, commands, once=(), against=None):
        """Run the commands in turn for several rounds, or one for those in `once`, and give each one's median.

        Each is shown as times the one that `against` names, or else the first.
        """
        print(f"\n{title}", flush=True)
        against = against or next(iter(commands))
        for command in commands.values():
            self._warm_up(command)
        runs = {name: [] for name in commands}
        for round_ in range(self.rounds):
            for name, command in commands.items():
                if not (round_ and name in once):
                    runs[name].append(self.once(command))
        medians = [Timing(*map(statistics.median, zip(*timings, strict=True))) for timings in runs.values()]
        for (name, timings), median in zip(runs.items(), medians, strict=True):
            spread = f"{min(timings).seconds:.1f} to {max(timings).seconds:.1f}"
            line = f"  {name:<42} {median.seconds:7.2f} s ({spread})  {median.gigabytes:.2f} GB"
            if name != against:
                line += f"  {median.seconds / medians[list(runs).index(against)].seconds:.3g} times"
            print(line, flush=True)
        return medians

    def _warm_up(self, command):
        """Our job on its first records, so that no timed run compiles a kernel or builds a tokenizer's tables."""
        if Path(command[0]).name == "tokenmill" and len(command) == 3:
            self.once([*command, "--set", "input.limit=2000"], check=False)
