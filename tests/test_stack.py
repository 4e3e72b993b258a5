"""Real Prometheus and Alertmanager on loopback. Opt in with `scripts/test -m stack`."""

import contextlib
import json
import math
import re
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.conftest import hosted
from tests.support.daemon import call, until
from tests.support.receiver import Receiver
from tests.support.shapes import Run, prose

pytestmark = pytest.mark.stack
CONFIGS = Path(__file__).parents[1] / "configs"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def running(directory, program, address, *arguments):
    def ready():
        with contextlib.suppress(ConnectionError):
            return call(f"http://{address}", "/-/ready").status == 200

    with (directory / f"{program}.log").open("w") as log:
        process = subprocess.Popen([program, f"--web.listen-address={address}", *arguments], cwd=directory, stderr=log)
    try:
        until(ready)
        yield
    finally:
        process.kill()
        process.wait()


def dashboard_queries():
    for file in (CONFIGS / "grafana/dashboards").glob("*.json"):
        board = json.loads(file.read_text())
        targets = [target for panel in board["panels"] for target in panel["targets"]]
        expressions = [each["expr"] for each in (*targets, *board["annotations"].get("list", []))]
        for variable in board["templating"]["list"][1:]:
            metric, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            expressions.append(f"count by ({label}) ({metric}) unless count by ({label}) (vector(1))")
        for expression in expressions:
            yield (
                re.sub(r"\$(instance|model|client)", ".*", expression)
                .replace("$__rate_interval", "5m")
                .replace("$__interval", "5m")
            )


def test_the_shipped_rules_pass_their_unit_tests():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "rules.test.yml"]):
        done = subprocess.run(["promtool", *arguments], cwd=CONFIGS / "prometheus", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_leak_travels_from_a_request_to_a_receiver_and_every_dashboard_query_has_data(serve, tmp_path):
    daemon = serve({"m": hosted(mtp="on")}, alarm={"every_seconds": 0.5, "off": ["endings"]})
    prometheus, alertmanager = free_address(), free_address()

    def query(expression):
        answer = call(f"http://{prometheus}", f"/api/v1/query?{urlencode({'query': expression})}")
        assert answer.status == 200, (expression, answer.raw)
        return [value for sample in answer.json["data"]["result"] if not math.isnan(value := float(sample["value"][1]))]

    def a_run(files):
        run = Run(files=files)
        daemon.call(*run.request(max_tokens=32))
        run.date = "2031-04-06"  # so that there is a cache miss
        daemon.call(*run.turn().request(max_tokens=32))

    with Receiver() as receiver, contextlib.ExitStack() as stack:
        changes = {"127.0.0.1:8080": daemon.url.removeprefix("http://"), "127.0.0.1:9093": alertmanager}
        changes |= {"http://127.0.0.1:9000": receiver.url, ": 15s": ": 1s", ": 30s": ": 1s"}
        for file in (CONFIGS / "prometheus").iterdir():
            (tmp_path / file.name).write_text(
                re.sub("|".join(changes), lambda found: changes[found[0]], file.read_text())
            )
        options = ("--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address=")
        stack.enter_context(running(tmp_path, "prometheus-alertmanager", alertmanager, *options))
        stack.enter_context(
            running(tmp_path, "prometheus", prometheus, "--config.file=prometheus.yml", "--storage.tsdb.path=data")
        )
        a_run({})
        until(lambda: query("served_alarm_firing") == [0])
        assert receiver.taken == []
        a_run({"~/.claude/CLAUDE.md": prose(300)})
        labels = until(lambda: receiver.taken, 90)[0]["alerts"][0]["labels"]
        assert [labels[key] for key in ("alertname", "rule", "client", "model")] == [
            "ServedAlarm",
            "jump",
            "opencode",
            "m",
        ]
        queries = list(dashboard_queries())
        assert len(queries) > 30
        assert [expression for expression in queries if not query(expression) and "served_gpu" not in expression] == []
    checked = subprocess.run(["promtool", "check", "metrics"], input=daemon.call("/metrics").raw, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
