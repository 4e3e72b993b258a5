"""Stands in for llama-server where the real one cannot act on cue: a hang, a slow exit, a chosen tool call.

It runs in the config's directory, and follows `script.json` there, which it reads again for every request:

    load_error, load_log   a line to print before failing to load, or while loading
    load_seconds           how long to take over loading
    most_slots             the slots above which it runs out of memory
    no_room_to_draft       run out of memory if asked to draft
    killed_once            die of SIGKILL at the first load
    exit_seconds           how long to ignore SIGTERM
    no_drafts              report no drafted tokens
    steps                  what to do for a request: the first step whose `when` occurs in its body and which has
                           `times` left. Its keys: say, call, prompt_tokens, delay, pause, status, crash, cut, error,
                           skip_start

`journal.jsonl` gets a line for each start, exit and request.
"""

import asyncio
import json
import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from aiohttp import web

from served.records import Counts
from served.wire import APIS

used = Counter()


def script():
    return json.loads(Path("script.json").read_text()) if Path("script.json").exists() else {}


def option(name):
    return sys.argv[sys.argv.index(name) + 1]


def journal(event, **fields):
    with Path("journal.jsonl").open("a") as file:
        print(json.dumps({"event": event, "model": option("--alias"), "time": time.time()} | fields), file=file)


def log_generation(slot, prompt_tokens, output_tokens):
    for line in (
        "processing task",
        f"prompt eval time = 1.00 ms / {prompt_tokens} tokens",
        f"eval time = 1.00 ms / {output_tokens} tokens",
        "stop processing",
    ):
        print(f"slot scripted: id {slot} | task 0 | {line}", flush=True)


def step_for(text):
    for step in script().get("steps", []):
        key = json.dumps(step)
        if step.get("when", "") in text and used[key] < step.get("times", 10**9):
            used[key] += 1
            return step
    return {}


async def infer(request, api):
    text = await request.text()
    body, step = json.loads(text), step_for(text)
    journal("request", body=body)
    await asyncio.sleep(step.get("delay", 0))
    if "status" in step:
        return web.json_response({"error": step.get("error", {"message": "scripted"})}, status=step["status"])
    counts = Counts(prompt_tokens=step.get("prompt_tokens", len(text) // 4), cached_tokens=0, output_tokens=2)
    whole, events = api.canned(option("--alias"), counts, step.get("say", "Done."), step.get("call"))
    slot = (body | body.get("extra_params", {})).get("id_slot", 0)
    if not body.get("stream"):
        log_generation(slot, counts.prompt_tokens, 2)
        return web.json_response(whole)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"".join(map(api.encode, events[step.get("skip_start", 0) : -2 if api.named_events else -1])))
    await asyncio.sleep(step.get("pause", 0))
    if step.get("crash"):
        os.abort()
    if "error" in step:
        await response.write(f"data: {json.dumps({'error': step['error']})}\n\n".encode())
    elif not step.get("cut"):
        log_generation(slot, counts.prompt_tokens, 2)
        await response.write(api.encode_stream(events[-2 if api.named_events else -1 :]))
    return response


async def handle(request):
    slots = int(option("--parallel"))
    if api := next((api for api in APIS.values() if api.path == request.path and api.generates), None):
        return await infer(request, api)
    if request.path.startswith("/slots/"):
        raise web.HTTPNotImplemented
    if request.path == "/completion":
        journal("completion", tokens=len((await request.json())["prompt"]))
        log_generation(0, 1, 1)
        drafted = 0 if script().get("no_drafts") else 2
        return web.json_response({"timings": {"predicted_n": 1, "draft_n": drafted}})
    settings = {"n_ctx": int(option("--ctx-size")) // slots, "params": {"temperature": 0.8}}
    answers = {
        "/props": {
            "default_generation_settings": settings,
            "total_slots": slots,
            "build_info": "b0-scripted",
            "modalities": {"vision": "--mmproj" in sys.argv},
        },
        "/slots": [{"speculative": True, "params": settings["params"]}] * slots,
        "/apply-template": {"prompt": await request.text()},
        "/tokenize": {"tokens": [1]},
    }
    return web.json_response(answers.get(request.path, {"input_tokens": len(await request.text()) // 4}))


async def main():
    journal("start", arguments=sys.argv[1:], environment=dict(os.environ))
    print(script().get("load_log", ""), flush=True)
    time.sleep(script().get("load_seconds", 0))
    if script().get("killed_once") and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    has_no_room = script().get("no_room_to_draft") and "--spec-type" in sys.argv
    if has_no_room or int(option("--parallel")) > script().get("most_slots", 256):
        sys.exit("ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory")
    if problem := script().get("load_error"):
        sys.exit(problem)
    app = web.Application(client_max_size=1 << 26)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.UnixSite(runner, option("--host"), backlog=1024).start()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await stop.wait()
    time.sleep(script().get("exit_seconds", 0))
    journal("exit")
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
