"""What the gateway needs to know about an API. The defaults are OpenAI's conventions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from served import sampler
from served.errors import ContextOverflowError, RequestError
from served.records import Counts, Json
from served.wire import sse
from served.wire.body import as_count, as_object
from served.wire.conversation import Conversation
from served.wire.reply import Reply
from served.wire.settings import settings_in

# A client could use these to take another request's slot, or to change the model behind the condition's back.
_ENGINE_ONLY = ("id_slot", "lora", "response_fields", "n_cache_reuse")
LIMIT_KEYS = ("n_predict", "max_completion_tokens", "max_tokens")
_PROMPT_KEYS = {"messages", "tools", "prompt", "stream"}


@dataclass
class Repaired:
    """A body made fit for the engine, with an account of the difference."""

    body: Json
    repairs: list[str] = field(default_factory=list)
    not_shown: list[str] = field(default_factory=list)
    namespaced: dict[str, tuple[str, str]] = field(default_factory=dict)  # flat name: (namespace, name)
    freeform: set[str] = field(default_factory=set)  # tools that take text, and are shown as functions
    compacts: bool = False  # the client wants a summary that it can send back
    sent: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Primed:
    """Prompt tokens that served had the engine compute just before the request, so that it reports them as cached."""

    tokens: int
    milliseconds: float


class Api(ABC):
    name: str
    path: str
    count_path: str | None = None  # renders the prompt and generates nothing
    prompt_keys: tuple[str, ...] = ("messages", "tools")
    part_types: tuple[str, ...] = ()  # of a message's content, that the engine takes from any model
    text_type = "text"
    limit_key = "max_tokens"
    merges_extra_params = True
    engine_reports_limits = True  # the engine says when a limit stopped a reply
    generates = True
    takes_slot = True
    is_side = False  # no agent's turn, so it may go to whichever model its run uses
    follows_run = True  # a side request or a sub-agent with an unknown model goes to its run's
    reports_reasoning_tokens = False  # its clients need the count
    counts_prompt_at_start = False  # a stream's prompt counts are in its start event alone
    unsupported: str | None = None  # what to say when the engine answers 501
    named_events = False
    start_event: str | None = None
    last_events: tuple[str, ...] = ()
    end_marker = b"data: [DONE]\n\n"  # follows the event that says why the reply stopped

    @abstractmethod
    def conversation(self, body: Json) -> Conversation:
        """Never raises, whatever the body holds."""

    @abstractmethod
    def mend(self, repaired: Repaired) -> None:
        """Makes this API's repairs, without changing the objects of the original body."""

    @abstractmethod
    def read(self, data: Json, reply: Reply) -> None:
        """Takes in one event of a stream, or a whole reply."""

    @abstractmethod
    def canned(self, model: str, counts: Counts, say: str, call: tuple[str, Json] | None) -> tuple[Json, list[Json]]:
        """A reply that says this or calls that tool: whole, and as a stream's events."""

    def repair(self, body: Json) -> Repaired:
        repaired = Repaired(dict(body), sent=body)
        extras = dict(as_object(repaired.body.pop("extra_params", None)))
        if key := min(extras.keys() & _PROMPT_KEYS, default=None):
            raise RequestError(400, f"extra_params.{key} would go around the audit. Send `{key}` at the top level.")
        for place in (repaired.body, extras):
            if place.get("n_cmpl", place.get("n")) not in (None, 1):
                raise RequestError(400, "`n` must be 1, so that every count is exact. Send one request per choice.")
            repaired.repairs += [f"removed {key}" for key in _ENGINE_ONLY if place.pop(key, None) is not None]
        if extras:
            repaired.body["extra_params"] = extras
        self.mend(repaired)
        return repaired

    def with_engine_options(self, body: Json, options: Json) -> Json:
        return body | (
            {"extra_params": as_object(body.get("extra_params")) | options} if self.merges_extra_params else options
        )

    def options(self, body: Json) -> Json:
        """The keys that the engine acts on in this API, as Chat Completions names them."""
        return body

    def template_options(self, body: Json) -> Json:
        """Those besides messages and tools that can change the rendered prompt."""
        options = self.options(body)
        return {key: options[key] for key in ("chat_template_kwargs", "reasoning_effort") if options.get(key)}

    def sampler_overrides(self, body: Json) -> Json:
        """As sent, whether or not the engine acts on them."""
        sent = body | self.options(body)
        return {key: sent[key] for key in sampler.OVERRIDABLE if sent.get(key) is not None}

    def settings(self, body: Json) -> Json:
        return settings_in(
            body, (*self.prompt_keys, *LIMIT_KEYS, "max_output_tokens"), merges_extra_params=self.merges_extra_params
        )

    def output_limit(self, body: Json) -> int | None:
        options = self.options(body)
        return next((n for key in LIMIT_KEYS if (n := as_count(options.get(key))) is not None), None)

    def ask_for_usage(self, repaired: Repaired) -> bool:
        """Makes a stream that would end with no counts ask for them, and says whether it had to."""
        return False

    def takes_media(self, part_type: str) -> bool:
        """Whether the engine passes such a part on, to a model that can see it."""
        return part_type in ("image_url", "input_audio", "input_video", "video_url")

    def translate(self, data: Json, repaired: Repaired, reply: Reply) -> list[Json] | None:
        """What the client expects in place of an engine's event or whole reply. None if that is the same."""
        return None

    def conclude(self, data: Json, reply: Reply, reasoning_tokens: int) -> list[Json] | None:
        """Like `translate`, for a closing event and by what is known once the engine has stopped."""
        return None

    def discount(self, data: Json, primed: Primed) -> bool:
        """Moves primed tokens from cached to computed, which they were, and says whether that changed the event."""
        usage = as_object(data.get("usage") or as_object(data.get("response")).get("usage"))
        details = as_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
        if "cached_tokens" in details:
            details["cached_tokens"] = max(0, details["cached_tokens"] - primed.tokens)
        if timings := as_object(data.get("timings")):
            moved = min(primed.tokens, timings["cache_n"])
            timings["cache_n"] -= moved
            tokens = timings["prompt_n"] = timings["prompt_n"] + moved
            spent = timings["prompt_ms"] = timings["prompt_ms"] + primed.milliseconds
            timings.update(prompt_per_token_ms=spent / max(tokens, 1), prompt_per_second=1000 * tokens / spent)
        return bool(details or timings)

    def stream_start(self, model: str, reply: Reply) -> Json:
        """The event named by `start_event`, for when the engine leaves it out or has not come to it yet."""
        raise NotImplementedError

    def follow_on(self, data: Json, reply: Reply, *, started: bool) -> bool:
        """Keeps to the id and numbering that a stream opened with, maybe served's. Says whether the event changed."""
        return False

    def keepalive(self, model: str, reply: Reply, *, started: bool) -> tuple[bytes, bool]:
        """Bytes that keep a waiting client from giving up, and whether the stream has started after them."""
        return sse.COMMENT, started

    def encode(self, data: Json) -> bytes:
        return sse.encode(data, named=self.named_events)

    def encode_stream(self, events: list[Json]) -> bytes:
        return b"".join(map(self.encode, events)) + (b"" if self.named_events else self.end_marker)

    def error_body(self, error: RequestError) -> Json:
        message = error.message
        if isinstance(error, ContextOverflowError):
            message = (
                f"This model's maximum context length is {error.context} tokens. "
                f"Your input of {error.prompt_tokens} tokens exceeds the context window."
            )
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": error.code}}

    def error_event(self, error: RequestError, model: str, reply: Reply, *, started: bool) -> bytes:
        if error.status >= 500:  # with no status to go by, pi retries on these words
            error = RequestError(error.status, f"Server error {error.status}: {error.message}", error.code)
        return self.encode_stream([self.error_body(error)])


