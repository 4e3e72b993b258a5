"""/v1/models and /props, from which clients learn a model's context. They never load or swap a model."""

import asyncio
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from served.config.schema import ModelConfig
from served.errors import ServedError
from served.gateway.inference import Gateway
from served.gateway.routing import unknown_model
from served.gateway.upstream import Upstream
from served.pool.pool import Pool
from served.records import Json
from served.weights.files import FileCache
from served.weights.find import context_of, local_path

_PUBLIC_PROPS = ("default_generation_settings", "total_slots", "modalities", "build_info")
_TEMPLATE_PROPS = ("chat_template", "chat_template_caps", "bos_token", "eos_token")


class _Known(NamedTuple):
    context: int | None
    sees_images: bool
    props: Json


def discovery_routes(gateway: Gateway, pool: Pool, upstream: Upstream, files: FileCache) -> list[Route]:
    def from_header(model: ModelConfig) -> int | None:
        try:
            return context_of(model, files.header(path)) if (path := local_path(model, files)) else model.context
        except ServedError:  # the first request for it will say why
            return model.context

    async def known(model: ModelConfig) -> _Known:
        if engine := pool.engine_of(model.name):
            props, condition = engine.props, engine.condition
            public = {key: props[key] for key in (*_PUBLIC_PROPS, *_TEMPLATE_PROPS) if key in props}
            settings = public["default_generation_settings"]
            own = {key: value for key, value in engine.defaults.items() if key in settings["params"]}
            public["default_generation_settings"] = settings | {"params": settings["params"] | own}
            return _Known(condition.context, "vision" in condition.modalities, public)
        if model.upstream:
            context = model.context or await upstream.context_of(model)
        else:
            context = await asyncio.to_thread(from_header, model)
        settings = {"n_ctx": context, "params": {"n_predict": model.max_output_tokens or -1} | model.sampler}
        props = {
            "default_generation_settings": settings,
            "modalities": {"vision": bool(model.projector), "audio": False},
        }
        return _Known(context, bool(model.projector), props)

    def entry(name: str, about: _Known) -> Json:
        # The context goes under the names that llama-server, vLLM, OpenRouter and Anthropic give it.
        sizes = dict.fromkeys(("max_model_len", "context_length", "max_input_tokens"), about.context)
        return {
            "id": name,
            "display_name": name,
            "object": "model",
            "type": "model",
            "owned_by": "served",
            "created": 0,
            "created_at": "1970-01-01T00:00:00Z",
            "architecture": {
                "input_modalities": ["text", *["image"] * about.sees_images],
                "output_modalities": ["text"],
            },
            # Some clients go by the training length, so that is given as what they can really use.
            "meta": dict.fromkeys(("n_ctx", "n_ctx_train"), about.context),
        } | (sizes if about.context else {})

    def chosen(name: str | None) -> ModelConfig:
        config = gateway.config()
        unnamed = None if name else gateway.router.last_used(config) or next(iter(config.models.values()))
        if not (model := config.only_model or unnamed or config.model_named(name)):
            raise unknown_model(config, name)
        return model

    async def listed(request: Request) -> Response:
        models = list(gateway.config().models.values())
        found = zip(models, await asyncio.gather(*map(known, models)), strict=True)
        data = [entry(name, about) for model, about in found for name in (model.name, *model.aliases)]
        names = [{"name": each["id"], "model": each["id"]} for each in data]
        return JSONResponse({"object": "list", "data": data, "models": names, "has_more": False})

    async def one(request: Request) -> Response:
        return JSONResponse(entry(name := request.path_params["name"], await known(chosen(name))))

    async def props(request: Request) -> Response:
        model = chosen(request.query_params.get("model"))
        return JSONResponse((await known(model)).props | {"model_alias": model.name})

    return [Route("/v1/models", listed), Route("/v1/models/{name:path}", one), Route("/props", props)]
