"""Pages, and WARC files of them."""

import gzip

from likeness import real_texts

TEXTS = real_texts(40, 120)
MENU = '<nav><ul><li><a href="/">Front page</a><li><a href="/shop">Shop</a></ul></nav>'


def page(text):
    escaped = text.replace("&", "&amp;").replace("<", "&lt;")
    return f"<html><head><title>A page</title></head><body>{MENU}<article><p>{escaped}</p></article></body></html>"


def record(kind, block, url="https://mill.example/", **headers):
    fields = {"Type": kind, "Target-URI": url, "Date": "2026-05-04T03:02:01Z", "Record-ID": f"<urn:{url}>"}
    lines = [f"WARC-{name}: {value}" for name, value in fields.items()]
    lines += [
        f"{name.replace('_', '-')}: {value}" for name, value in (headers | {"Content_Length": len(block)}).items()
    ]
    return "\r\n".join(["WARC/1.0", *lines, "", ""]).encode() + block + b"\r\n\r\n"


def response(body, url="https://mill.example/", status=200, **headers):
    lines = [
        f"{name.replace('_', '-')}: {one}" for name, one in ({"Content_Type": "text/html"} | headers).items() if one
    ]
    head = "\r\n".join([f"HTTP/1.1 {status} Status", *lines, "", ""]).encode()
    body = body.encode() if isinstance(body, str) else body
    return record("response", head + body, url, Content_Type="application/http; msgtype=response")


def conversion(text, url="https://mill.example/"):
    return record("conversion", text.encode(), url, Content_Type="text/plain")


def crawl(texts):
    """The records of a crawl, with a request before each page."""
    for number, text in enumerate(texts, 1):
        yield record("request", b"GET / HTTP/1.1\r\n\r\n")
        yield response(page(text), f"https://mill.example/{number}")


def in_members(records):
    return b"".join(gzip.compress(one, mtime=0) for one in records)
