"""Several hosts on one machine: network namespaces on a bridge, which lies in a namespace of its own."""

import contextlib
import os
import subprocess
import uuid
from dataclasses import dataclass

from servers import running


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


def can_make_namespaces():
    name = f"tm{uuid.uuid4().hex[:8]}"
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        ip("netns", "add", name)
        ip("netns", "delete", name)
        return True
    return False


@dataclass
class Host:
    namespace: str
    address: str

    def command(self, *words, hiding=None):
        """`hiding` is a folder that the command sees empty, and has for its home and its temporary files."""
        prefix = ["ip", "netns", "exec", self.namespace]
        if hiding:
            script = 'mount -t tmpfs none "$0" && cd "$0" && HOME=$0 TMPDIR=$0 XDG_CACHE_HOME=$0 exec "$@"'
            prefix += ["sh", "-c", script, hiding]
        return list(map(str, (*prefix, *words)))

    def cut_link(self):
        ip("-n", self.namespace, "link", "set", "eth0", "down")


class Network(contextlib.ExitStack):
    def __enter__(self):
        self._name = f"tm{uuid.uuid4().hex[:8]}"
        self._count = 0
        self.environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        self._add_namespace(self._name)
        ip("-n", self._name, "link", "add", "bridge0", "up", "type", "bridge")
        return self

    def host(self):
        self._count += 1
        host = Host(f"{self._name}-{self._count}", f"10.77.0.{self._count}")
        port = f"port{self._count}"
        self._add_namespace(host.namespace)
        ip("-n", self._name, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", host.namespace)
        ip("-n", self._name, "link", "set", port, "master", "bridge0", "up")
        ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        for link in ("eth0", "lo"):
            ip("-n", host.namespace, "link", "set", link, "up")
        return host

    def start(self, command):
        return self.enter_context(running(*command, env=self.environment))

    def _add_namespace(self, name):
        ip("netns", "add", name)
        self.callback(ip, "netns", "delete", name)
