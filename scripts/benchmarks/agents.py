"""A benchmark with the shape of real agents' runs, on a model with the cache and state of a 27B one."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.benchmarks.against_peers import report, spread
from scripts.benchmarks.parallel import rounds
from scripts.benchmarks.peers import Bare, Served
from served.config.schema import ModelConfig
from served.gpu import choose_gpus
from tests.support import models
from tests.support.shapes import prose

# The 10th, 30th, 50th, 70th and 90th percentiles of public Terminal-Bench runs, where one request in six compacts.
RESULT_TOKENS, REPLY_TOKENS = (25, 85, 236, 663, 1856), (67, 95, 169, 526, 1643)
PAUSE_SECONDS = (0.1, 0.3, 1, 2, 10)  # those runs do not record their tools' times
PREAMBLE_TOKENS, TASK_TOKENS, SUMMARY_TOKENS = 16000, 400, 500  # the preamble is Claude Code's
TRIALS, TURNS, CONTEXT = 4, 10, 65536


class Ours(Served):
    drafting = ()

    def keys(self, model):
        drafts = {"mtp": "on" if "MTP" in self.drafting else "off", "lookup": "lookup" in self.drafting}
        return {"context": CONTEXT // self.options.scale, "slots": self.slots} | drafts


class Stock(Bare):
    name = "llama-server on its defaults"

    def flags(self, model):
        return {
            "model": self.models[model],
            "ctx-size": CONTEXT // self.options.scale * self.slots,
            "parallel": self.slots,
        }


class Expert(Stock):
    name = "llama-server, tuned"
    drafting = ()

    def flags(self, model):
        keeps_all = {"slot-prompt-similarity": 0, "ctx-checkpoints": 2, "cache-ram": -1}
        drafts = {"spec-type": "draft-mtp", "spec-draft-n-max": 3} if self.drafting else {}
        return super().flags(model) | keeps_all | drafts


def with_drafting(kind, *drafting):
    return type(kind.__name__, (kind,), {"name": f"{kind.name} with {' and '.join(drafting)}", "drafting": drafting})


def trial(peer, number, scale):
    """Each request's counts, and the fewest prompt tokens that a perfect cache would have computed."""
    chance, counts, least = random.Random(number), [], 0
    results, replies, pauses = (
        chance.sample(sizes * (TURNS // 5), TURNS) for sizes in (RESULT_TOKENS, REPLY_TOKENS, PAUSE_SECONDS)
    )

    def says(role, tokens, seed):
        return {"role": role, "content": prose(max(2, tokens // scale), seed)}

    opening = [says("system", PREAMBLE_TOKENS, "preamble"), says("user", TASK_TOKENS, f"task {number}")]
    messages, compacts_at = list(opening), 4 + number
    for turn in range(TURNS):
        body = {"model": "m", "messages": messages, "max_tokens": max(2, replies[turn] // scale), "ignore_eos": True}
        counts.append(peer.ask(("/v1/chat/completions", body | {"temperature": 0}, {})).reply.counts)
        known = 0 if turn == 0 else counts[0 if turn == compacts_at + 1 else -2].prompt_tokens
        least += counts[-1].prompt_tokens - known
        if turn == compacts_at:
            messages = [*opening, says("assistant", SUMMARY_TOKENS, f"summary {number}"), says("user", 50, "go on")]
        else:
            said = says("assistant", replies[turn], f"{number} {turn}")
            messages = [*messages, said, says("user", results[turn], f"{number} {turn} result")]
        time.sleep(pauses[turn] / scale)
    return counts, least


def bytes_written(peer):
    """To the disk, by the server and its children."""
    pid = (peer.process or peer.daemon.process).pid
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return sum(int(Path(f"/proc/{each}/io").read_text().split()[11]) for each in family)


def agents(directory, options):
    """4 trials of 10 turns with a compaction each, on one slot and on two. On a GPU, also with MTP and lookup."""
    on_gpu = bool(choose_gpus(ModelConfig("")))
    options.scale = options.scale or (1 if on_gpu else 16)
    width = int(options.size.partition("x")[0]) if options.size else 2560 if on_gpu else 64
    files = {"m": options.model or models.like_27b(width=width)}
    kinds = [Ours, Stock, Expert]
    if on_gpu:
        kinds += [with_drafting(Expert, "MTP"), with_drafting(Ours, "MTP"), with_drafting(Ours, "MTP", "lookup")]
    for slots in options.slots or (1, 2):
        seconds, computed, written = defaultdict(list), defaultdict(list), defaultdict(list)
        for peer in rounds(directory, options, kinds, files, slots):
            peer.ask(
                (
                    "/v1/chat/completions",
                    {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4},
                    {},
                )
            )
            began = time.perf_counter()
            with ThreadPoolExecutor(TRIALS) as pool:
                trials = list(pool.map(trial, [peer] * TRIALS, range(TRIALS), [options.scale] * TRIALS))
            seconds[peer.name].append(time.perf_counter() - began)
            least = sum(fewest for _, fewest in trials) - (TRIALS - 1) * PREAMBLE_TOKENS // options.scale
            computed[peer.name].append(sum(c.prompt_tokens - c.cached_tokens for t, _ in trials for c in t) / least)
            written[peer.name].append(bytes_written(peer) / 1e6 / (TRIALS * TURNS))
        for name in seconds:
            print(
                f"  {slots} slots, {name}: {spread(seconds[name], '.1f')} s, {spread(computed[name], '.2f')}x the "
                f"fewest prompt tokens, {spread(written[name], '.1f')} MB written for each turn"
            )
        peers = {name: values for name, values in seconds.items() if not name.startswith("served")}
        for name in sorted(seconds.keys() - peers.keys()) if peers else ():
            report(f"{slots} slots, {name}", {name: seconds[name]} | peers)


CASES = (agents,)
