"""served beside its peers."""

import itertools
import statistics
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks.peers import EVERYONE, Bare, DefaultBare, DefaultServed, Served, started
from tests.support import models
from tests.support.shapes import CLIENTS, FULL_SIZE, Run, prose


def pair(options, default):
    width, layers = map(int, (options.size or default).split("x"))
    print(f"Random-weight models, {width} wide with {layers} layers.")
    options.headless = lambda: models.model("headless", width=width, layers=layers)
    return {kind: models.model(kind, width=width, layers=layers) for kind in ("attention", "hybrid")}


def a_run(client, model, number):
    own = {"directory": f"/work/{model}-{client}-{number}", "task": prose(60, f"task {number}")}
    return Run(client, model=model, files={"./AGENTS.md": prose(100, f"project {number}")}, **own, **FULL_SIZE[client])


def asking(run, tokens):
    return run.request(temperature=0, **{"max_output_tokens" if run.client == "codex" else "max_tokens": tokens})


def spread(values, style):
    """The median and the range."""
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def report(label, seconds):
    """Against the best peer, round by round."""
    (ours,) = (name for name in seconds if name.startswith("served"))
    best = min((name for name in seconds if name != ours), key=lambda name: statistics.median(seconds[name]))
    ratios = [theirs / own for theirs, own in zip(seconds[best], seconds[ours], strict=True)]
    listed = ", ".join(f"{name} {spread(values, '.2f')} s" for name, values in seconds.items())
    print(f"{label}: {spread(ratios, '.2f')}x against {best}; {listed}", flush=True)


def swap(directory, options):
    """First token after a swap or a restart, for an OpenCode-shaped run in a new directory."""
    files, seconds = pair(options, "512x12"), defaultdict(lambda: defaultdict(list))
    with started((DefaultServed, *EVERYONE[1:]), directory, files, options) as peers:
        events = ["", *["swap", "restart"] * (options.rounds or 3)]
        for (number, event), model, peer in itertools.product(enumerate(events), files, peers):
            if event == "restart":
                peer.stop()
            result = peer.ask(asking(a_run("opencode", model, number), 4), from_stopped=event == "restart")
            seconds[f"{event}, {model}"][peer.name].append(result.first_token_seconds)
            print(
                f"  {event}, {model}, {peer.name}: {result.first_token_seconds:.2f} s, {result.reply.counts}",
                flush=True,
            )
    for label, by_peer in seconds.items():
        if not label.startswith(","):  # the first run of each is what `first-sight` measures
            report(label, by_peer)


def first_sight(directory, options):
    """First token of an OpenCode-shaped run after a load, with a preamble that has never been seen."""
    files, seconds = pair(options, "512x12"), defaultdict(lambda: defaultdict(list))
    for number in range(options.rounds or 5):
        (scratch := directory / str(number)).mkdir()
        with started((DefaultServed, DefaultBare), scratch, files, options) as peers:
            time.sleep(2)  # served hashes the weights when it starts
            for model, peer in itertools.product(files, peers[:: 1 if number % 2 else -1]):
                seconds[model][peer.name].append(
                    peer.ask(asking(a_run("opencode", model, number), 4)).first_token_seconds
                )
                time.sleep(1)  # its analysis must not run in the other's turn
    for label, by_peer in seconds.items():
        report(label, by_peer)


def new_directory(directory, options):
    """First token of a Claude Code-shaped run in a new directory, on a warm hybrid, from the third run on."""
    files, seconds = {"hybrid": pair(options, "512x12")["hybrid"]}, defaultdict(list)
    with started((Served, Bare), directory, files, options) as peers:
        for number, peer in itertools.product(range(2 + (options.rounds or 3)), peers):
            result = peer.ask(asking(a_run("claude-code", "hybrid", number), 4))
            print(
                f"  run {number + 1}, {peer.name}: {result.first_token_seconds:.2f} s, {result.reply.counts}",
                flush=True,
            )
            seconds[peer.name] += [result.first_token_seconds] * (number >= 2)
    report("first token", seconds)


def replay(directory, options):
    """A benchmark from empty caches: 2 models alternating, 4 client shapes, 4 tasks, 6 turns of 64 tokens."""
    files, seconds = pair(options, "256x4"), defaultdict(lambda: defaultdict(Counter))
    for number in range(options.rounds or 3):
        (scratch := directory / str(number)).mkdir()
        with started((DefaultServed, *EVERYONE[1:]), scratch, files, options) as peers:
            for task, client, model, peer in itertools.product(range(4), CLIENTS, files, peers):
                run = a_run(client, model, task)
                for turn in range(6):
                    result, own = peer.ask(asking(run, 64)), seconds[peer.name]
                    run.turn(prose(150, f"result {task} {turn}"), result.text, f"call{turn}")
                    own["wall time"][number] += result.seconds
                    own["later prefills" if turn else "loads and first prefills"][number] += result.first_token_seconds
                    own["decoding"][number] += result.seconds - result.first_token_seconds
    for phase in ("loads and first prefills", "later prefills", "decoding", "wall time"):
        report(phase, {name: list(own[phase].values()) for name, own in seconds.items()})


