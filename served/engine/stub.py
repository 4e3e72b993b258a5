"""Renders a prompt with the real engine, on a stub that has a model's vocabulary and template and none of its weights.

It takes a fraction of a second and no GPU, so it can run beside a benchmark.
"""

import asyncio
import contextlib
import itertools
import os
import re
import struct
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from served import paths
from served.build.engines import find_engine
from served.config.schema import Config, ModelConfig
from served.engine.arguments import environment, flags_among
from served.engine.checks import template_sha256
from served.engine.process import JSON_HEADERS, EngineCallError, Process
from served.engine.template import Traits, probe, unreadable_replies
from served.errors import ServedError
from served.gpu import choose_gpus
from served.records import Condition, Json
from served.weights.header import tokenizer_entries

_WIDTH = 32
_TEMPLATE_FLAG = re.compile(r"-rea|--(no-)?(chat-template|reasoning|jinja|skip-chat|prefill-assistant)")


class Rendered(NamedTuple):
    text: str
    tokens: int | None


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _write_stub(source: str, target: Path, context: int) -> None:
    """One block of zeros, which the file system need not even store."""
    entries, vocabulary = tokenizer_entries(source)
    sizes = {"block_count": 1, "context_length": context, "embedding_length": _WIDTH, "feed_forward_length": _WIDTH}
    entries.append(_string("general.architecture") + struct.pack("<I", 8) + _string("llama"))
    entries.append(_string("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-6))
    entries += (
        _string(f"llama.{key}") + struct.pack("<II", 4, n) for key, n in (sizes | {"attention.head_count": 1}).items()
    )
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (_WIDTH, vocabulary)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (_WIDTH,))
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes |= {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in matrices}
    offsets = [0, *itertools.accumulate(4 * _WIDTH * (*shape, 1)[1] for shape in shapes.values())]
    tensors = (
        _string(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset)
        for (name, shape), offset in zip(shapes.items(), offsets, strict=False)
    )
    header = b"".join((b"GGUF", struct.pack("<IQQ", 3, len(shapes), len(entries)), *entries, *tensors))
    target.write_bytes(header)
    os.truncate(target, len(header) + -len(header) % 32 + offsets[-1])


@contextlib.asynccontextmanager
async def _stub_engine(
    binary: str, weights: str, arguments: list[str], directory: str, context: int
) -> AsyncIterator[Process]:
    """Relative paths in the arguments start at `directory`."""
    with tempfile.TemporaryDirectory(prefix="served-stub-") as scratch, paths.locked(Path(scratch)) as sockets:
        await asyncio.to_thread(_write_stub, weights, stub := Path(scratch, "stub.gguf"), context)
        command = [binary, "--model", str(stub), "--ctx-size", str(context), "--parallel", "1", "--device", "none"]
        command += ["--threads", "1", "--no-warmup", *arguments]
        process = await Process.start(command, environment([], scratch), directory, sockets)
        try:
            await process.until_healthy()
            yield process
        except EngineCallError:
            raise ServedError(f"the engine did not start: {process.log.last_words()}") from None
        finally:
            await process.stop()


def stub_binary(config: Config, model: ModelConfig) -> str | Path | None:
    """A stub needs no GPU, so any engine will do."""
    return config.engine.binary or find_engine([]) or find_engine(choose_gpus(model))


def stub_of(binary: str, weights: str, model: ModelConfig) -> contextlib.AbstractAsyncContextManager[Process]:
    return _stub_engine(binary, weights, flags_among(model.engine_args, _TEMPLATE_FLAG), model.directory, 4096)


async def probe_template(binary: str, weights: str, model: ModelConfig) -> Traits:
    """On a stub it costs nothing to have the engine read a reply, too."""
    async with stub_of(binary, weights, model) as process:
        traits = await probe(process)
        return msgspec.structs.replace(traits, cannot=traits.cannot + await unreadable_replies(process, traits))


async def render(binary: str, condition: Condition, directory: str, path: str, body: Json) -> Rendered:
    if not condition.tokenizer_path or not os.path.isfile(condition.tokenizer_path):
        raise ServedError(f"its weights, which hold the template, are no longer at {condition.tokenizer_path}.")
    async with contextlib.AsyncExitStack() as stack:
        prompts = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="served-prompt-")))
        arguments = ["--log-prompts-dir", str(prompts), *flags_among(condition.engine_args, _TEMPLATE_FLAG)]
        stub = _stub_engine(binary, condition.tokenizer_path, arguments, directory, 256)
        process = await stack.enter_async_context(stub)
        if template_sha256(await process.call("/props")) != condition.template_sha256:
            raise ServedError(f"{condition.tokenizer_path} no longer has the template that rendered it.")
        # The engine writes the prompt out before it finds that the prompt is too long for the stub.
        async with process.http.post(path, data=msgspec.json.encode(body), headers=JSON_HEADERS) as response:
            error = (await response.json()).get("error", {})
        if not (written := next(prompts.glob("*.txt"), None)):
            raise ServedError(f"the engine refuses it: {error.get('message')}")
        return Rendered(written.read_bytes().decode(), error.get("n_prompt_tokens"))
