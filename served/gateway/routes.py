"""Every route that a client can call. No other path reaches an engine."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from served.config.schema import ModelConfig
from served.errors import RequestError
from served.gateway.inference import Endpoint, Gateway
from served.gateway.local import Local
from served.gateway.routing import unknown_model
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
    def hosted(name: str | None) -> str:
        config = gateway.config()
        model: ModelConfig | None = config.model_named(name) if name else gateway.router.loaded(config)
        if len(config.models) == 1:
            model = next(iter(config.models.values()))
        if model is None:
            raise unknown_model(config, name)
        if not (model.path or model.hf):
            raise RequestError(400, f"served does not run {model.name} itself, so there is no engine to ask.")
        return model.name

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
        found = await local.call(hosted(request.query_params.get("model")), "/props", None)
        return JSONResponse({key: found[key] for key in _PUBLIC_PROPS if key in found})

    async def tokenize(request: Request) -> Response:
        async with gateway.intake.body(request) as raw:
            asked, _ = body.decode(raw)
            return JSONResponse(await local.call(hosted(body.text(asked.get("model")) or None), "/tokenize", asked))

    return [
        *(Route(api.path, Endpoint(gateway, api), methods=["POST"]) for api in APIS.values()),
        Route("/v1/models", models),
        Route("/props", props),
        Route("/tokenize", tokenize, methods=["POST"]),
    ]
