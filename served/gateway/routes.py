"""Every route that a client can call. No other path reaches an engine."""

import asyncio
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from served.errors import RequestError
from served.gateway.inference import Endpoint, Gateway, until_disconnect
from served.gateway.local import Local
from served.gateway.routing import unknown_model
from served.records import Json
from served.wire import APIS, body

_PUBLIC_PROPS = (
    "default_generation_settings",
    "total_slots",
    "model_alias",
    "modalities",
    "build_info",
    "chat_template",
    "chat_template_caps",
    "bos_token",
    "eos_token",
)


def client_routes(gateway: Gateway, local: Local) -> list[Route]:
    async def ask_engine(request: Request, name: str | None, path: str, asked: Json | None) -> Any:
        config = gateway.config()
        if not (model := config.only_model or (config.model_named(name) if name else gateway.router.last_used(config))):
            raise unknown_model(config, name)
        if not (model.path or model.hf):
            raise RequestError(400, f"served does not run {model.name} itself, so there is no engine to ask.")
        # A caller that has left must not stay in the queue, and cause a swap for nobody.
        call, left = (
            asyncio.create_task(local.call(model.name, path, asked)),
            asyncio.create_task(until_disconnect(request.receive)),
        )
        try:
            await asyncio.wait([call, left], return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise ClientDisconnect
            return call.result()
        finally:
            call.cancel()
            left.cancel()

    async def models(request: Request) -> Response:
        names = [name for model in gateway.config().models.values() for name in (model.name, *model.aliases)]
        shared = {
            "object": "model",
            "type": "model",
            "owned_by": "served",
            "created": 0,
            "created_at": "1970-01-01T00:00:00Z",
        }
        listed = [{"id": name, "display_name": name} | shared for name in names]
        return JSONResponse({"object": "list", "data": listed, "has_more": False})

    async def props(request: Request) -> Response:
        found = await ask_engine(request, request.query_params.get("model"), "/props", None)
        return JSONResponse({key: found[key] for key in _PUBLIC_PROPS if key in found})

    async def tokenize(request: Request) -> Response:
        async with gateway.intake.body(request) as raw:
            asked, _ = body.decode(raw)
            return JSONResponse(await ask_engine(request, body.as_text(asked.get("model")), "/tokenize", asked))

    return [
        *(Route(api.path, Endpoint(gateway, api), methods=["POST"]) for api in APIS.values()),
        Route("/v1/models", models),
        Route("/props", props),
        Route("/tokenize", tokenize, methods=["POST"]),
    ]
