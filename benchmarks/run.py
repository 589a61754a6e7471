"""Run the benchmarks. Needs Debian for the corpora, and sets up its own environments."""

import argparse
from pathlib import Path

from bench import HERE, Bench
from sections import engines, plain, scale, training, web

SECTIONS = {
    section.__name__: section for subject in (plain, training, web, engines, scale) for section in subject.SECTIONS
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--work", type=Path, default=HERE / "work", help="for corpora, environments and output")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.work.resolve(), options.rounds)
    bench.ten_lines.write_text('{"text": "A short line of text."}\n' * 10)
    for name in options.sections or SECTIONS:
        SECTIONS[name](bench)
