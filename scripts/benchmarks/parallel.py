"""Benchmarks as people run them: several trials at once, whose agents make no native tool calls."""

import itertools
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.benchmarks.against_peers import asking, pair, report, spread
from scripts.benchmarks.peers import Bare, DefaultBare, DefaultRouter, DefaultServed, Router, Served, started
from served.build.engines import find_engine
from tests.support import models
from tests.support.shapes import Run, prose

TASK_TOKENS = 60
PAUSE_SECONDS = 0.3  # the agent's own time between turns


def batch(peer, names, *, turns, reply_tokens, preamble=1500):
    """One trial for each model name, all at once. Returns the wall time and each trial's results."""

    def trial(number, model):
        run = Run("pi", model=model, base_tokens=preamble, directory=f"/work/{number}", task=prose(TASK_TOKENS, number))
        results = []
        for turn in range(turns):
            path, body, headers = asking(run, reply_tokens)
            said = [
                m for n, r in enumerate(results) for m in (("assistant", r.text), ("user", prose(150, f"{number} {n}")))
            ]
            body["messages"] += [{"role": role, "content": text} for role, text in said]
            results.append(peer.ask((path, body, headers)))
            time.sleep(PAUSE_SECONDS * (turn < turns - 1))
        return results

    began = time.perf_counter()
    with ThreadPoolExecutor(len(names)) as pool:
        results = list(pool.map(trial, itertools.count(), names))
    return time.perf_counter() - began, results


def rounds(directory, options, kinds, files, slots=4, **settings):
    """Each peer in turn, from empty caches, in an order that changes."""
    for number in range(options.rounds or 3):
        for kind in kinds[:: -1 if number % 2 else 1]:
            with started((kind,), Path(tempfile.mkdtemp(dir=directory)), files, options, slots, **settings) as peers:
                yield from peers


def two_hybrids(options):
    width, layers = map(int, (options.size or "256x4").split("x"))
    return {f"hybrid{seed}": models.model(width=width, layers=layers, seed=seed) for seed in (0, 1)}


def trials(directory, options):
    """4 trials of 6 turns on one model, with replies of 400 tokens."""
    files, seconds = {"hybrid": pair(options, "256x4")["hybrid"]}, defaultdict(list)
    for peer in rounds(directory, options, (DefaultServed, DefaultBare, Served, Bare), files):
        began = time.perf_counter()
        peer.select("hybrid")
        batch(peer, ["hybrid"] * 4, turns=6, reply_tokens=400)
        seconds[peer.name].append(time.perf_counter() - began)
    report("on defaults", {kind.name: seconds[kind.name] for kind in (DefaultServed, DefaultBare)})
    report("with MTP", {kind.name: seconds[kind.name] for kind in (Served, Bare)})


def two_models(directory, options):
    """8 trials of 4 turns on two models with room for one, with replies of 64 tokens."""
    files = two_hybrids(options)
    for preamble in (1500, 8000):
        seconds = defaultdict(list)
        for peer in rounds(directory, options, (DefaultServed, DefaultRouter, Router), files):
            seconds[peer.name].append(batch(peer, [*files] * 4, turns=4, reply_tokens=64, preamble=preamble)[0])
        report(f"a system prompt of {preamble:,} tokens", seconds)


def swaps(directory, options):
    """Swaps for 6 trials of 6 turns on two models, when a load takes 3 s."""
    (slow := directory / "slow-engine").write_text(
        f'#!/bin/sh\n[ "$1" = --help ] || sleep 3\nexec "{find_engine([])}" "$@"\n'
    )
    slow.chmod(0o755)
    files, counts = two_hybrids(options), []
    for peer in rounds(directory, options, (DefaultServed,), files, engine={"binary": slow}):
        batch(peer, [*files] * 3, turns=6, reply_tokens=32)
        counts.append(peer.daemon.metric("served_model_swaps_total"))
    print(f"swaps: {spread(counts, '.0f')}")


def computed(directory, options):
    """Prompt tokens computed for 6 trials of 5 turns, against the preamble once and then what is new."""
    files = {"hybrid": pair(options, "256x4")["hybrid"]}
    for slots in (1, 4):
        ratios = defaultdict(list)
        for peer in rounds(directory, options, (Served, Bare), files, slots):
            peer.select("hybrid")
            results = batch(peer, ["hybrid"] * 6, turns=5, reply_tokens=32)[1]
            counts = [[result.reply.counts for result in trial] for trial in results]
            shared = min(trial[0].prompt_tokens for trial in counts) - TASK_TOKENS  # the preamble, to a few tokens
            least = sum(trial[-1].prompt_tokens for trial in counts) - shared * (len(counts) - 1)
            ratios[peer.name].append(sum(c.prompt_tokens - c.cached_tokens for t in counts for c in t) / least)
        print(f"slots {slots}: " + ", ".join(f"{name} {spread(values, '.2f')}x" for name, values in ratios.items()))


CASES = (trials, two_models, swaps, computed)
