"""One llama-server child, on a Unix socket that only the daemon can reach."""

import asyncio
import contextlib
import ctypes
import os
import secrets
import signal
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from served.engine.log import EngineLog
from served.errors import ServedError
from served.wire.body import as_object, as_text
from served.wire.sse import json_object

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_TERMINATE_SECONDS = 3
JSON_HEADERS = {"content-type": "application/json"}


class EngineCallError(Exception):
    """The engine answered one of served's own calls with an error, or did not answer."""

    def __init__(self, text: str, status: int | None = None, said: str = "") -> None:
        super().__init__(text)
        self.status, self.said = status, said


async def spawn(*command: str, **options: Any) -> asyncio.subprocess.Process:
    """A child that the kernel kills when the daemon dies, however that happens."""
    parent = os.getpid()

    def die_with_parent() -> None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return await asyncio.create_subprocess_exec(*command, preexec_fn=die_with_parent, start_new_session=True, **options)


class Process:
    def __init__(self, child: asyncio.subprocess.Process, socket_path: str) -> None:
        assert child.stdout
        self._child, self._socket_path = child, socket_path
        self.pid = child.pid
        self.log = EngineLog()
        self._following = asyncio.create_task(self.log.follow(child.stdout))
        # A connection for each request: closing it is what cancels, and the engine drops idle ones after 5 s.
        connector = aiohttp.UnixConnector(socket_path, force_close=True, limit=0)
        self._http = aiohttp.ClientSession("http://engine", connector=connector, timeout=aiohttp.ClientTimeout())

    @classmethod
    async def start(cls, command: list[str], environment: dict[str, str], cwd: str, sockets_fd: int) -> "Process":
        # Through the descriptor, the path fits a socket address however long the directory's own name is.
        socket_path = f"/proc/self/fd/{sockets_fd}/{secrets.token_hex(4)}.sock"
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        try:
            child = await spawn(
                *(*command, "--host", socket_path),
                env=environment,
                cwd=cwd,
                pass_fds=[sockets_fd],
                stderr=asyncio.subprocess.STDOUT,
                **streams,
            )
        except OSError as error:
            raise ServedError(f"cannot run {command[0]}: {error.strerror}. Check engine.binary.") from None
        return cls(child, socket_path)

    @property
    def alive(self) -> bool:
        return self._child.returncode is None

    @property
    def http(self) -> aiohttp.ClientSession:
        if self._http.closed:  # a request can be between two calls when its engine dies
            raise aiohttp.ClientConnectionError("the engine has exited")
        return self._http

    async def call(self, path: str, body: Any = None) -> Any:
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            async with self.http.request("POST" if data else "GET", path, data=data, headers=JSON_HEADERS) as response:
                answer = await response.read()
        except aiohttp.ClientError as error:
            raise EngineCallError(f"{path}: {error}") from None
        if response.status != 200:
            said = as_text(as_object((json_object(answer) or {}).get("error")).get("message"))
            text = f"{path}: {response.status} {answer[:300].decode(errors='replace')}"
            raise EngineCallError(text, response.status, said.rpartition("\nError: ")[2].strip())
        return msgspec.json.decode(answer)

    async def until_healthy(self) -> None:
        while self.alive:
            with contextlib.suppress(EngineCallError):
                await self.call("/health")
                return
            await asyncio.sleep(0.01)
        raise EngineCallError("it exited")

    async def wait(self) -> None:
        await self._child.wait()

    async def how_it_ended(self) -> str | None:
        """None if it still runs. A connection breaks a moment before the exit is seen."""
        try:
            async with asyncio.timeout(1):
                code = await self._child.wait()
                await asyncio.shield(self._following)
        except TimeoutError:
            return None
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        if self.log.no_driver and not self.log.buffers:
            return self.log.no_driver
        if self.log.out_of_memory:
            return (
                "the engine ran out of memory. Lower context, slots, max_loaded or --ubatch-size, "
                'set kv_type = "q8_0", or use smaller weights.'
            )
        return f"the engine {how}."

    def send_signal(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    async def stop(self) -> None:
        """Returns when the process is gone, and so its GPU memory is free."""
        self.send_signal(signal.SIGTERM)
        killer = asyncio.get_running_loop().call_later(_TERMINATE_SECONDS, self.send_signal, signal.SIGKILL)
        await self._child.wait()
        killer.cancel()
        await self._http.close()
        Path(self._socket_path).unlink(missing_ok=True)

    def resident_bytes(self) -> int | None:
        with contextlib.suppress(OSError):
            return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return None
