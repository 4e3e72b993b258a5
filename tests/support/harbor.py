"""A small Harbor dataset, a script for the engine that solves some of it, and the recipe's shell blocks."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

from tests.support.daemon import SERVED

PAGE = Path(__file__).parents[2] / "docs/containers.md"
IMAGE, LATE_IMAGE = "served-task", "served-late-task"
# Each task's instruction, and the answer that its verifier wants in /app/answer.
TASKS = {
    "add": ("Put the sum of 19 and 23 in /app/answer.", "42"),
    "capital": ("Which city is the capital of Norway? The file /app/answer should name it.", "Oslo"),
    "reverse": ("Spell the word drawer backwards, and save that as /app/answer.", "reward"),
    "late": ("Count the days of a leap year. Leave only the number in /app/answer.", "366"),
}


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGE.read_text())


def write_tasks(directory):
    """The task `late` cannot start until its image exists."""
    for name, (instruction, answer) in TASKS.items():
        files = {
            "instruction.md": instruction,
            "task.toml": f'[agent]\ntimeout_sec = 240\n[environment]\ndocker_image = "{image_of(name)}"',
            "environment/docker-compose.yaml": "services: {main: {pull_policy: never, stop_grace_period: 0s}}",
            "tests/test.sh": "#!/bin/sh\ncp /etc/hosts /logs/verifier/\n"
            f"{{ grep -qx {answer} /app/answer && echo 1 || echo 0; }} >/logs/verifier/reward.txt",
        }
        for path, text in files.items():
            (file := directory / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")


def image_of(task):
    return LATE_IMAGE if task == "late" else IMAGE


def solving(agent, solved):
    """The engine's script: one command for each task, which writes the right answer only for those in `solved`."""
    steps = [{"when": "saved-2", "say": "The answer is saved."}] if agent == "claude-code" else []
    for name, (instruction, answer) in TASKS.items():
        command = f"echo {answer if name in solved else 'unknown'} >/app/answer; echo saved-$((1 + 1))"
        if agent == "claude-code":
            steps.append({"when": instruction, "call": ["Bash", {"command": command}]})
        else:
            reply = {"analysis": name, "plan": "Save it.", "task_complete": True}
            keys = [{"keystrokes": f"{command}\n", "duration": 0.5}]
            steps.append({"when": instruction, "times": 1, "say": json.dumps(reply | {"commands": keys})})
            steps.append({"when": instruction, "say": json.dumps(reply | {"commands": []})})
    return {"steps": steps}


class Shell:
    """Runs commands in the folder that holds `tasks` and `jobs`, with nothing of the user's environment."""

    def __init__(self, directory, config):
        assert {name for _, name in socket.if_nameindex()} == {"lo", "docker0"}, "run this through scripts/test-harbor"
        self.directory = directory
        harbor = Path(os.environ["AGENTS"]).parent / "harbor/bin"
        self.environment = {name: os.environ[name] for name in ("DOCKER_HOST", "DOCKER_CONFIG")} | {
            "PATH": f"{Path(SERVED).parent}:{harbor}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(directory / "home"),
            "LANG": "C.UTF-8",
            "SERVED_CONFIG": str(config),
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def run(self, commands, expect=0):
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", commands],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        print(commands, done.stdout, done.stderr, sep="\n")
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout

    def mean(self, job):
        """Harbor's own figure for a job."""
        result = json.loads((self.directory / "jobs" / job / "result.json").read_text())
        (evaluation,) = result["stats"]["evals"].values()
        return evaluation["metrics"][0]["mean"]

    def trials(self, job):
        results = (json.loads(file.read_text()) for file in (self.directory / "jobs" / job).glob("*/result.json"))
        return {result["task_name"]: result for result in results}
