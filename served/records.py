"""The frozen records that pass between layers. Launches, arrivals, endings, scores and decisions are facts."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Json = dict[str, Any]
Outcome = Literal["ok", "rejected", "cancelled", "failed", "interrupted"]
Kind = Literal["first", "turn", "retry", "side", "subagent", "compaction", "unknown"]
MAIN_KINDS = ("first", "turn", "retry", "unknown")  # the main agent's own work
StopReason = Literal["end", "tool_call", "output_limit", "context"]
CUT_OFF = ("output_limit", "context")
Mark = Literal["empty", "unparsed_call", "repetition", "repeated_call"]
RunEnding = Literal[
    "finished", "timed_out", "cut_short", "overflow", "server_error", "cut_off", "empty", "unparsed_call"
]
Source = Literal["live", "capture", "probe", "import"]


class WeightsFile(Struct, frozen=True):
    role: str  # model, draft, projector or adapter
    path: str
    sha256: str
    size_bytes: int


class Condition(Struct, kw_only=True, frozen=True):
    """All on the server's side that can change a result. None means that served cannot know."""

    weights_sha256: str | None = None
    weights: tuple[WeightsFile, ...] = ()
    vocabulary_sha256: str | None = None
    tokenizer_path: str | None = None
    template_sha256: str | None = None
    template_omits: tuple[str, ...] = ()  # of "tools", "reasoning", "past_reasoning" and "effort"
    template_repairs: tuple[str, ...] = ()  # those that it needs
    template_cannot: tuple[str, ...] = ()  # what it does not show even so
    effort_levels: tuple[str, ...] = ()  # where the template refuses others
    modalities: tuple[str, ...] = ()  # of "vision", "audio" and "video"
    engine_build: str | None = None
    engine_args: tuple[str, ...] = ()
    engine_config_sha256: str | None = None
    device: str | None = None
    gpus: tuple[str, ...] = ()
    gpu_layers: int | None = None  # set where the config allows a partial offload
    buffers: dict[str, float] | None = None  # the MiB of weights on each device
    env: dict[str, str] | None = None
    driver: str | None = None
    context: int | None = None
    slots: int | None = None
    kv_type: str | None = None
    sampler: Json | None = None
    sampler_sources: dict[str, str] | None = None
    mtp: bool | None = None
    mtp_note: str | None = None
    speculation: str | None = None
    draft_tokens: int | None = None
    lookup: bool | None = None
    warm_start: bool | None = None
    upstream: str | None = None
    upstream_model: str | None = None
    max_output_tokens: int | None = None
    pin: bool | None = None

    @property
    def mtp_summary(self) -> str:
        return f"MTP on, drafting {self.draft_tokens}" if self.mtp else f"MTP off ({self.mtp_note})"


