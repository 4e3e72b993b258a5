"""A reply on its way to one client. This owns the stream's state, and nothing else changes it."""

from collections.abc import Callable

import msgspec

from served.errors import RequestError
from served.records import Json
from served.wire import sse
from served.wire.api import Api
from served.wire.reply import Reply

Adjust = Callable[[Json], bool]  # changes an event in place, and says whether it did


class ReplyStream:
    """Passes events on as they come, and holds back those that close the reply or report its error."""

    def __init__(self, api: Api, model: str) -> None:
        self._api, self._model, self._parser = api, model, sse.Parser()
        self._started = False  # the client has had the API's start event
        self._held: list[sse.Event] = []
        self.reply = Reply()
        self.hides_usage = False  # served asked for it, and the client did not

    def feed(self, chunk: bytes, adjust: Adjust) -> bytes:
        """Returns what the client can have now."""
        return self._take(self._parser.feed(chunk), adjust)

    def finish(self, adjust: Adjust) -> bytes:
        return self._take(self._parser.finish(), adjust)

    def hold_whole(self, raw: bytes, adjust: Adjust) -> None:
        """Takes a reply that is not streamed."""
        if (data := sse.json_object(raw)) is None:
            raise RequestError(502, "The model's server answered with something other than a JSON object.")
        self._held.append(sse.Event(msgspec.json.encode(data) if adjust(data) else raw, None))
        self._api.read(data, self.reply)
        self.reply.closing = True

    @property
    def is_over(self) -> bool:
        if not self._held:
            return False
        raw, data = self._held[-1]
        return data.get("type") in self._api.last_events if data else b"[DONE]" in raw

    def supply_prompt_counts(self, prompt_tokens: int, cached_tokens: int) -> None:
        """For counts that travel in a start event which the engine left out. The closing event gets them."""
        counts = self.reply.counts
        counts.prompt_tokens, counts.cached_tokens = prompt_tokens, cached_tokens
        if closing := self._held[0].data:
            self._api.add_prompt_counts(closing, counts)
            self._held[0] = sse.Event(self._api.encode(closing), closing)

    def tail(self) -> bytes:
        return b"".join(event.raw for event in self._held)

    def keepalive(self) -> bytes:
        data, self._started = self._api.keepalive(self._model, self.reply, started=self._started)
        return data

    def error_event(self, error: RequestError) -> bytes:
        return self._api.error_event(error, self._model, self.reply)

    def _without_usage(self, data: Json) -> bytes:
        """Nothing, for the event that was sent only to carry it. llama-server's timings go back where they would be."""
        del data["usage"]
        if data.get("choices") or data.get("error"):
            return self._api.encode(data)
        if "timings" in data and self._held and (last := self._held[-1].data):
            self._held[-1] = sse.Event(self._api.encode(last | {"timings": data["timings"]}), last)
        return b""

    def _take(self, events: list[sse.Event], adjust: Adjust) -> bytes:
        api, reply, passing = self._api, self.reply, []
        for raw, data in events:
            if data is not None:
                raw = api.encode(data) if adjust(data) | api.keep_id(data, reply, started=self._started) else raw
                api.read(data, reply)
                if self.hides_usage and "usage" in data and (raw := self._without_usage(data)) == b"":
                    continue
                if not reply.error and api.start_event and data.get("type") != "ping":
                    is_start = data.get("type") == api.start_event
                    if is_start and self._started:
                        continue
                    if not is_start and not self._started:
                        # The engine leaves it out when the first token is part of a character.
                        passing.append(api.encode(api.stream_start(self._model, reply)))
                    self._started = True
            if reply.closing or reply.error:
                self._held.append(sse.Event(raw, data))
            else:
                passing.append(raw)
        return b"".join(passing)
