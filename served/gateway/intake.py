"""Reads request bodies within bounds on size, time and the memory that all of them take together."""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import zstandard
from starlette.requests import Request

from served.errors import RequestError
from served.wire.body import MAX_BODY_BYTES

MAX_HELD_BYTES = 256 << 20
UPLOAD_SECONDS = 60


class Intake:
    def __init__(self) -> None:
        self.held_bytes = 0
        self._decoder = ThreadPoolExecutor(1, thread_name_prefix="decoder")  # one at a time, which bounds the memory

    @contextlib.asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        """The body counts against the bound until the block ends."""
        if (length := int(request.headers.get("content-length", 0))) > MAX_BODY_BYTES:
            self._check(length)
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if encoding not in ("identity", "gzip", "deflate", "zstd"):
            raise RequestError(415, "served takes bodies that are plain, or compressed with gzip, deflate or zstd.")
        chunks, size = [], 0
        try:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size, self.held_bytes = size + len(chunk), self.held_bytes + len(chunk)
                        self._check(size)
            except TimeoutError:
                raise RequestError(408, f"The body did not arrive whole within {UPLOAD_SECONDS} s.") from None
            chunks = [b"".join(chunks)]
            if encoding != "identity":
                chunks = [
                    await asyncio.get_running_loop().run_in_executor(self._decoder, _decompressed, chunks[0], encoding)
                ]
                size, self.held_bytes = len(chunks[0]), self.held_bytes + len(chunks[0]) - size
                self._check(size)
            yield chunks[0]
        finally:
            self.held_bytes -= size

    def _check(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise RequestError(413, f"The body is over {MAX_BODY_BYTES >> 20} MB.")
        if self.held_bytes > MAX_HELD_BYTES:
            raise RequestError(429, f"Open requests hold over {MAX_HELD_BYTES >> 20} MB. Try again.")


def _decompressed(data: bytes, encoding: str) -> bytes:
    """Stops just past the limit."""
    try:
        if encoding == "zstd":
            return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(MAX_BODY_BYTES + 1)
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, MAX_BODY_BYTES + 1)
    except (zstandard.ZstdError, zlib.error) as error:
        raise RequestError(400, f"The body is not valid {encoding}: {error}.") from None