class Launch(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A model became ready to answer under a condition."""

    time: float
    model: str
    condition: Condition
    reason: str = "start"  # why it was not loaded: start, swap, idle, crash, reload or unload
    replaced: str | None = None
    load_seconds: float | None = None


class ClientRules(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A [clients.NAME] table. An arrival keeps the one that it matched, so that a rebuild needs no config."""

    name: str
    user_agent: str | None = None
    prompt_contains: tuple[str, ...] = ()
    session_header: str | None = None
    task_starts: str | None = None
    task_ends: str | None = None


class Arrival(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A request as it came in. It is written before any of the reply leaves."""

    time: float
    api: str
    source: Source = "live"
    model: str | None = None
    model_asked: str | None = None
    rerouted: bool = False  # the name asked for is neither the model's nor one of its aliases
    tags: dict[str, str] = {}
    headers: dict[str, str] = {}
    body_sha256: str | None = None
    body_bytes: int | None = None
    stream: bool = False
    sampler_overrides: Json = {}
    output_limit: int | None = None
    repairs: tuple[str, ...] = ()
    not_shown: tuple[str, ...] = ()
    client_rules: ClientRules | None = None
    imported: Json = {}  # what another tool's history says, in place of a body


class Counts(Struct, kw_only=True, omit_defaults=True):
    """The engine's counts. `prompt_tokens` includes the cached ones in every API."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None  # among the output tokens
    draft_tokens: int | None = None
    draft_accepted: int | None = None


class Ending(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """How a request ended. It is written before the end of the reply leaves."""

    time: float
    outcome: Outcome
    counts: Counts
    status: int | None = None
    error: str | None = None
    launch: int | None = None
    model_answered: str | None = None
    sampler_changes: Json | None = None  # where the sampler in effect differed from the defaults; None if not known
    calls: tuple[tuple[str, str], ...] = ()  # (id, tool name)
    not_shown: tuple[str, ...] = ()
    cache_source: str | None = None
    swapped_out: str | None = None
    queue_seconds: float | None = None
    waited_for: int | None = None  # the request that held it up longest
    first_token_seconds: float | None = None
    decode_seconds: float | None = None
    duration_seconds: float | None = None
    energy_joules: float | None = None
    repairs: tuple[str, ...] = ()  # those that depended on the model
    stop_reason: StopReason | None = None
    reply_id: str | None = None
    reply_sha256: str | None = None
    reply_bytes: int | None = None


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class ReplyText(Struct, kw_only=True, frozen=True):
    """What the model said, as far as it got."""

    reasoning: str
    text: str
    tool_calls: tuple[ToolCall, ...]
    truncated: bool = False  # it said more than served keeps


class Score(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A trial's result. A later one for the same run or trial replaces it."""

    time: float
    reward: float
    request: int | None = None  # one of its run; None if served has none
    trial: str | None = None  # its name in the harness
    trial_id: str | None = None
    task: str | None = None
    timed_out: bool = False
    error: str | None = None  # what the harness says went wrong
    tags: dict[str, str] = {}
    # For a trial that has no run:
    started: float | None = None
    like: int | None = None  # a request of a trial with the same agent and model
    is_unmatched: bool = False  # the harness says that it used a model


class Decision(Struct, kw_only=True, frozen=True):
    """Something that the operator did: `accept`, `withdraw`, `void`, `unvoid`, `prune`, or set the `rules`."""

    time: float
    action: str
    details: Json


class Part(Struct, frozen=True, omit_defaults=True):
    """A labelled, counted piece of a prompt, without its text."""

    kind: str
    name: str
    tokens: int
    digest: str
    key: str = ""  # the name, free of the run's home and directory
    stable_digest: str = ""  # the digest of the text, free of dates, directories and ids
    server: str | None = None  # the MCP server that it belongs to
    path: str | None = None
    origin: Literal["project", "outside", "client"] = "client"
    estimated: bool = False
    sentences: bytes = b""  # of a preamble or a task: the hash, length and line of each, by which texts are compared


class Miss(Struct, frozen=True, omit_defaults=True):
    """Tokens that a turn could have reused and did not."""

    lost_tokens: int
    cause: str
    part: str | None = None
    at_token: int | None = None


class Request(Struct, frozen=True):
    """Where a request stands in its run."""

    id: int
    time: float
    run: int
    kind: Kind
    client: str
    model: str | None
    evidence: str
    parent: int | None  # the request whose prompt it should extend
    opens: bool  # it starts a main agent's conversation
    root: int  # the request that started its conversation
    miss: Miss | None = None
    marks: tuple[Mark, ...] = ()


class Record(NamedTuple):
    request: Request
    arrival: Arrival
    ending: Ending | None
    ended_seq: int | None  # the ending's place in the chain


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def was_processed(api: str, outcome: str | None) -> bool:
    """A refused prompt and a token count have a size, and the model did no work on them."""
    return outcome != "rejected" and not api.endswith("_tokens")


def final_counts(api: str, ending: Ending | None) -> Counts:
    """What a request adds to any total. Some APIs give the prompt's size early, but half a count is no count."""
    is_whole = ending and (ending.outcome == "ok" or ending.counts.output_tokens is not None)
    return ending.counts if ending and is_whole and was_processed(api, ending.outcome) else Counts()
