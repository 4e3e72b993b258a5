"""Passes a reply on as it arrives, reading it on the way. Its end is kept back until the ledger has it."""

from collections.abc import Callable

import aiohttp
import msgspec

from served.errors import RequestError
from served.gateway.exchange import Exchange
from served.gateway.response_writer import ResponseWriter
from served.records import Json
from served.wire import sse
from served.wire.body import as_text

MAX_REPLY_BYTES = 256 << 20
Adjust = Callable[[Json], bool]


async def read_whole(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > MAX_REPLY_BYTES:
            raise RequestError(502, f"The reply is over {MAX_REPLY_BYTES >> 20} MB. Ask for less at a time.")
    return bytes(data)


async def relay_whole(response: aiohttp.ClientResponse, exchange: Exchange, adjust: Adjust) -> bytes:
    raw = await read_whole(response)
    if (data := sse.json_object(raw)) is None:
        raise RequestError(502, "The model's server answered with something other than a JSON object.")
    if adjust(data):
        raw = msgspec.json.encode(data)
    exchange.api.read(data, exchange.reply)
    exchange.reply.closing = True
    return raw


async def relay_stream(
    response: aiohttp.ClientResponse, exchange: Exchange, writer: ResponseWriter, adjust: Adjust
) -> list[sse.Event]:
    """Returns the events that close the reply, or report its error, unsent."""
    api, reply, parser = exchange.api, exchange.reply, sse.Parser()
    held: list[sse.Event] = []

    async def take(events: list[sse.Event]) -> None:
        passing = []
        for raw, data in events:
            if data is not None:
                raw = api.encode(data) if adjust(data) | api.keep_id(data, reply, opened=writer.opened) else raw
                api.read(data, reply)
                if not reply.error and api.start_event and data.get("type") != "ping":
                    is_first_request = data.get("type") == api.start_event
                    if is_first_request and writer.opened:
                        continue
                    if not is_first_request and not writer.opened:
                        # The engine leaves it out when the first token is part of a character.
                        passing.append(api.encode(api.stream_start(exchange.model_name, reply)))
                    writer.opened = True
            if reply.closing or reply.error:
                held.append(sse.Event(raw, data))
            else:
                passing.append(raw)
        if reply.has_output and exchange.first_token_seconds is None:
            exchange.first_token_seconds = exchange.elapsed()
        if passing:
            await writer.write(b"".join(passing))

    async for chunk in response.content.iter_any():
        await take(parser.feed(chunk))
        if held and _is_last(held[-1], api.last_events):  # an upstream may keep the connection open
            break
    await take(parser.finish())
    if not reply.closing and not reply.error:
        raise aiohttp.ClientPayloadError("the stream ended early")
    return held


def _is_last(event: sse.Event, last_events: tuple[str, ...]) -> bool:
    return event.data.get("type") in last_events if event.data else b"[DONE]" in event.raw


def joined(events: list[sse.Event]) -> bytes:
    return b"".join(event.raw for event in events)


def error_message(error: Json | None, fallback: str) -> str:
    return as_text((error or {}).get("message")).strip() or fallback
