"""Answers the engine's routes that run no inference. They need no weights, so they never load or swap a model."""

import asyncio
import contextlib
from typing import Any

from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.engine import template
from served.engine.process import EngineCallError, Process
from served.engine.stub import stub_binary, stub_of
from served.errors import RequestError, ServedError
from served.pool.pool import Pool
from served.records import Condition, Json
from served.weights.files import FileCache, file_stamp
from served.weights.find import local_path
from served.wire import APIS, policy
from served.wire.options import with_defaults


class Vocabulary:
    def __init__(self, pool: Pool, files: FileCache) -> None:
        self._pool, self._files, self._stubs = pool, files, asyncio.Semaphore(2)

    async def call(self, config: Config, model: ModelConfig, path: str, body: Json) -> Any:
        if engine := self._pool.engine_of(model.name):
            control_tokens, sent = engine.plan.weights.header.control_tokens, body
            if path == "/apply-template":
                blind = replace(engine.condition, modalities=())
                sent = with_defaults(APIS["chat"], _repaired(body, blind, control_tokens), engine.defaults)
            with contextlib.suppress(EngineCallError):  # it has just been unloaded
                return await _ask(engine.process, path, sent)
        try:
            async with self._stubs:
                return await self._call_stub(config, model, path, body)
        except RequestError:
            raise
        except (ServedError, EngineCallError) as error:
            raise RequestError(424, f"{model.name}: {error}") from None

    async def _call_stub(self, config: Config, model: ModelConfig, path: str, body: Json) -> Any:
        binary = stub_binary(config, model)
        if not binary or not (weights := local_path(model, self._files)):
            raise ServedError("its weights or its engine are not here yet. Send it a request first.")
        header = await asyncio.to_thread(self._files.header, weights)
        async with stub_of(str(binary), weights, model) as process:
            if path == "/apply-template":
                props, renderer = await process.call("/props"), (file_stamp(str(binary)), model.engine_args)
                traits = await template.traits_of(process, self._files.state_dir, props, renderer)
                body = _repaired(
                    body, template.described(Condition(pin=model.pin), props, traits), header.control_tokens
                )
            return await _ask(process, path, body)


def _repaired(body: Json, condition: Condition, control_tokens: tuple[str, ...]) -> Json:
    policy.fit(APIS["chat"], repaired := APIS["chat"].repair(body), condition, control_tokens)
    return repaired.body


async def _ask(process: Process, path: str, body: Json) -> Any:
    try:
        return await process.call(path, body)
    except EngineCallError as error:
        raise RequestError(400, str(error)) if error.status else error from None
