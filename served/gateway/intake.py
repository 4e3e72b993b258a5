"""Reads request bodies within bounds on size, time and the memory that all of them take together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from starlette.requests import Request

from served.errors import RequestError
from served.wire.body import MAX_BODY_BYTES

MAX_HELD_BYTES = 256 << 20
UPLOAD_SECONDS = 60


class Intake:
    def __init__(self) -> None:
        self.held_bytes = 0

    @contextlib.asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        """The body counts against the bound until the block ends."""
        too_large = RequestError(413, f"The body is over {MAX_BODY_BYTES >> 20} MB.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RequestError(415, "served does not take compressed bodies. Turn off the client's compression.")
        chunks, size = [], 0
        try:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size, self.held_bytes = size + len(chunk), self.held_bytes + len(chunk)
                        if size > MAX_BODY_BYTES:
                            raise too_large
                        if self.held_bytes > MAX_HELD_BYTES:
                            raise RequestError(429, f"Open requests hold over {MAX_HELD_BYTES >> 20} MB. Try again.")
            except TimeoutError:
                raise RequestError(408, f"The body did not arrive whole within {UPLOAD_SECONDS} s.") from None
            chunks = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self.held_bytes -= size
