"""Make a crawl of real HTML, as Common Crawl stores it, and a mixture of texts: make_crawl.py OUT CORPUS..."""

import gzip
import json
import random
import sys
import tempfile
from pathlib import Path

from resiliparse.extract.html2text import extract_plain_text

from make_corpus import unpack
from peers import texts_of

FILES = 4
TEXTS_OF_A_CORPUS = 6500
MOST_CHARS = 10_000


def member(kind, url, block, **more):
    headers = {"WARC-Type": kind, "WARC-Target-URI": url, "WARC-Date": "2026-01-01T00:00:00Z"}
    headers |= {"WARC-Record-ID": f"<urn:{kind}:{url}>", "Content-Type": f"application/http; msgtype={kind}"}
    lines = [f"{name}: {value}" for name, value in (headers | more | {"Content-Length": len(block)}).items()]
    return gzip.compress("\r\n".join(["WARC/1.0", *lines, "", ""]).encode() + block + b"\r\n\r\n", 6, mtime=0)


def write_crawl(pages, folder):
    folder.mkdir(parents=True)
    for number in range(FILES):
        with open(folder / f"part-{number}.warc.gz", "wb") as file:
            for url, html in pages[number::FILES]:
                response = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + html
                file.write(member("request", url, b"GET / HTTP/1.1\r\n\r\n"))
                file.write(member("response", url, response, **{"WARC-Identified-Payload-Type": "text/html"}))


def write_mixture(pages, corpora, folder):
    rng = random.Random(0)
    texts = [extract_plain_text(html.decode(), main_content=True) for _, html in pages]
    for corpus in corpora:
        own = [text for file in sorted(corpus.iterdir())[:5] for text in texts_of(file)]
        texts += rng.sample(own, min(len(own), TEXTS_OF_A_CORPUS))
    texts = [text[:MOST_CHARS] for text in rng.sample(texts, len(texts)) if text]
    folder.mkdir()
    for number in range(FILES):
        records = ({"id": f"{number}-{line}", "text": text} for line, text in enumerate(texts[number::FILES]))
        (folder / f"part-{number}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


if __name__ == "__main__":
    out, *corpora = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        roots = [unpack(package, Path(scratch)) for package in ("python3.11-doc", "debian-handbook")]
        paths = [(root, path) for root in roots for path in sorted(root.rglob("*.html")) if path.is_file()]
        pages = [(f"https://{root.name}.example/{path.relative_to(root)}", path.read_bytes()) for root, path in paths]
    random.Random(0).shuffle(pages)
    write_crawl(pages, out / "warc")
    write_mixture(pages, corpora, out / "mixture")
