"""A reply on its way to one client. This owns the stream's state, and nothing else changes it."""

from collections.abc import Callable

import msgspec

from served.errors import RequestError
from served.records import Json
from served.wire import sse
from served.wire.api import Api
from served.wire.reply import Reply

Translate = Callable[[Json], list[Json] | None]  # the events to send in place of one, or None to send it as it came


def as_it_came(data: Json) -> None:
    return None


class ReplyStream:
    """Passes events on as they come, and holds back those that close the reply or report its error."""

    def __init__(self, api: Api, model: str) -> None:
        self._api, self._model, self._parser = api, model, sse.Parser()
        self._started = False  # the client has had the API's start event
        self._held: list[sse.Event] = []
        self._encode: Callable[[Json], bytes] = api.encode
        self.reply = Reply()
        self.hides_usage = False  # served asked for it, and the client did not

    def feed(self, chunk: bytes, translate: Translate = as_it_came) -> bytes:
        """Returns what the client can have now."""
        return b"".join([self._take(event, translate) for event in self._parser.feed(chunk)])

    def finish(self, translate: Translate = as_it_came) -> bytes:
        passing = b"".join([self._take(event, translate) for event in self._parser.finish()])
        if self.reply.closing and not (self.reply.error or self.is_over):  # all that is missing is the end's marker
            self._held.append(sse.Event(self._api.end_marker, None))
        return passing

    def hold_whole(self, raw: bytes, translate: Translate) -> None:
        """Takes a reply that is not streamed."""
        if (data := sse.json_object(raw)) is None:
            raise RequestError(502, "The model's server answered with something other than a JSON object.")
        self._encode = msgspec.json.encode
        if translated := translate(data):
            raw, data = self._encode(translated[0]), translated[0]
        self._held.append(sse.Event(raw, data))
        self._api.read(data, self.reply)
        self.reply.closing = True

    @property
    def is_over(self) -> bool:
        return any(data.get("type") in self._api.last_events if data else sse.is_done(raw) for raw, data in self._held)

    def amend_ending(self, amend: Translate) -> None:
        """For what is known only once the engine has stopped."""
        held, self._held = self._held, []
        for event in held:
            amended = amend(event.data) if event.data else None
            self._held += [event] if amended is None else [sse.Event(self._encode(each), each) for each in amended]

    def tail(self) -> bytes:
        return b"".join(event.raw for event in self._held)

    def keepalive(self) -> bytes:
        if self._held:  # an event would take a number after theirs, and arrive before them
            return sse.COMMENT
        data, self._started = self._api.keepalive(self._model, self.reply, started=self._started)
        return data

    def error_event(self, error: RequestError) -> bytes:
        return self._api.error_event(error, self._model, self.reply, started=self._started)

    def _take(self, event: sse.Event, translate: Translate) -> bytes:
        api, reply, (raw, data), passing = self._api, self.reply, event, b""
        if data is None:
            return self._pass(raw, None)
        kind = data.get("type")
        if api.start_event and kind not in (None, "ping", "error", "response.failed") and "code" not in data:
            if kind == api.start_event and self._started:  # served has sent one of its own, to keep the client waiting
                api.read(data, reply)
                return b""
            if kind != api.start_event and not self._started:  # the engine leaves it out after part of a character
                passing = api.encode(api.stream_start(self._model, reply))
        is_renamed = api.follow_on(data, reply, started=self._started or bool(passing))
        self._started |= bool(passing) or (kind is not None and kind == api.start_event)
        translated = translate(data)
        for each in [data] if translated is None else translated:
            raw = api.encode(each) if is_renamed or translated is not None else raw
            api.read(each, reply)
            if not (self.hides_usage and "usage" in each) or (raw := self._without_usage(each)):
                passing += self._pass(raw, each)
        return passing

    def _pass(self, raw: bytes, data: Json | None) -> bytes:
        if not (self.reply.closing or self.reply.error or (data is None and sse.is_done(raw))):
            return raw
        self._held.append(sse.Event(raw, data))
        return b""

    def _without_usage(self, data: Json) -> bytes:
        """Nothing, for the event that was sent only to carry it. llama-server's timings go back where they would be."""
        del data["usage"]
        if data.get("choices") or data.get("error"):
            return self._api.encode(data)
        if "timings" in data and self._held and (last := self._held[-1].data):
            self._held[-1] = sse.Event(self._api.encode(last | {"timings": data["timings"]}), last)
        return b""
