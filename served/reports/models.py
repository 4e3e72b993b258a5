"""A configured model and its state."""

from msgspec import Struct


class ModelView(Struct, kw_only=True):
    name: str
    aliases: tuple[str, ...]
    state: str
    error: str | None
    source: str | None
    running: int
    queued: int
    weights_sha256: str | None = None
    context: int | None = None
    mtp: bool | None = None
    device: str | None = None
    memory_bytes: int | None = None
    gpu_memory_bytes: int | None = None