class Counting(Api):
    """Renders a prompt of another API, and answers with its size."""

    generates = takes_slot = False
    is_side = True

    def read(self, data: Json, reply: Reply) -> None:
        reply.counts.prompt_tokens = as_count(data.get("input_tokens"))

    def translate(self, data: Json, repaired: Repaired, reply: Reply) -> None:
        return None

    def canned(self, model: str, counts: Counts, say: str, call: tuple[str, Json] | None) -> tuple[Json, list[Json]]:
        return {"input_tokens": counts.prompt_tokens or 0}, []


def read_timings(data: Json, counts: Counts) -> None:
    """llama.cpp's `timings` come whether or not the client asked for usage."""
    timings = as_object(data.get("timings"))
    cached, computed = as_count(timings.get("cache_n")), as_count(timings.get("prompt_n"))
    if cached is not None and computed is not None:
        counts.prompt_tokens, counts.cached_tokens = cached + computed, cached
        counts.output_tokens = as_count(timings.get("predicted_n"))
        counts.draft_tokens = as_count(timings.get("draft_n", 0))
        counts.draft_accepted = as_count(timings.get("draft_n_accepted", 0))


def read_usage(usage: Json, counts: Counts, prompt: str, output: str) -> None:
    if usage:
        details = as_object(usage.get(f"{prompt}_details"))
        counts.prompt_tokens, counts.output_tokens = as_count(usage.get(prompt)), as_count(usage.get(output))
        counts.cached_tokens = as_count(details.get("cached_tokens"))
        counts.cache_write_tokens = as_count(details.get("cache_write_tokens", details.get("created_cache_tokens")))
        counts.reasoning_tokens = as_count(as_object(usage.get(f"{output}_details")).get("reasoning_tokens"))


def message_list(body: Json, key: str) -> list[Json]:
    messages = body.get(key)
    if not isinstance(messages, list) or not messages or not all(isinstance(item, dict) for item in messages):
        raise RequestError(400, f"`{key}` must be a list of one or more objects.")
    return list(messages)
