"""`served show --prompt`: a recorded request as the chat template rendered it."""

import asyncio
import os

import click
from msgspec.structs import replace

from served.config.schema import Config, ModelConfig
from served.engine.stub import render, stub_binary
from served.errors import RequestError, ServedError
from served.ledger import facts
from served.ledger.store import Ledger
from served.records import Record
from served.weights.header import read_header
from served.wire import APIS, body, policy


def rendered_prompt(config: Config, ledger: Ledger, record: Record, raw: bytes) -> str:
    api, number, condition = APIS[record.arrival.api], record.request.id, facts.condition_of(ledger, record.ending)
    if not (record.ending and condition and condition.template_sha256) or not api.generates:
        raise ServedError(f"no engine of served's has rendered request {number}. --body shows what was sent.")
    model = config.models.get(record.arrival.model or "", ModelConfig(""))
    if not (binary := stub_binary(config, model)):
        raise ServedError("rendering a prompt needs the engine. Run `served engine build`.")
    try:
        repaired = api.repair(body.decode(raw)[0])
        path = condition.tokenizer_path or ""
        control_tokens = read_header(path).control_tokens if os.path.isfile(path) else ()
        policy.fit(api, repaired, replace(condition, modalities=()), control_tokens)  # the stub has no projector
        sent = api.with_engine_options(repaired.body | {"stream": False}, {"n_predict": 0})
        text, tokens = asyncio.run(render(str(binary), condition, model.directory, api.path, sent))
    except (RequestError, ServedError) as error:
        raise ServedError(f"cannot render request {number}: {error}") from None
    if (
        tokens
        and (recorded := record.ending.counts.prompt_tokens) not in (None, tokens)
        and record.ending.outcome == "ok"
    ):
        click.echo(f"served: this has {tokens:,} tokens, and the request had {recorded:,}.", err=True)
    return text
