"""The routes that reach an engine. No other path does."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from served.errors import RequestError
from served.gateway.access import ENGINE_PATHS
from served.gateway.inference import Endpoint, Gateway
from served.gateway.routing import unknown_model
from served.gateway.vocabulary import Vocabulary
from served.records import Json
from served.wire import APIS, body


def client_routes(gateway: Gateway, vocabulary: Vocabulary) -> list[Route]:
    async def ask_engine(name: str | None, path: str, asked: Json) -> Any:
        config = gateway.config()
        if not (model := config.only_model or (config.model_named(name) if name else gateway.router.last_used(config))):
            raise unknown_model(config, name)
        if not (model.path or model.hf):
            raise RequestError(400, f"served does not run {model.name} itself, so there is no engine to ask.")
        return await vocabulary.call(config, model, path, asked)

    async def of_engine(request: Request) -> Response:
        async with gateway.intake.body(request) as raw:
            asked, path = body.decode(raw)[0], request.scope["path"]
            return JSONResponse(await ask_engine(body.as_text(asked.get("model")), path, asked))

    async def no_websocket(request: Request) -> Response:
        raise RequestError(426, "served has no WebSocket transport. POST to this address instead.")

    return [
        *(Route(api.path, Endpoint(gateway, api), methods=["POST"]) for api in APIS.values()),
        *(Route(path, of_engine, methods=["POST"]) for path in ENGINE_PATHS),
        Route(APIS["responses"].path, no_websocket),
    ]
