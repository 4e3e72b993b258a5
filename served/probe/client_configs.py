"""Sets up a throwaway home in which each known client talks to served, and to nothing else."""

import json
import os
from pathlib import Path

from served.gateway.capture import MODEL

# The switches by which people isolate a client. Nothing else of the caller's environment is passed on, so that the
# client has no key with which to reach a hosted model.
_PASSED_ON = ("PATH", "LANG", "TERM", "OPENCODE_DISABLE_", "CLAUDE_CODE_DISABLE_")


def write_client_configs(home: Path, url: str, model: str = MODEL, context: int = 65536) -> dict[str, str]:
    """Writes the clients' configs, and returns the environment to run one in."""
    output = context // 4
    opencode = {
        "model": f"served/{model}",
        "autoupdate": False,
        "share": "disabled",
        "enabled_providers": ["served"],
        "provider": {
            "served": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": f"{url}/v1", "apiKey": "none"},
                "models": {model: {"limit": {"context": context, "output": output}}},
            }
        },
    }
    pi = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "none"}
    pi_models = [{"id": model, "contextWindow": context, "maxTokens": output}]
    qwen = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    codex = f"""model = "{model}"
model_provider = "served"
model_context_window = {context}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, remote_plugin = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.served = {{ name = "served", base_url = "{url}/v1", wire_api = "responses" }}
"""
    files = {
        ".config/opencode/opencode.json": json.dumps(opencode),
        ".pi/agent/models.json": json.dumps({"providers": {"served": pi | {"models": pi_models}}}),
        ".pi/agent/settings.json": json.dumps({"defaultProvider": "served", "defaultModel": model}),
        ".codex/config.toml": codex,
        ".qwen/settings.json": json.dumps(qwen),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / ".tmp").mkdir(exist_ok=True)
    quiet = ("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "PI_OFFLINE")
    quiet_opencode = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return {
        **{name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)},
        **dict.fromkeys((*quiet, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"), "1"),
        **{f"OPENCODE_DISABLE_{name}": "1" for name in quiet_opencode},
        "HOME": str(home),
        "TMPDIR": str(home / ".tmp"),
        "PI_TELEMETRY": "0",
        "npm_config_offline": "true",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
        "ANTHROPIC_MODEL": model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": "none",
        "OPENAI_MODEL": model,
        "LLAMA_CPP_BASE_URL": url,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "true",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "AIDER_CHECK_UPDATE": "false",
        "AIDER_ANALYTICS": "false",
    }
