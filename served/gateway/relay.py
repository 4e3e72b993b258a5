"""Passes a reply on as it arrives, reading it on the way. Its end is kept back until the ledger has it."""

import asyncio
import contextlib

import aiohttp

from served.errors import RequestError
from served.gateway.exchange import Exchange
from served.gateway.response_writer import ResponseWriter
from served.records import Json
from served.wire.body import as_text
from served.wire.stream import Translate

MAX_REPLY_BYTES = 256 << 20
_GATHER_SECONDS = 0.03


async def read_whole(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    while chunk := await _next_chunk(response):
        data += chunk
        if len(data) > MAX_REPLY_BYTES:
            raise RequestError(502, f"The reply is over {MAX_REPLY_BYTES >> 20} MB. Ask for less at a time.")
    return bytes(data)


async def relay(
    response: aiohttp.ClientResponse,
    exchange: Exchange,
    writer: ResponseWriter,
    translate: Translate,
    stopped: asyncio.Event | None = None,
) -> None:
    """What closes the reply, or reports its error, is left unsent in `exchange.events`."""
    events, reply = exchange.events, exchange.reply
    if not exchange.stream:
        events.hold_whole(await read_whole(response), translate)
        return

    async def send(data: bytes) -> None:
        if reply.has_output and exchange.first_token_seconds is None:
            exchange.first_token_seconds = exchange.elapsed()
        if data:
            await writer.write(data)

    while chunk := await _next_chunk(response):
        await send(events.feed(chunk, translate))
        if events.is_over:  # an upstream may keep the connection open
            break
        if stopped and reply.has_output and not stopped.is_set():
            await _gather(response, stopped)
    await send(events.finish(translate))
    if not reply.closing and not reply.error:
        raise aiohttp.ClientPayloadError("the stream ended early")


async def _next_chunk(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readany()
    except RuntimeError as error:  # how aiohttp reports a connection that broke between two reads
        raise aiohttp.ClientPayloadError(str(error)) from None


async def _gather(response: aiohttp.ClientResponse, stopped: asyncio.Event) -> None:
    """Lets tokens collect in the socket. Waking for each one would take a core from the engine's threads."""
    if not response.connection or not (transport := response.connection.transport) or not transport.is_reading():
        return
    transport.pause_reading()
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_SECONDS):
                await stopped.wait()
    finally:
        if not transport.is_closing():
            transport.resume_reading()


def error_message(error: Json | None, fallback: str) -> str:
    return as_text((error or {}).get("message")).strip() or fallback
