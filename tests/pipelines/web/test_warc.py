"""Reading WARC, WET and HTML files."""

import contextlib
import gzip
import random
import re
import shutil
from importlib.metadata import PackageNotFoundError
from itertools import accumulate

import pyarrow as pa
import pytest
from resiliparse.extract.html2text import extract_plain_text

from crawls import TEXTS, conversion, crawl, in_members, page, record, response
from fuzzing import ROUNDS, mutated
from jobs import call, clean_run, hashes, parts_of, planned
from tokenmill import DataError, SettingError, TokenmillError
from tokenmill_beam import Tracer
from tokenmill_beam.cleaning.passes.cleaner import CleanStage
from tokenmill_beam.sources.formats import warc

RAW = {"clean": {"extract": "none"}, "layout": "records"}
RECORDS = list(crawl(TEXTS))
FILES = {
    "a.warc": b"".join(RECORDS),
    "members.warc.gz": in_members(RECORDS),
    "whole.warc.gz": gzip.compress(b"".join(RECORDS)),
    "blocks.warc.gz": in_members(re.findall(b"(?s).{1,999}", b"".join(RECORDS))),
    "a.warc.zst": pa.compress(b"".join(RECORDS), "zstd", asbytes=True),
}


def texts(mill):
    return [row["text"] for row in mill.rows()]


@pytest.mark.parametrize("name", FILES)
def test_pages_are_extracted_by_default_however_the_file_is_stored_and_cut(mill, name):
    mill.write(FILES[name], name)
    job = {"input": {"keep": ["url", "date", "id"], "id": "url"}, "output": {"shard_size": 4000}}
    manifest = mill.run(**job)
    assert mill.ids() == mill.expected([extract_plain_text(page(text), main_content=True) for text in TEXTS])
    assert "Front page" not in mill.texts()[0]
    last = f"https://mill.example/{len(TEXTS)}"
    assert list(mill.rows()[-1].values())[1:] == [last, "2026-05-04T03:02:01Z", f"<urn:{last}>"]
    assert len(manifest.shards) > 4
    assert manifest.statistics["other_types_passed_over"] == manifest.documents == len(TEXTS)
    tracer = Tracer(mill.out)
    assert [tracer.row(row)["segments"][0]["line"] for row in range(len(TEXTS))] == list(range(1, len(TEXTS) + 1))
    assert hashes(mill.out) == clean_run(mill, **job)


def test_a_file_of_members_has_several_tasks_even_if_a_record_holds_another_such_file(mill):
    inner = in_members(crawl(["Not a page of this crawl"] * 400))
    holder = gzip.compress(response(inner, Content_Type="application/gzip"), compresslevel=0)
    mill.write(in_members(RECORDS[:40]) + holder + in_members(RECORDS[40:]), "a.warc.gz")
    job = RAW | {"output": {"shard_size": 9000}}
    assert call("plan", mill.job(**job), "--json")["tasks"] > 10
    mill.run(**job)
    assert texts(mill) == list(map(page, TEXTS))


def test_removed_and_rejected_pages_are_numbered_through_all_ranges_and_parts(mill):
    bad = response(b"no gzip", Content_Encoding="gzip")
    pages = [bad if number % 7 == 0 else response(page(TEXTS[number % 3]) + " " * 3000) for number in range(1, 60)]
    mill.write(in_members(pages), "a.warc.gz")
    mill.run(input={"on_bad_record": "skip"}, clean={"duplicates": "exact"}, output={"shard_size": 5000})
    assert [one["line"] for one in mill.rejected()] == list(range(7, 60, 7))
    assert [one["line"] for one in mill.removed()] == [number for number in range(4, 60) if number % 7]


