"""A container's way to the daemon: two network namespaces and a veth pair. Opt in with scripts/test-agents."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from tests.support.daemon import until

pytestmark = pytest.mark.agents

BRIDGE = "172.17.0.1"
CALL = """
import http.client, sys
address, path, key, body = sys.argv[1:]
connection = http.client.HTTPConnection(address, 8080, timeout=60)
headers = {"host": "host.docker.internal:8080", "authorization": f"Bearer {key}"}
connection.request("POST" if body else "GET", path, body or None, headers)
print(connection.getresponse().status)
"""


@contextlib.contextmanager
def namespace():
    """A process in a new one, and the prefix of a command that runs there."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        yield holder.pid, ["nsenter", "--net", f"--target={holder.pid}"]


def test_a_container_reaches_the_models_with_its_key_and_never_the_ledger(serve):
    with namespace() as (_, on_host), namespace() as (guest, in_guest):
        subprocess.run([*on_host, *f"ip link add host type veth peer name guest netns {guest}".split()], check=True)
        for prefix, device, address in ((on_host, "host", BRIDGE), (in_guest, "guest", "172.17.0.2")):
            steps = f"link set lo up\naddr add {address}/16 dev {device}\nlink set {device} up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=steps, text=True, check=True)
        daemon = serve(prefix=on_host, listen=f"{BRIDGE}:8080", api_keys=["agents-key"])

        def status(path, key, body=""):
            line = [*in_guest, sys.executable, "-c", CALL, BRIDGE, path, key, body]
            return int(subprocess.run(line, capture_output=True, check=True).stdout)

        chat = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2})
        assert status("/t/run=trial/v1/chat/completions", "agents-key", chat) == 200
        assert status("/v1/chat/completions", "wrong", chat) == 401
        assert [status(path, "agents-key") for path in ("/api/runs", "/runs")] == [401, 401]
        daemon.stop()
    assert [run["id"] for run in daemon.json("runs")] == ["trial"]
