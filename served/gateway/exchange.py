"""One request on its way through the gateway."""

import dataclasses
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from starlette.datastructures import Headers

from served.config.schema import ClientConfig, ModelConfig
from served.errors import ContextOverflowError, RequestError
from served.pool.loaded_model import Claim
from served.prompt.client import Client, Identity
from served.prompt.clients import KEPT_HEADERS, client_for, configured
from served.records import Arrival, ClientRules, Condition, Ending, Json, Outcome, Source
from served.wire import policy
from served.wire.api import Api, Repaired
from served.wire.body import as_text
from served.wire.conversation import Conversation
from served.wire.reply import Reply
from served.wire.stream import ReplyStream

MAX_NAME_LENGTH = 200


@dataclass
class Exchange:
    api: Api
    headers: Headers
    query: str
    clients: Collection[ClientConfig] = ()
    arrived: float = field(default_factory=time.time)
    started: float = field(default_factory=time.monotonic)
    raw: bytes | None = None
    body: Json = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    model: ModelConfig | None = None
    repaired: Repaired = field(default_factory=lambda: Repaired({}))

    # What the backend learns.
    relayed_error: RequestError | None = None  # an upstream's, which reaches the client in the upstream's own words
    claim: Claim = field(default_factory=Claim)
    client_left: bool = False
    launch: int | None = None
    repairs: tuple[str, ...] = ()
    energy_joules: float | None = None
    sampler_changes: Json | None = None
    not_shown: tuple[str, ...] = ()
    cache_source: str | None = None
    swapped_out: str | None = None
    queue_seconds: float | None = None
    first_token_seconds: float | None = None
    decode_seconds: float | None = None

    @property
    def stream(self) -> bool:
        return self.api.generates and self.body.get("stream") is True

    @property
    def model_asked(self) -> str | None:
        return as_text(self.body.get("model"))[:MAX_NAME_LENGTH] or None

    @property
    def model_name(self) -> str:
        return self.model.name if self.model else ""

    @cached_property
    def kept_headers(self) -> dict[str, str]:
        own = (self.client_rules and self.client_rules.session_header) or ""
        return {
            name: value[:4096] for name, value in self.headers.items() if name in KEPT_HEADERS or name == own.lower()
        }

    @cached_property
    def client_rules(self) -> ClientRules | None:
        """The table that its `client` tag names, or else the first whose signs it has."""
        tables = sorted(
            (client.rules for client in self.clients), key=lambda rules: rules.name != self.tags.get("client")
        )
        return next(
            (
                r
                for r in tables
                if r.name == self.tags.get("client") or configured(r).recognises(self.headers, self.conversation)
            ),
            None,
        )

    @cached_property
    def conversation(self) -> Conversation:
        return self.api.conversation(self.body)

    @cached_property
    def client(self) -> Client:
        return client_for(self.kept_headers, self.conversation, self.client_rules, self.tags.get("client", ""))

    @cached_property
    def identity(self) -> Identity:
        return self.client.identify(self.kept_headers, self.conversation)

    @cached_property
    def events(self) -> ReplyStream:
        return ReplyStream(self.api, self.model_name)

    @property
    def reply(self) -> Reply:
        return self.events.reply

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def fit_to(self, condition: Condition, control_tokens: tuple[str, ...] = ()) -> bool:
        """Makes the repairs that depend on the model, and says whether there were any."""
        fitted = dataclasses.replace(self.repaired, repairs=[], not_shown=[])
        policy.fit(self.api, fitted, condition, control_tokens)
        self.repaired.body, self.repairs = fitted.body, _condensed(fitted.repairs)
        self.not_shown = _condensed(fitted.not_shown)
        return bool(self.repairs)

    def arrival(self, source: Source) -> Arrival:
        asked, model = self.model_asked, self.model
        return Arrival(
            time=self.arrived,
            api=self.api.name,
            source=source,
            model=model.name if model else None,
            model_asked=asked,
            rerouted=bool(model and asked and asked not in (model.name, *model.aliases)),
            tags=self.tags,
            headers=self.kept_headers,
            client_rules=self.client_rules,
            stream=self.stream,
            sampler_overrides=self.api.sampler_overrides(self.body),
            output_limit=self.api.output_limit(self.body),
            repairs=_condensed(self.repaired.repairs),
            not_shown=_condensed(self.repaired.not_shown),
        )

    def ending(self, outcome: Outcome, status: int | None, error: RequestError | None) -> Ending:
        counts = self.reply.counts
        if isinstance(error, ContextOverflowError):
            counts.prompt_tokens = error.prompt_tokens
        answered = self.reply.model if self.model and self.model.upstream else None
        return Ending(
            time=time.time(),
            outcome=outcome,
            counts=counts,
            status=status,
            error=error.message[:500] if error else None,
            launch=self.launch,
            model_answered=answered[:MAX_NAME_LENGTH] if answered else None,
            sampler_changes=self.sampler_changes,
            calls=tuple((call.id, call.name) for call in self.reply.calls.values()),
            not_shown=self.not_shown,
            cache_source=self.cache_source if counts.cached_tokens else None,
            swapped_out=self.swapped_out,
            queue_seconds=_rounded(self.queue_seconds),
            waited_for=self.claim.waited_for,
            first_token_seconds=_rounded(self.first_token_seconds),
            decode_seconds=_rounded(self.decode_seconds),
            duration_seconds=_rounded(self.elapsed()),
            energy_joules=self.energy_joules,
            repairs=self.repairs,
            stop_reason=self.reply.stop_reason if outcome == "ok" else None,
            reply_id=self.reply.id and self.reply.id[:MAX_NAME_LENGTH],
        )


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 5)


def _condensed(notes: list[str]) -> tuple[str, ...]:
    """A long run repeats one repair at every turn. Those become one note that lists the places."""
    places: dict[str, list[str]] = {}
    for note in notes:
        place, _, what = note.rpartition("]: ")
        places.setdefault(what, []).append(place)
    return tuple(
        f"{at[0]}{''.join(', ' + place.partition('[')[2] for place in at[1:])}]: {what}" if at[0] else what
        for what, at in places.items()
    )