def test_bodies_are_decoded_and_what_is_no_page_is_counted(mill):
    html = "<p>Привет, мельница у реки. Café</p>"
    in_russian = html.removesuffix("Café</p>")
    packed = gzip.compress(html.encode())
    pages = {
        response(html, Content_Type="TEXT/HTML; charset=iso-8859-1"): html,
        response(in_russian.encode("koi8-r"), Content_Type="text/html; charset=koi8-r"): in_russian,
        response(
            f"<meta charset=windows-1251>{in_russian}".encode("cp1251")
        ): f"<meta charset=windows-1251>{in_russian}",
        response(packed, Content_Encoding="gzip"): html,
        response(
            b"%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed), Content_Encoding="gzip", Transfer_Encoding="chunked"
        ): html,
        response("<!DOCTYPE html><html>No type", Content_Type=None): "<!DOCTYPE html><html>No type",
    }
    others = [
        record("warcinfo", b"software: none"),
        response(html, status=404),
        response(html, status=301),
        response(b"%PDF-1.4", Content_Type="application/pdf", Content_Encoding="unheard-of"),
        record("response", b"mill.example. 60 IN A 192.0.2.1", Content_Type="text/dns"),
    ]
    mill.write(b"".join([*others, *pages, *others]), "a.warc")
    summary = call("run", mill.job(**RAW))
    assert texts(mill) == list(pages.values())
    assert "2 WARC records of other types, 4 responses of other media, 4 responses with another status" in summary


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.warc.gz"])
@pytest.mark.parametrize("clean", [{}, {"extract": "trafilatura"}])
def test_the_texts_of_a_wet_file_are_never_taken_for_html(mill, name, clean):
    mill.write(in_members([record("warcinfo", b"a"), conversion("x <y and z>\n\n  b &amp; c")]), name)
    mill.run(clean=clean, layout="records")
    assert texts(mill) == ["x <y and z>\n\n  b &amp; c"]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_file_that_is_cut_short_anywhere_names_the_offset(mill, is_compressed):
    stored = [in_members([one]) if is_compressed else one for one in RECORDS[:12]]
    starts = list(accumulate(map(len, stored), initial=0))
    rng = random.Random(0)
    for size in [*rng.sample(range(20, starts[-1]), 12), starts[-1] - 1, starts[-1] - 4, starts[-2] + 2]:
        mill.write(b"".join(stored)[:size], "a.warc" + ".gz" * is_compressed)
        with pytest.raises(DataError, match=r"a\.warc.*truncated") as caught:
            mill.run(input={"on_bad_record": "skip"}, output={"shard_size": 2000}, overwrite=True)
        assert int(re.search(r"byte (\d+)", str(caught.value))[1]) in [one for one in starts if one < size][-2:]


def test_damage_within_any_range_is_found(mill):
    members = [in_members([one]) for one in RECORDS]
    for place, within in ((31, 0), (40, 2), (55, 90)):
        content = bytearray(b"".join(members))
        start = sum(map(len, members[:place]))
        content[start + within] ^= 0xFF
        mill.write(bytes(content), "a.warc.gz")
        with pytest.raises(DataError, match=rf"a\.warc\.gz: .*byte {start}\b"):
            mill.run(output={"shard_size": 3000}, overwrite=True)


@pytest.mark.fuzz
@pytest.mark.parametrize("store", [b"".join, in_members])
def test_a_mutated_file_gives_pages_or_one_of_our_errors(tmp_path, rng, store):
    records = [
        *crawl(["One", "Two"]),
        conversion("Three"),
        response(b"1\r\na\r\n0\r\n\r\n", Transfer_Encoding="chunked"),
    ]
    path = tmp_path / ("a.warc.gz" if store is in_members else "a.warc")
    counts = set()
    for _ in range(150 * ROUNDS):
        path.write_bytes(store(mutated(rng, one) if rng.random() < 0.4 else one for one in records))
        with contextlib.suppress(TokenmillError):
            corpus = planned(rng.choice([200, 9000]), path=str(path), on_bad_record="skip", keep=["url"])
            tables = [batch.table for part in parts_of(corpus) for batch in part]
            for table in tables:
                table.validate(full=True)
            counts.add(sum(map(len, tables)))
    assert max(counts) == 4 > min(counts)


