"""The condition of a model that served does not run: an upstream's, or capture's."""

import asyncio
import time

from msgspec.structs import replace

from served.config.schema import ModelConfig
from served.ledger.recorder import Recorder
from served.records import Condition, Launch
from served.weights.files import FileCache


class ExternalLaunches:
    def __init__(self, recorder: Recorder, file_cache: FileCache) -> None:
        self._recorder, self._files = recorder, file_cache
        self._recorded: dict[str, tuple[ModelConfig, int, Condition]] = {}

    async def of(self, model: ModelConfig) -> tuple[int, Condition]:
        """Recorded when first needed, and again after the model's config changes."""
        if model.name not in self._recorded or self._recorded[model.name][0] != model:
            condition = Condition(
                context=model.context,
                upstream=model.upstream,
                upstream_model=model.upstream_model,
                max_output_tokens=model.max_output_tokens,
                pin=model.pin or None,
            )
            if model.tokenizer:
                vocabulary = (await asyncio.to_thread(self._files.header, model.tokenizer)).vocabulary_sha256
                condition = replace(condition, vocabulary_sha256=vocabulary, tokenizer_path=model.tokenizer)
            launch = await self._recorder.launched(Launch(time=time.time(), model=model.name, condition=condition))
            self._recorded[model.name] = model, launch, condition
        return self._recorded[model.name][1:]
