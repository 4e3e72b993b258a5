"""The references, held to the code."""

import json
import re
import socket
import subprocess
from pathlib import Path

import click
import msgspec
import pytest
from grafana_foundation_sdk.models.dashboard import Dashboard

from scripts import dashboards
from served import sampler
from served.analysis.totals import METRICS
from served.cli import cli
from served.config import schema
from served.config.load import load_config
from served.web.api import api_routes
from tests.support.daemon import run_served

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def section(text, heading):
    return re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", text)[1]


def rows(text):
    """Each table row whose first cell is code: that code, and the second cell."""
    return {name: second.strip() for name, second in re.findall(r"(?m)^\| `([^`]+)` \|([^|]*)\|", text)}


@pytest.mark.parametrize(
    ("heading", "kind"),
    [
        ("Top level", schema.Config),
        ("`[models.NAME]`", schema.ModelConfig),
        ("`[clients.NAME]`", schema.ClientConfig),
        ("`[engine]`", schema.EngineConfig),
        ("`[alarm]`", schema.AlarmConfig),
    ],
)
def test_every_config_key_is_there_with_its_default(heading, kind):
    fields = [
        f
        for f in msgspec.structs.fields(kind)
        if f.name not in ("name", "directory", "models", "clients", "engine", "alarm")
    ]
    defaults = {
        f.name: f"`{json.dumps(f.default)}`" if f.default not in (None, "", (), msgspec.NODEFAULT) else ""
        for f in fields
    }
    assert rows(section(page("configuration"), heading)) == defaults | (
        {"extends": ""} if kind is schema.ModelConfig else {}
    )


def test_every_sampler_key_rule_and_route_is_there():
    assert [key for key in sampler.KEYS if f"`{key}`" not in page("configuration")] == []
    assert set(rows(section(page("alarms"), "The rules"))) == {*schema.RULES, "tainted", "not_checked", "void", "clean"}
    assert set(re.findall(r"(?:GET|POST) (/api/\w+)", page("harness"))) == {
        r.path.partition("/{")[0] for r in api_routes(None)
    }


def test_every_example_config_loads(tmp_path):
    examples = re.findall(r"(?s)```toml\n(.*?)```", page("configuration"))
    for text in (*examples, (ROOT / "configs/served.toml").read_text()):
        (file := tmp_path / "served.toml").write_text(text)
        assert load_config(file).models


def test_every_command_and_option_is_there():
    text = page("commands")
    assert set(re.findall(r"(?m)^### (\w+)", text)) == set(cli.commands)
    common = text.partition("## Running")[0]
    for name, command in cli.commands.items():
        command = command.commands["build"] if isinstance(command, click.Group) else command
        options = {o for p in command.params if isinstance(p, click.Option) for o in p.opts if o.startswith("--")}
        assert [option for option in options if option not in section(text, name) + common] == [], name
        usage = re.search(r"`served [^`]*`", section(text, name))[0]
        assert set(re.findall(r"--[a-z-]+", usage)) <= options, name


def test_every_metric_is_there_with_its_labels():
    documented = rows(page("metrics").partition("## Prometheus")[0])
    source = "".join(file.read_text() for file in (ROOT / "served").rglob("*.py"))
    assert set(documented) == set(re.findall(r'"(served_[a-z_]+)"', source))
    assert {name: documented[name] for name in METRICS} == {name: ", ".join(m.labels) for name, m in METRICS.items()}


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_and_named_files_exist(file):
    text = file.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = file.parent / target if target else file
        assert linked.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
    for name in re.findall(r"`(scripts/[\w./-]+|[\w/]+\.py)\b", text):
        assert (ROOT / name).exists() or (ROOT / "served" / name).exists(), name


def test_the_dashboards_are_what_their_script_writes():
    assert {file.name: file.read_text() for file in dashboards.DIRECTORY.iterdir()} == dashboards.rendered()


@pytest.mark.parametrize("text", dashboards.rendered().values(), ids=dashboards.rendered())
def test_grafanas_sdk_reads_each_dashboard_back_with_its_bounds_and_annotations_have_text(text):
    board = Dashboard.from_json(document := json.loads(text))
    assert [panel.title for panel in board.panels] == [panel["title"] for panel in document["panels"]]
    shares = [
        panel.field_config.defaults for panel in board.panels if panel.field_config.defaults.unit == "percentunit"
    ]
    assert {(each.min_val, each.max_val) for each in shares} == {(0, 1)}
    assert all("{{model}}" in each["textFormat"] for each in document["annotations"].get("list", []))


def test_files_writes_out_what_comes_with_the_package_and_overwrites_nothing(tmp_path):
    run_served("files", tmp_path)
    assert (tmp_path / "systemd/served.service").read_bytes() == (ROOT / "systemd/served.service").read_bytes()
    (tmp_path / "configs/served.toml").write_text("mine")
    run_served("files", tmp_path)
    assert (tmp_path / "configs/served.toml").read_text() == "mine"


def test_the_tutorials_commands_do_what_it_says(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", page("tutorial"))).replace("8080", port)
    script = f"trap 'kill $! 2>/dev/null || true' EXIT\n{commands.replace('~/', f'{tmp_path}/')}"
    done = subprocess.run(["bash", "-ec", script], cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = "".join(re.findall(r"(?s)```text\n(.*?)```", page("tutorial")))
    assert [line for line in shown.splitlines() if not is_said(line, done.stdout)] == []


def is_said(line, output):
    """Figures may differ a little with the processor and the clock."""
    return line == "..." or re.search(
        re.sub(r"(\\ )+", " +", re.sub(r"(\\[-+])?\d+", r"[-+]?\\d+", re.escape(line))), output
    )


def test_the_demo_says_what_the_readme_shows():
    said = run_served("demo", "--exit").stdout.decode()
    shown = re.search(r"(?s)\$ served demo\n(.*?)```", (ROOT / "README.md").read_text())[1]
    assert [line for line in shown.splitlines() if not is_said(line, said)] == []
    assert "/home/me/.agent/AGENTS.md" in said
