"""The real agents, run headless from npm copies, with an empty environment, in a loopback-only network namespace."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

from served.probe.client_configs import write_client_configs
from tests.support import models
from tests.support.shapes import prose
from tests.support.templates import real_template

TOOLS = Path(__file__).parents[2] / ".tools"
FURTHER_CLIENTS = ("omp", "qwen-code", "terminus-2", "mini-swe-agent", "aider", "inspect")


def qwen_model():
    """The hybrid, with Qwen's real template from the engine's source."""
    return models.model(template=real_template("Qwen3.5-4B"))


def command(client, prompt, *, resume=False, model="m"):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through scripts/test-agents"
    modules = Path(os.environ["AGENTS"])
    root, here = modules.parent, Path(__file__).parent
    quiet_aider = [f"--no-{name}" for name in ("show-model-warnings", "show-release-notes", "pretty", "gitignore")]
    return {
        "omp": [root / "omp/node_modules/.bin/omp", "--model", f"llama.cpp/{model}", "-p", prompt],
        "qwen-code": [root / "qwen/node_modules/.bin/qwen", "--auth-type", "openai", "--yolo", "-p", prompt],
        "terminus-2": [root / "harbor/bin/python", "-P", here / "run_terminus.py", prompt],
        "mini-swe-agent": [
            *(root / "mini/bin/mini", "-m", f"openai/{model}", "-t", prompt),
            *("-y", "--exit-immediately", "--agent-class", "default"),
        ],
        "aider": [
            *(root / "aider/bin/aider", "--model", f"openai/{model}", "--edit-format", "diff", "--yes-always"),
            *(*quiet_aider, "-m", prompt, "main.py"),
        ],
        "inspect": [root / "inspect/bin/python", "-P", here / "run_inspect.py", prompt],
        "opencode": [modules / "opencode-linux-x64/bin/opencode", "run", *["--continue"] * resume, prompt],
        "claude-code": [modules / "@anthropic-ai/claude-code-linux-x64/claude", *["--continue"] * resume, "-p", prompt],
        "pi": ["node", modules / "@mariozechner/pi-coding-agent/dist/cli.js", *["--continue"] * resume, "-p", prompt],
        "codex": ["node", modules / "@openai/codex/bin/codex.js", "exec", "--skip-git-repo-check"]
        + ["resume", "--last"] * resume
        + [prompt],
    }[client]


def search_path(client=None):
    if client in FURTHER_CLIENTS:
        root = Path(os.environ["AGENTS"]).parent
        return f"{root}/omp/node_modules/.bin:{root}/runtime/bin:/usr/bin:/bin"
    ripgrep = next(Path(os.environ["AGENTS"], "@openai").rglob("rg"))  # OpenCode would download one
    return f"{Path(shutil.which('node')).parent}:/usr/bin:/bin:{ripgrep.parent}"


def run_agent(client, url, home, prompt="Say hello.", *, resume=False, model="m", seconds=180, project="project"):
    project = home / project
    project.mkdir(parents=True, exist_ok=True)
    environment = write_client_configs(home, url, model) | {"PATH": search_path(client), "TERM": "xterm"}
    personal = home / ".config/mini-swe-agent/personal.yaml"
    layers = ["-c", "mini.yaml", "-c", personal] if personal.exists() else []
    return subprocess.run(
        [*command(client, prompt, resume=resume, model=model), *layers],
        env=environment,
        cwd=project,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=seconds,
    )


def leaky_home(home, files=(".claude/CLAUDE.md",), skill_root=None):
    """A 28 KB instruction file in each place, and 22 skills."""
    texts = dict.fromkeys(files, prose(8000, "personal")[: 28 << 10])
    for number in range(22 if skill_root else 0):
        texts[f"{skill_root}/skills/hobby-{number}/SKILL.md"] = (
            f"---\nname: hobby-{number}\ndescription: A pastime.\n---\n"
        )
    for name, text in texts.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return home


def harbor_reads(daemon, run):
    """A run's trajectory, after Harbor's own models have validated it."""
    program = (
        "import sys; from harbor.models.trajectories import Trajectory; "
        "print(Trajectory.model_validate_json(sys.stdin.read()).model_dump_json())"
    )
    python, written = (
        Path(os.environ["AGENTS"]).parent / "harbor/bin/python",
        daemon.cli("transcript", run, "--format", "atif"),
    )
    done = subprocess.run([python, "-c", program], input=written, capture_output=True, text=True, env={})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
