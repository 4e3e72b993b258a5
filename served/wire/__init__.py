"""The inference APIs: their bodies, streams and errors. No I/O."""

from served.wire.api import Api
from served.wire.chat import Chat, Completions, CountChat, Embeddings
from served.wire.messages import CountTokens, Messages
from served.wire.responses import CountResponses, Responses

APIS: dict[str, Api] = {
    api.name: api
    for api in (
        Chat(),
        Completions(),
        Embeddings(),
        Messages(),
        CountTokens(),
        Responses(),
        CountChat(),
        CountResponses(),
    )
}
