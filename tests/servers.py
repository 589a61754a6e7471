"""Servers on loopback, for the tests of clusters and buckets."""

import contextlib
import hashlib
import http.client
import json
import re
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fsspec
import pytest

from tokenmill import storage


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command, port=None, **options):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_until(lambda: port is None or is_listening(port))
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def serving(answer):
    """`answer(request, body)` gives the status, the headers and the body, which may be JSON to be. Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def handle_any(self):
            status, headers, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"content-length": len(body), "content-type": "application/json"} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = handle_any

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.block_on_close, server.handle_error = False, lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


class Proxy:
    """Stands before a server and records requests. `interfere` may return a status to answer with instead."""

    def __init__(self, port):
        self.port, self.requests, self.interfere = port, [], lambda request: None
        self.served = []
        """The path and the size of each answer."""

    def __call__(self, request, body):
        request.body = body
        self.requests.append((request.command, request.path, request.headers.get("Range")))
        if status := self.interfere(request):
            return status, {}, b""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            del request.headers["Expect"]
            connection.request(request.command, request.path, body, dict(request.headers))
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            content = response.read()
        self.served.append((unquote(request.path), len(content)))
        own = ("transfer-encoding", "date", "server")
        return response.status, {name: value for name, value in headers.items() if name not in own}, content


@contextlib.contextmanager
def bucket_server(scheme):
    """moto or the Cloud Storage emulator, with a bucket `bucket`, set up for this process and its children."""
    port = free_port()
    commands = {
        "s3": ["moto.server", "-H", "127.0.0.1", "-p", port],
        "gs": [
            "gcp_storage_emulator",
            "start",
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--in-memory",
            "--default-bucket",
            "bucket",
        ],
    }
    proxy = Proxy(port)
    with (
        running(sys.executable, "-m", *commands[scheme], port=port),
        serving(proxy) as front,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL" if scheme == "s3" else "STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{front}")
        patch.setenv("FSSPEC_GS", '{"token": "anon"}')
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        storage.locate(f"{scheme}://")[0].clear_instance_cache()
        proxy.system, _ = storage.locate(f"{scheme}://")
        if scheme == "s3":
            proxy.system.mkdir("bucket")
        yield proxy


def bucket_hashes(system, folder):
    return {name[len(folder) + 1 :]: hashlib.sha256(system.cat_file(name)).hexdigest() for name in system.find(folder)}


class Hub:
    """A dataset with a list of commits, each a map of name to content. `landing` lands with the next download."""

    def __init__(self, *commits):
        self.commits, self.landing = list(commits), None

    def __call__(self, request, body):
        path = unquote(urlsplit(request.path).path)
        found = re.search(r"/(resolve|paths-info|tree|revision)/([^/]+)/?(.*)", path)
        kind, revision, name = found.groups() if found else ("revision", "main", "")
        number = len(self.commits) - 1 if revision == "main" else int(revision)
        files = self.commits[number]
        if kind == "resolve":
            self.commits += [self.landing] if self.landing else []
            self.landing = None
            start, end = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
            return 206, {}, files[name][start : end + 1]
        if kind == "revision":
            return 200, {}, {"id": "org/corpus", "sha": f"{number:040}"}
        wanted = [name for name in files if kind == "tree" or name.encode() in body]
        if kind == "tree" and name:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        oids = {name: hashlib.sha1(files[name]).hexdigest() for name in wanted}
        return 200, {}, [{"type": "file", "path": one, "size": len(files[one]), "oid": oids[one]} for one in wanted]
