"""Real agents that served has no class for, run as those in agents.py are."""

import json
import os
import socket
import subprocess
from pathlib import Path

# The place in a home where each client finds personal instructions.
PERSONAL_FILES = {
    "continue": ".continue/rules/personal.md",
    "gptme": ".config/gptme/AGENTS.md",
    "crush": ".config/crush/CRUSH.md",
    "vibe": ".vibe/AGENTS.md",
    "cline": ".cline/rules/personal.md",
    "openhands": ".openhands/skills/personal.md",
}
OPENHANDS = """
import os, sys
from openhands.sdk import LLM, Agent, AgentContext, Conversation, Tool
from openhands.tools.terminal import TerminalTool

llm = LLM(model="openai/m", base_url=os.environ["OPENAI_BASE_URL"], api_key="none")
context = AgentContext(load_user_skills=True, load_project_skills=True)
tools = [Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})]
conversation = Conversation(Agent(llm=llm, tools=tools, agent_context=context), workspace=os.getcwd())
conversation.send_message(sys.argv[1])
conversation.run()
"""


def steps(client):
    """For the scripted engine: one shell command, and then the end of the run."""
    shell = "echo looked-around"
    call = {
        "continue": ["Bash", {"command": shell}],
        "gptme": ["shell", {"command": shell}],
        "crush": ["bash", {"command": shell, "description": "Look around"}],
        "vibe": ["bash", {"command": shell}],
        "cline": ["run_commands", {"commands": [shell]}],
        "openhands": ["terminal", {"command": shell, "security_risk": "LOW"}],
    }[client]
    end = {
        "gptme": ["complete", {}],
        "cline": ["submit_and_exit", {"summary": "Looked around, and found nothing to change.", "verified": True}],
    }.get(client)
    # Crush drops a call that shares its chunk with text.
    return [{"when": '"tool_call_id"', "call": end}, {"when": '"tools"', "say": "", "call": call}]


def configs(client, base):
    """The files that point a client at served, by their place in its home."""
    model = {"name": "m", "model": "m", "provider": "openai", "apiBase": base, "apiKey": "none"}
    provider = {"type": "openai-compat", "base_url": base, "api_key": "none"}
    crush = {
        "providers": {"served": provider | {"models": [{"id": "m", "name": "m", "context_window": 131072}]}},
        "options": {"context_paths": [f"~/{PERSONAL_FILES['crush']}"]},  # it reads none from a home by default
    }
    vibe = f"""active_model = "m"
enable_telemetry = false
enable_update_checks = false
providers = [{{ name = "served", api_base = "{base}" }}]
models = [{{ name = "m", alias = "m", provider = "served" }}]
"""
    return {
        "continue": {".continue/config.yaml": json.dumps({"name": "served", "version": "1", "models": [model]})},
        "crush": {".config/crush/crush.json": json.dumps(crush)},
        "vibe": {".vibe/config.toml": vibe},
    }.get(client, {})


def commands(client, root, base, home, prompt):
    cn, cline = root / "continue/node_modules/.bin/cn", root / "cline/node_modules/@cline/cli-linux-x64/bin/cline"
    return {
        "continue": [[cn, "--config", home / ".continue/config.yaml", "--auto", "-p", prompt]],
        "gptme": [[root / "gptme/bin/gptme", "--non-interactive", "--model", "local/m", "--workspace", ".", prompt]],
        "crush": [[root / "crush/bin/crush", "run", "--quiet", prompt]],
        "vibe": [[root / "vibe/bin/vibe", "--trust", "--auto-approve", "-p", prompt]],
        "cline": [[cline, "auth", "-p", "openai-compatible", "-k", "none", "-m", "m", "-b", base], [cline, prompt]],
        "openhands": [[root / "openhands/bin/python", "-P", "-c", OPENHANDS, prompt]],
    }[client]


def run_unknown_agent(client, url, home, project, prompt, files):
    """Runs one trial to its end. `files` are put in the home first."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through scripts/test-agents"
    root, base = Path(os.environ["AGENTS"]).parent, f"{url}/v1"
    (home / ".tmp").mkdir(parents=True)
    for name, text in (configs(client, base) | files).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    environment = {
        "PATH": f"{root}/runtime/bin:/usr/bin:/bin",
        "HOME": str(home),
        "TMPDIR": str(home / ".tmp"),
        "LANG": "C.UTF-8",
        "OPENAI_BASE_URL": base,
        "OPENAI_API_KEY": "none",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        **{f"CRUSH_DISABLE_{name}": "1" for name in ("METRICS", "PROVIDER_AUTO_UPDATE", "DEFAULT_PROVIDERS")},
    }
    for line in commands(client, root, base, home, prompt):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 400}
        done = subprocess.run(line, env=environment, cwd=project, **options)
        assert done.returncode == 0, done.stdout + done.stderr
