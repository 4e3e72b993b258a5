"""What the model said. An ending holds its digest, so the chain covers it, and it can be pruned."""

import hashlib

import msgspec
import zstandard
from msgspec.structs import replace

from served.errors import DamagedRecordError
from served.ledger.store import Ledger
from served.records import Ending, ReplyText


def store(ledger: Ledger, request: int, ending: Ending, said: ReplyText) -> Ending:
    data = msgspec.json.encode(said)
    ledger.insert("replies", request=request, data=zstandard.compress(data))
    return replace(ending, reply_sha256=hashlib.sha256(data).hexdigest(), reply_bytes=len(data))


def load_bytes(ledger: Ledger, request: int) -> bytes | None:
    packed = ledger.value("SELECT data FROM replies WHERE request = ?", request)
    try:
        return None if packed is None else zstandard.decompress(packed)
    except (zstandard.ZstdError, TypeError, MemoryError):
        raise _damaged(request) from None


def load(ledger: Ledger, request: int) -> ReplyText | None:
    """None if there was none, it was not recorded, or it was pruned."""
    data = load_bytes(ledger, request)
    try:
        return None if data is None else msgspec.json.decode(data, type=ReplyText)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _damaged(request) from None


def _damaged(request: int) -> DamagedRecordError:
    return DamagedRecordError(f"the reply to request {request} is damaged. Run `served verify`.")


def set_reasoning_tokens(ledger: Ledger, request: int, tokens: int) -> None:
    ledger.run("UPDATE readings SET reasoning_tokens = ? WHERE request = ?", tokens, request)


def id_key(reply_id: str) -> bytes:
    """Under which a reply's id is linked to its request."""
    return hashlib.sha256(b"reply " + reply_id.encode()).digest()[:12]
