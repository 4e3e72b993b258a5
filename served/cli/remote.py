"""Calls a running daemon's audit API."""

import http.client
import json
import urllib.error
import urllib.request
from typing import TypeVar

import msgspec

from served.errors import NotFoundError, ServedError

T = TypeVar("T")


def ask(url: str, token: str | None, path: str, kind: type[T], method: str = "GET", seconds: float | None = 600) -> T:
    if not token:
        raise ServedError(
            "--url needs the admin token. Set SERVED_ADMIN_TOKEN to the daemon's admin-token file's text."
        )
    if not url.startswith(("http://", "https://")):
        raise ServedError(f"--url {url} is not a URL. Write it like http://127.0.0.1:8080.")
    request = urllib.request.Request(url.rstrip("/").removesuffix("/v1") + path, method=method)
    request.add_unredirected_header("authorization", f"Bearer {token.strip()}")
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=seconds) as response:
            return msgspec.json.decode(response.read(), type=kind)
    except urllib.error.HTTPError as error:
        try:
            message = json.load(error)["error"]["message"]
        except (ValueError, KeyError, TypeError):
            message = f"{url} answered {error.code}. Is that served?"
        raise (NotFoundError if error.code == 404 else ServedError)(message) from None
    except (OSError, ValueError, msgspec.DecodeError, http.client.HTTPException) as error:
        raise ServedError(f"no answer from served at {url}: {getattr(error, 'reason', error)}") from None
