"""A real `served` process, and plain HTTP to it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from served.build.engines import find_engine
from tests.support.forking import Forked

SERVED = str(Path(sys.executable).with_name("served"))
forks = False  # the default tests set it. Anything with an environment of its own still gets a new Python.
SCRIPTED_ENGINE = Path(__file__).with_name("scripted_engine.py")


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return result


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Answer(NamedTuple):
    status: int
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def events(self):
        return [json.loads(data) for data in re.findall(rb"(?m)^data: ?(\{.*)$", self.raw)]


def send(url, path, body=None, headers=None, timeout=120):
    """The connection, with the request sent and no reply read."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=timeout)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        connection.request("GET" if data is None else "POST", path, data, headers or {})
    except OSError:
        connection.close()
        raise
    return connection


def call(url, path, body=None, headers=None, timeout=120):
    with contextlib.closing(send(url, path, body, headers, timeout)) as connection:
        response = connection.getresponse()
        return Answer(response.status, {name.lower(): value for name, value in response.getheaders()}, response.read())


def run_served(*arguments, env=None, expect=0, **options):
    if forks and not env and not options:
        with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as errors:
            status = Forked(arguments, os.environ, out.name, errors.name).wait()
            done = subprocess.CompletedProcess(arguments, status, out.read(), errors.read())
    else:
        done = subprocess.run(
            [SERVED, *map(str, arguments)], capture_output=True, env=os.environ | (env or {}), **options
        )
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    assert done.returncode == expect, (done.stdout + done.stderr).decode()
    return done


class Daemon:
    def __init__(self, directory, models, *, env=None, command=("serve",), prefix=(), **settings):
        self.directory, self.env, self.command, self.prefix = Path(directory), env or {}, command, prefix
        self.directory.mkdir(parents=True, exist_ok=True)
        self.config, self.state = self.directory / "served.toml", self.directory / settings.get("state_dir", "state")
        self.process = self.url = None
        self.configure(models, **settings)

    def configure(self, models, **settings):
        self.models = models
        settings = {"listen": "127.0.0.1:0", "state_dir": "state", "models": models} | settings
        self.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))

    def start(self):
        (self.state / "daemon.url").unlink(missing_ok=True)
        with (self.directory / "log").open("ab") as log:
            arguments = [*map(str, self.command), "-c", self.config]
            if forks and not self.env and not self.prefix:
                self.process = Forked(arguments, os.environ, log.name, log.name)
            else:
                command = [*self.prefix, SERVED, *arguments]
                self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)
        until(lambda: (self.state / "daemon.url").exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = (self.state / "daemon.url").read_text()
        return self

    def stop(self, number=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(number)
            self.process.wait(70)

    def restart(self, number=signal.SIGTERM):
        self.stop(number)
        return self.start()

    def reload(self):
        before = self.log.lower().count("reloaded")
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.log.lower().count("reloaded") > before)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    @property
    def token(self):
        return (self.state / "admin-token").read_text().strip()

    def children(self, marker):
        pids = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        found = []
        for pid in pids:
            with contextlib.suppress(OSError):
                found += [int(pid)] if marker.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() else []
        return found

    def engines(self):
        return self.children("--ctx-size")

    def decoded(self):
        """How many tokens the engine's first slot has generated for its request so far."""
        with socket.socket(socket.AF_UNIX) as channel:
            folder = os.open(self.state / "run", os.O_RDONLY)
            channel.connect(f"/proc/self/fd/{folder}/{next((self.state / 'run').glob('*.sock')).name}")
            os.close(folder)
            with contextlib.closing(http.client.HTTPConnection("engine")) as connection:
                connection.sock = channel
                connection.request("GET", "/slots")
                slot = json.load(connection.getresponse())[0]
        return slot["next_token"][0]["n_decoded"] if slot["is_processing"] else 0

    def call(self, path, body=None, headers=None, **options):
        return call(self.url, path, body, headers, **options)

    def send(self, path, body, headers=None):
        return send(self.url, path, body, headers)

    def chat(self, text="Hello", *, tags="", **body):
        body = {
            "model": next(iter(self.models), "any"),
            "messages": [{"role": "user", "content": text}],
            "max_tokens": 4,
        } | body
        return self.call(f"{'/t/' + tags if tags else ''}/v1/chat/completions", body)

    def api(self, path, body=None):
        answer = self.call(f"/api/{path}", body, {"authorization": f"Bearer {self.token}"})
        assert answer.status == 200, answer.raw
        return answer.json

    def record(self, answer):
        """What the ledger holds about the request that got this answer."""
        return self.api(f"show/request:{answer.headers['x-served-request']}")

    def requests(self):
        return self.api("requests?limit=10000")

    def model(self, name):
        return next(model for model in self.api("models") if model["name"] == name)

    def cli(self, *arguments, expect=0):
        return run_served(*arguments, "-c", self.config, expect=expect).stdout.decode()

    def json(self, *arguments, expect=0):
        return json.loads(self.cli(*arguments, "--json", expect=expect))

    def metric(self, name, **labels):
        """The sum over the matching series, or None if there is none."""
        families = text_string_to_metric_families(self.call("/metrics").raw.decode())
        samples = (sample for family in families for sample in family.samples)
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None


def scripted_engine(directory):
    """A config's `engine` table that runs the stand-in."""
    launcher = Path(directory) / "scripted-engine"
    launcher.parent.mkdir(parents=True, exist_ok=True)
    real_help = f'[ "$1" != --help ] || exec "{find_engine([])}" --help'
    launcher.write_text(f'#!/bin/sh\n{real_help}\nexec "{sys.executable}" "{SCRIPTED_ENGINE}" "$@"\n')
    launcher.chmod(0o755)
    return {"binary": launcher}
