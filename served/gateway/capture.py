"""Answers "Done." in place of a model, to see what a client sends."""

from pathlib import Path

import msgspec

from served.config.schema import ModelConfig
from served.errors import RequestError
from served.gateway.exchange import Exchange
from served.gateway.external_launches import ExternalLaunches
from served.gateway.response_writer import ResponseWriter
from served.records import Counts

MODEL = "capture"


def capture_model(tokenizer: Path | None) -> ModelConfig:
    return ModelConfig(MODEL, tokenizer=str(tokenizer.absolute()) if tokenizer else None)


class Capture:
    def __init__(self, launches: ExternalLaunches) -> None:
        self._launches = launches

    async def answer(self, exchange: Exchange, writer: ResponseWriter) -> bytes:
        api = exchange.api
        assert exchange.model
        if not api.count_path:
            raise RequestError(400, "`served capture` answers Chat Completions, Messages and Responses only.")
        exchange.launch, _ = await self._launches.of(exchange.model)
        # Clients need a usage to go on, so they get zeros. No engine counted anything, so the ledger gets none.
        whole, events = api.canned(exchange.model_asked or MODEL, Counts(), "Done.", None)
        return api.encode_stream(events) if exchange.stream else msgspec.json.encode(whole)