def test_passes_after_extraction_do_not_read_the_crawl_again(mill, monkeypatch):
    mill.write(FILES["members.warc.gz"], "a.warc.gz")
    mill.run(clean={"duplicates": "near"})
    expected = mill.ids()
    conclude = CleanStage.conclude

    def then_forget_the_format(stage, checkpoints):
        conclude(stage, checkpoints)
        monkeypatch.setattr(warc, "_Framing", None)

    monkeypatch.setattr(CleanStage, "conclude", then_forget_the_format)
    shutil.rmtree(mill.out)
    mill.run(clean={"duplicates": "near"})
    assert mill.ids() == expected


def test_a_wrong_length_is_damage(mill):
    mill.write(RECORDS[0] + RECORDS[1].replace(b"<nav>", b"") + b"".join(RECORDS[2:]), "a.warc")
    with pytest.raises(DataError, match=f"byte {len(RECORDS[0])} is damaged: no record follows"):
        mill.run()


def test_a_folder_of_pages_is_read_without_its_styles_and_scripts(mill):
    mill.write(page(TEXTS[0]).encode("utf-16"), "a/index.html")
    mill.write(b"\xef\xbb\xbf" + page(TEXTS[1]).encode(), "b.htm")
    for name in ("static/site.css", "static/site.js", "logo.png"):
        mill.write(b"x" * 200_000, name)
    mill.run(input={"keep": "path"}, layout="records")
    expected = [extract_plain_text(page(text), main_content=True) for text in TEXTS[:2]]
    assert mill.rows() == [{"text": expected[0], "path": "a/index.html"}, {"text": expected[1], "path": "b.htm"}]


def test_the_names_of_a_site_s_pages_say_nothing_of_splits(mill):
    names = ["dev-guide.html", "license.html", "test/index.html", "training.html"]
    for name in [*names, "images/logo.xpm", "sources/index.rst.txt"]:
        mill.write(page(name).encode(), name)
    (mill.folder / "corpus/gone.js").symlink_to("nowhere.js")
    manifest = mill.run(input={"format": "html"}, layout="records")
    assert list(manifest.by_split()) == ["train"]
    assert texts(mill) == names


def test_a_page_in_an_encoding_that_is_valid_utf8_too_is_decoded_and_a_bad_one_keeps_its_id(mill):
    japanese = response("水車".encode("iso2022_jp"), Content_Type="text/html; charset=ISO-2022-JP")
    mill.write(japanese + response(b"no gzip", "https://bad.example/", Content_Encoding="gzip"), "a.warc")
    mill.run(input={"on_bad_record": "skip", "id": "url"}, **RAW)
    assert texts(mill) == ["水車"]
    assert Tracer(mill.out).id("https://bad.example/")["fate"] == "rejected"


def test_a_page_past_the_limit_is_bad_even_if_it_is_stored_small(mill):
    huge = b"<p>" + b"a " * 6_000_000
    mill.write(
        b"".join([response(huge), response(gzip.compress(huge, 1), Content_Encoding="gzip"), RECORDS[1]]), "a.warc"
    )
    assert mill.run(input={"on_bad_record": "skip"}).rows == 1
    assert [one["reason"] for one in mill.rejected()] == ["the page is larger than the limit of 10 MB"] * 2


@pytest.mark.parametrize("clean", [{"extract": "trafilatura"}, {"language": "en"}, {"rules": "c4"}])
def test_without_the_extra_the_message_gives_the_command(mill, monkeypatch, clean):
    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("tokenmill_beam.web.extra.version", version)
    mill.write(TEXTS)
    with pytest.raises(SettingError, match=re.escape('pip install -e ".[web]"')):
        mill.run(clean=clean)
