"""Every config key. A key's description is also the fix that its error message gives."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, convert, json

from served.records import ClientRules, Json

RULES = (
    "jump",
    "outside",
    "forbidden",
    "room",
    "compaction_loop",
    "sampler_override",
    "prefix_rewrite",
    "side_swap",
    "other_model",
    "condition",
    "settings",
    "budget",
    "queue",
    "server_error",
    "endings",
)

Count = Annotated[int, Meta(ge=1, le=2**31 - 1, description="a whole number above 0, without quotes or a unit")]
CountOrZero = Annotated[int, Meta(ge=0, le=2**31 - 1, description="a whole number, 0 or more, without quotes")]
Amount = Annotated[float, Meta(gt=0, le=1e9, description="a number above 0, without quotes or a unit")]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$", description="text in quotes")]
Texts = Annotated[tuple[Text, ...], Meta(description='a list of quoted texts, such as ["a", "b"]')]
Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$", description="a URL that starts with http:// or https://")]
Flag = Annotated[bool, Meta(description="true or false, without quotes")]
SlotCount = Annotated[int, Meta(ge=1, le=256, description='a whole number from 1 to 256, or "auto"')]
VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
KvType = Literal["f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]


class ModelConfig(Struct, frozen=True):
    name: str
    directory: str = "/"  # of the config file, where relative paths in engine_args start
    path: Text | None = None
    hf: Annotated[str, Meta(pattern=r"^[\w.-]+/[\w.-]+(:.+)?$", description='"owner/repo:Q4_K_M"')] | None = None
    upstream: Url | None = None
    upstream_model: Text | None = None
    upstream_is_base: Flag = False
    upstream_key: Text | None = None
    tokenizer: Text | None = None
    aliases: Texts = ()
    context: Count | None = None
    slots: SlotCount | Literal["auto"] = "auto"
    device: Literal["auto", "cuda", "cpu"] = "auto"
    gpus: Annotated[tuple[CountOrZero, ...], Meta(description="a list of GPU indexes, such as [0, 1]")] = ()
    gpu_layers: CountOrZero | None = None
    kv_type: KvType = "f16"
    mtp: Literal["on", "off", "auto"] = "auto"
    draft_tokens: Count = 3
    lookup: Flag = False
    draft: Text | None = None
    projector: Text | None = None
    max_output_tokens: Count | None = None
    pin: Flag = False
    embeddings: Flag = False
    warm_start: Flag = True
    idle_unload_seconds: Amount | None = None
    sampler: dict[str, int | float] = {}
    engine_args: Texts = ()
    env: Annotated[dict[VariableName, Text], Meta(description='names with quoted values, such as { A = "1" }')] = {}


class ClientConfig(Struct, frozen=True):
    name: str
    user_agent: Text | None = None
    prompt_contains: Texts = ()
    session_header: Annotated[str, Meta(pattern=r"^[\w-]+$", description="a header's name in quotes")] | None = None
    task_starts: Text | None = None
    task_ends: Text | None = None
    home_files: Texts = ()

    @property
    def rules(self) -> ClientRules:
        return convert(self, ClientRules, from_attributes=True)


class EngineConfig(Struct, frozen=True):
    binary: Text | None = None
    load_timeout_seconds: Amount = 600


class AlarmConfig(Struct, frozen=True):
    every_seconds: Amount = 60
    jump_tokens: Count = 256
    forbid_text: Texts = ()
    forbid_paths: Texts = ()
    min_room: Share = 0.25
    max_preamble_tokens: Count | None = None
    max_run_tokens: Count | None = None
    off: Texts = ()
    taint: Texts = ()
    webhook: Url | None = None

    @property
    def rule_settings(self) -> Json:
        """Those that bear on a verdict, where they are not the defaults."""
        given, defaults = json.decode(json.encode(self)), json.decode(json.encode(AlarmConfig()))
        return {k: v for k, v in given.items() if v != defaults[k] and k not in ("every_seconds", "webhook")}


class Config(Struct, frozen=True):
    listen: Text = "127.0.0.1:8080"
    public_url: Url | None = None
    state_dir: Text = ""
    api_keys: Texts = ()
    max_loaded: Count = 1
    max_queued: Count = 256
    max_wait_seconds: Amount = 120
    hold_seconds: Amount = 240
    drain_seconds: Amount = 60
    reroute_side_requests: Flag = False
    snapshot_gb: Amount = 32
    snapshot_ram_gb: Amount | None = None
    engine: EngineConfig = EngineConfig()
    alarm: AlarmConfig = AlarmConfig()
    models: dict[str, ModelConfig] = {}
    clients: dict[str, ClientConfig] = {}

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def state_path(self) -> Path:
        return Path(self.state_dir)

    @property
    def only_model(self) -> ModelConfig | None:
        """Where there is just one, any name reaches it."""
        return next(iter(self.models.values())) if len(self.models) == 1 else None

    def model_named(self, name: str | None) -> ModelConfig | None:
        return self.models.get(name or "") or next((m for m in self.models.values() if name in m.aliases), None)
