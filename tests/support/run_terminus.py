"""Harbor's Terminus-2 on a tmux of its own, in place of a container: run_terminus.py TASK. Run with Harbor's Python."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harbor.agents.terminus_2.terminus_2 import Terminus2
from harbor.environments.base import ExecResult
from harbor.models.agent.context import AgentContext


class Here:
    default_user = None
    session_id = Path.cwd().name

    def __init__(self, logs):
        self.logs = logs

    async def exec(self, command, **_):
        line, variables = ["bash", "-c", command.replace("/logs/agent", self.logs)], {"TMUX_TMPDIR": self.logs}
        done = await asyncio.to_thread(subprocess.run, line, env=os.environ | variables, capture_output=True, text=True)
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.returncode)

    async def is_dir(self, path, **_):
        return Path(path).is_dir()


async def trial(task, logs):
    skills, here = Path.home() / "skills", Here(logs)
    agent = Terminus2(
        logs_dir=Path(logs),
        model_name=f"openai/{os.environ['OPENAI_MODEL']}",
        api_base=os.environ["OPENAI_BASE_URL"],
        max_turns=2,
        record_terminal_session=False,
        skills_dir=str(skills) if skills.exists() else None,
        session_id_headers=["X-Session-ID"],
    )
    agent.session_id = f"{here.session_id}__agent"
    try:
        await agent.setup(here)
        await agent.run(task, here, AgentContext())
    finally:
        await here.exec("tmux kill-session -t terminus-2")


with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # tmux's socket needs a short path
    asyncio.run(trial(sys.argv[1], directory))