def _scenarios(model):
    """Each is a name, and the order in which some runs send their next request."""

    def runs(client, count, **same):
        return [
            Run(**vars(a_run(client, model, number)) | {"tools": 4, "base_tokens": 900, "tool_tokens": 150} | same)
            for number in range(count)
        ]

    for client in CLIENTS:
        yield f"{client}, new directories", [run for run in runs(client, 3) for _ in range(2)]
        yield (
            f"{client}, one directory",
            [run for run in runs(client, 3, directory="/work/same", files={}) for _ in range(2)],
        )
        yield f"{client}, parallel runs", runs(client, 3, home="/parallel") * 3
        parent, child = runs(client, 2, directory="/work/parent")
        child.tools, child.base_tokens = 2, 400
        yield f"{client}, sub-agent", [parent, parent, child, child, parent, child, parent]


def cache(directory, options):
    """Cached tokens of every request, against stock llama-server, with one slot and with two."""
    files, worse, totals = pair(options, "128x4"), [], Counter()
    for model, slots in itertools.product(files, (1, 2)):
        (scratch := directory / f"{model}-{slots}").mkdir()
        with started((Served, Bare), scratch, {model: files[model]}, options, slots) as peers:
            for name, sequence in _scenarios(model):
                for step, run in enumerate(sequence):
                    ours, stock = (peer.ask(asking(run, 8)) for peer in peers)
                    run.turn(prose(150, step), stock.text)
                    ours, stock = ours.reply.counts.cached_tokens, stock.reply.counts.cached_tokens
                    totals.update(requests=1, served=ours, stock=stock)
                    worse += [f"  {model}, {slots} slots, {name}, request {step + 1}: {ours} against {stock}"] * (
                        ours < stock
                    )
    print(
        "\n".join(
            [
                *worse,
                f"{len(worse)} of {totals['requests']} requests had fewer. "
                f"In all: {totals['served']:,} against {totals['stock']:,}.",
            ]
        )
    )


def decode(directory, options):
    """Decode rate as the client sees it, with 1 and 4 streams."""
    files = pair(options, "512x12")
    for model, streams in itertools.product(files, (1, 4)):
        (scratch := directory / f"{model}-{streams}").mkdir()
        rates = defaultdict(list)
        with (
            started((Served, Bare), scratch, {model: files[model]}, options, streams) as peers,
            ThreadPoolExecutor(4) as pool,
        ):
            for peer in peers:
                peer.select(model)
            for number in range(options.rounds or 8):
                body = {"model": model, "max_tokens": 256, "ignore_eos": True, "temperature": 0}
                requests = [
                    (
                        "/v1/chat/completions",
                        body | {"messages": [{"role": "user", "content": prose(9, f"{number} {n}")}]},
                        {},
                    )
                    for n in range(streams)
                ]
                for peer in peers[:: 1 if number % 2 else -1]:
                    rates[peer.name].append(
                        sum(255 / (r.seconds - r.first_token_seconds) for r in pool.map(peer.ask, requests))
                    )
                    time.sleep(0.4)  # served's analysis must not run in the other's turn
        ratios = [ours / bare for ours, bare in zip(rates[Served.name], rates[Bare.name], strict=True)]
        print(
            f"{model}, {streams} streams: {statistics.median(ratios):.3f}x bare "
            f"(from {min(ratios):.2f} to {max(ratios):.2f}; bare {statistics.median(rates[Bare.name]):.0f} tokens/s)",
            flush=True,
        )


def overhead(directory, options):
    """First token of a fully cached 130 KB request."""
    for model, path in pair(options, "256x4").items():
        (scratch := directory / model).mkdir()
        run, milliseconds = Run(model=model, base_tokens=12000, tools=24, tool_tokens=500), defaultdict(list)
        with started((Served, Bare), scratch, {model: path}, options) as peers:
            for number in range(-3, options.rounds or 200):
                for peer in peers[:: 1 if number % 2 else -1]:
                    milliseconds[peer.name] += [1000 * peer.ask(asking(run, 1)).first_token_seconds] * (number >= 0)
            size = peers[0].daemon.requests()[-1]["body_bytes"]
        ours, bare = (statistics.quantiles(milliseconds[name], n=100) for name in (Served.name, Bare.name))
        print(
            f"{model}, {size / 1000:.0f} KB: {ours[49] / bare[49]:.3f}x bare "
            f"({ours[49]:.1f} against {bare[49]:.1f} ms, "
            f"{ours[49] - bare[49]:+.1f} ms); p99 {ours[98]:.1f} against {bare[98]:.1f} ms",
            flush=True,
        )


CASES = (swap, first_sight, new_directory, replay, cache, decode, overhead)
