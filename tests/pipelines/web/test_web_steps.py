"""`block_urls`, `extract`, `language` and `score`, against their libraries."""

import gzip
import subprocess
import sys
from urllib.parse import urlsplit

import fasttext
import numpy as np
import pycld2
import pytest
import trafilatura

from crawls import TEXTS, crawl, in_members, page
from fuzzing import ROUNDS, mutated
from jobs import call, clean_run, hashes
from tokenmill import DataError, SettingError
from tokenmill.kernels.spans import strings
from tokenmill_beam.web import extractors
from tokenmill_beam.web.hosts import domains_in, lie_under
from tokenmill_beam.web.markup import pages_beyond_limits

ENGLISH = "The miller opens the sluice each morning, and the water turns the wheel until the evening comes."
GERMAN = "Der Müller öffnet jeden Morgen das Wehr, und das Wasser dreht das Rad, bis der Abend kommt."
HEBREW = "הטוחן פותח את הסכר בכל בוקר, והמים מסובבים את הגלגל עד הערב."
TRAINING = """
import sys, fasttext
options = {"dim": 8, "epoch": 30, "lr": 0.5, "thread": 12, "verbose": 0}
fasttext.train_supervised(sys.argv[1], **options).save_model(sys.argv[2])
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    (folder / "lines.txt").write_text(f"__label__eng_Latn {ENGLISH}\n__label__deu_Latn {GERMAN}\n" * 200)
    subprocess.run([sys.executable, "-c", TRAINING, folder / "lines.txt", folder / "model.bin"], check=True)
    return folder / "model.bin"


def test_a_record_goes_if_its_host_lies_under_a_listed_domain(mill, rng):
    labels = ["a", "b", "ab", "mill", "co", "uk"]
    hosts = [".".join(rng.choices(labels, k=rng.randrange(1, 5))) for _ in range(600)]
    domains = {host for host in hosts[:25] if "." in host}
    forms = ["https://{}/a.b", "http://u:p@{}:80?q=a.b", "HTTP://{}.#a", "//{}"]
    urls = [rng.choice(forms).format(rng.choice([host, host.upper()])) for host in hosts]
    (mill.folder / "list.txt").write_text("\n".join(domains))
    mill.write({"text": url, "url": url} for url in urls)
    mill.run(clean={"block_urls": "list.txt"})
    blocked = tuple(f".{domain}" for domain in domains)
    assert mill.texts() == [url for url in urls if not f".{urlsplit(url).hostname.rstrip('.')}".endswith(blocked)]


def test_a_list_of_domains_is_read_as_people_keep_it(mill):
    listed = (
        "\ufeff# Spam\r\n A.example \r\n\r\n*.b.example\n0.0.0.0 c.example # ads\nhttps://d.example/\nbücher.example.\n"
    )
    (mill.folder / "list.gz").write_bytes(gzip.compress(listed.encode()))
    blocked = [*(f"https://x.{name}.example/" for name in "abcd"), "http://xn--bcher-kva.example", "a.example/page"]
    mill.write({"text": str(url), "url": url} for url in [*blocked, "https://aa.example/a.example", None, ""])
    assert mill.run(clean={"block_urls": "list.gz"}).removed_by == {"block_urls": len(blocked)}
    (mill.folder / "list.gz").write_bytes(gzip.compress(b"e.example"))
    with pytest.raises(SettingError, match=r"the file of clean\.block_urls"):
        mill.run(clean={"block_urls": "list.gz"})
    (mill.folder / "list.gz").write_bytes(gzip.compress(b"e.example\nf.example/one/page"))
    with pytest.raises(SettingError, match="line 2: it is not a domain"):
        mill.run(clean={"block_urls": "list.gz"})


def test_trafilatura_gives_fineweb_s_text_whatever_pages_came_before(mill):
    pages = [*map(page, TEXTS * 4), "<html><body></body></html>"]
    mill.write(pages)
    job = {"clean": {"extract": "trafilatura"}, "output": {"shard_size": 100_000}}
    assert mill.run(**job).removed_by == {"extract": 1}
    assert mill.texts() == [
        trafilatura.extract(one, favor_precision=True, include_comments=False) for one in pages[:-1]
    ]
    assert hashes(mill.out) == clean_run(mill, **job)


def test_a_source_s_own_extract_is_in_place_of_the_job_s(mill):
    for name in "abc":
        mill.write([f"<p>{name} &lt;i&gt; one</p>"], f"{name}.jsonl")
    sources = {
        "a": {"path": "corpus/a.jsonl", "clean": {"extract": "none"}},
        "b": {"path": "corpus/b.jsonl", "clean": {"extract": "resiliparse"}},
        "c": {"path": "corpus/c.jsonl"},
    }
    mill.run(input={"path": None, "sources": sources}, clean={"extract": "resiliparse"})
    assert mill.texts() == ["<p>a &lt;i&gt; one</p>", "b <i> one", "c <i> one"]


def test_a_page_that_crashes_the_extractor_or_nests_too_deeply_is_a_bad_record(mill, monkeypatch):
    monkeypatch.setitem(extractors.EXTRACTORS, "resiliparse", lambda: lambda html: str(1 // len(html.strip("!"))))
    mill.write(["a", "!", "<div>" * 1001])
    with pytest.raises(DataError, match=r"a\.jsonl, line 3: the page nests.*\n.*on_bad_record"):
        mill.run(clean={"extract": "resiliparse"})
    mill.run(clean={"extract": "resiliparse"}, input={"on_bad_record": "skip"})
    assert mill.texts() == ["1"]
    assert [one["reason"] for one in mill.rejected()] == [
        "resiliparse failed on it: ZeroDivisionError",
        "the page nests more than 1,000 elements",
    ]


@pytest.mark.kernels
def test_only_pages_that_a_parser_would_nest_are_refused():
    sloppy = [
        "<p>a<br>",
        "<li><a href=x>b",
        "<div><b>a</div>",
        "<svg><path/></svg>",
        "a < b",
        "<p><font size=2>a",
        "<li><b>a",
    ]
    hidden = ["<!--{}-->", "<script>{}</SCRIPT>", '<a title="{}">', "<svg>" + "<g/>" * 3000 + "</svg>"]
    fine = [
        *(one * 3000 for one in sloppy),
        *(one.format("<div>" * 3000) for one in hidden),
        "<div>" * 1000,
        "<table>" + "<tr><td><font size=2>a<td><b>b</td><td><div>c" * 3000,
        "<",
        "<a b='",
        "",
    ]
    assert pages_beyond_limits(strings(fine)) == {}
    deep = ["<DIV class='>'>", "<div/>", "<ul><li>", "<span><div></span>", "<li><dd>", "<td><div>", "<table><tr><td>"]
    reopened = ["".join(one.format(size) for size in range(1001)) for one in ("<p><i a={}>a", "<p><i a={}>a</p>")]
    pages = [*(one * 1001 for one in deep), *reopened, "<p " + "a=1 " * 1001 + ">"]
    assert list(pages_beyond_limits(strings(pages))) == list(range(len(pages)))


@pytest.mark.fuzz
@pytest.mark.kernels
def test_a_short_page_is_within_the_limits_however_it_is_damaged(rng):
    page = b"<!-- a --><div a='>' b=c><script>a<b</script><table><tr><td><p><i>a</p></TD><svg><g/></svg></div>"
    for _ in range(10 * ROUNDS):
        pages = [mutated(rng, page, b"<>/!-='\" \0")[: rng.randrange(150)].decode() for _ in range(300)]
        assert pages_beyond_limits(strings([*pages, "<div>" * 1001])).keys() == {300}


def test_language_keeps_some_and_writes_cld2_s_fields(mill):
    mixed = f"{ENGLISH}\n{ENGLISH}\n{HEBREW}"
    mill.write([ENGLISH, GERMAN, HEBREW, "12 34", f"{ENGLISH}\0\x85\uffff", mixed])
    manifest = mill.run(
        input={"keep": ["language", "language_score"]}, clean={"language": {"keep": ["en", "he"], "min_score": 0.8}}
    )
    assert [row["language"] for row in mill.rows()] == ["en", "he", "en"]
    assert mill.rows()[0]["language_score"] == pycld2.detect(ENGLISH, isPlainText=True)[2][0][2] / 100
    assert manifest.removed_by == {"language": 2, "language.min_score": 1}
    mill.run(clean=[{"language": {}}, {"where": {"language": "de"}}], overwrite=True)
    assert mill.texts() == [GERMAN]


def test_a_fasttext_model_finds_languages_and_scores(mill, model):
    texts = [GERMAN, *(f"{ENGLISH[: 20 * size]}\n{GERMAN[:20]}" for size in range(2, 6))]
    mill.write(texts)
    clean = [
        {"language": {"keep": "eng", "model": model, "min_score": 0.5}},
        {"score": {"model": model, "label": "eng_Latn", "field": "quality"}},
        {"where": {"quality": {"top": "50%"}}},
    ]
    manifest = mill.run(input={"keep": ["language", "quality"]}, clean=clean)
    predictions = (fasttext.load_model(str(model)).predict(text.replace("\n", " ")) for text in texts[1:])
    best = sorted(min(1, chances[0]) for _, chances in predictions)[2:]
    assert sorted(row["quality"] for row in mill.rows()) == best
    assert {row["language"] for row in mill.rows()} == {"eng_Latn"}
    assert sum(count for _, count in manifest.steps["score"].scores) == 4
    assert str(model.parent) not in (mill.out / "manifest.json").read_text()
    assert "could not be made" not in (mill.out / "report.html").read_text()


def test_a_hosts_file_lists_all_of_its_names():
    lines = ["255.255.255.255 broadcasthost", "fe80::1%lo0 localhost", "0.0.0.0 a.example  straße.example # Two"]
    hashes, is_wrong = domains_in(strings(lines))
    hosts = strings(["a.example", "www.xn--strae-oqa.example", "strasse.example"])
    assert not is_wrong.any()
    assert lie_under(hosts, np.sort(hashes)).tolist() == [True, True, False]


def test_a_source_s_own_steps_never_get_html_unawares(mill):
    mill.write(b"<p>One</p>", "a.html")
    sources = {"site": {"path": "corpus/a.html", "clean": {"min_chars": 2}}}
    with pytest.raises(SettingError, match=r"site.clean.min_chars.*would get HTML"):
        mill.run(input={"path": None, "sources": sources}, clean={"extract": "resiliparse"})


def test_mistakes_are_refused_before_any_work(mill, model):
    mill.write([ENGLISH])
    (mill.folder / "junk.bin").write_text("no model")
    (mill.folder / "cut.bin").write_bytes(model.read_bytes()[:-40])
    scoring = {"model": model, "label": "eng_Latn"}
    mistakes = {
        "cut.bin is no whole fastText classifier": {"language": {"model": "cut.bin"}},
        "comes before `score` in one map": {"score": scoring, "where": {"score": {"min": 0.5}}},
        "would write 'text', which is input.text": {"score": scoring | {"field": "text"}},
        "'english' is no code that CLD2 has": {"language": "english"},
        "is none of the model's": {"score": {"model": model, "label": "hq"}},
        "junk.bin is no whole fastText classifier": {"score": {"model": "junk.bin", "label": "hq"}},
        "there is no file .*models/lid.bin": {"language": {"model": "models/lid.bin"}},
        "the input has no field 'url'": {"block_urls": "junk.txt"},
        "the input has no field 'score'": [{"where": {"score": 1}}, {"score": {"model": model, "label": "eng_Latn"}}],
    }
    (mill.folder / "junk.txt").write_text("a.example")
    for message, clean in mistakes.items():
        with pytest.raises(SettingError, match=message):
            mill.run(clean=clean)
    assert not mill.out.exists()


def test_plan_shows_the_extraction_that_a_crawl_gets(mill):
    mill.write(in_members(crawl([ENGLISH, GERMAN])), "a.warc.gz")
    steps = call("plan", mill.job(clean={"language": "en"}), "--json")["steps"]
    assert [(one["step"], one["removed"], one["rewritten"]) for one in steps] == [("extract", 0, 2), ("language", 1, 0)]
