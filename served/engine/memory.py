"""What a model takes of each device's memory, by the figures of the engine's own llama-fit-params."""

import contextlib
import hashlib
import os
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from served import paths
from served.build.engines import find_engine
from served.config.schema import ModelConfig
from served.engine.arguments import environment, flags_among, placing_arguments
from served.errors import ServedError
from served.gpu import Gpu
from served.weights.files import FileCache, file_stamp
from served.weights.find import Weights
from served.weights.header import MTP

TOOL = "llama-fit-params"
Device = Gpu | None  # None is the system's memory
_MEMORY_FLAG = re.compile(
    r"-(b|ub|fa|n?kvo|nr|ot|n?cmoe|ncffn|sm|ts|mg)$|--(no-)?(u?batch-size|flash-attn|kv-offload|swa-full|repack|rpc"
    r"|override-|(n-)?cpu-(moe|ffn)|moe-cache|split-mode|tensor-split|main-gpu|op-offload|host$)"
)
_SHORTEST_CONTEXT = 256


class Use(NamedTuple):
    """In bytes."""

    model: int
    context: int
    compute: int


def find_tool(binary: str | None, gpus: Sequence[Gpu]) -> Path | None:
    """The one beside engine.binary, or else that of served's own engine."""
    beside = (Path(server).resolve().with_name(TOOL) for server in (binary, find_engine(gpus)) if server)
    return next(filter(Path.exists, beside), None)


@dataclass(frozen=True)
class Sizer:
    tool: Path
    model: ModelConfig
    weights: Weights
    gpus: Sequence[Gpu]
    files: FileCache

    def needs(self, slots: int) -> Counter[Device]:
        """In bytes, without what CUDA takes for itself."""
        weights, needs = self.weights, Counter[Device]()
        uses = self._ask(weights.path, weights.context, slots)
        for device, use in uses.items():
            needs[device] += sum(use)
        last = self.gpus[-1] if self.gpus else None  # which has the output, and so what drafts
        needs[last] += sum(os.path.getsize(path) for role, path in weights.files if role != "model")
        if weights.speculation == "draft-simple":
            for device, use in self._ask(self.model.draft or "", weights.context, slots).items():
                needs[device] += use.context + use.compute
        elif weights.speculation:  # the tool takes no --spec-type, so a head is reckoned as one more attention layer
            layers = max(1, sum(shard.attention_layers for shard in weights.shards))
            needs[last] += sum(use.context for use in uses.values()) // layers
            needs[last] += max(shard.head_bytes for shard in weights.shards) * (weights.speculation == MTP)
        if weights.speculation and weights.header.is_recurrent:  # it keeps a state for each token that it may take back
            for device, use in self._ask(weights.path, _SHORTEST_CONTEXT, 1).items():
                needs[device] += use.context * slots * self.model.draft_tokens
        return needs

    def _ask(self, path: str, context: int, slots: int) -> dict[Device, Use]:
        model = self.model
        command = [str(self.tool), "--model", path, "--fit-print", "on"]
        command += placing_arguments(model, self.gpus, context, slots)
        command += ["--cache-type-k", model.kv_type, "--cache-type-v", model.kv_type]
        command += flags_among(model.engine_args, _MEMORY_FLAG)
        about = (command, model.env, [gpu.uuid for gpu in self.gpus], file_stamp(path), file_stamp(str(self.tool)))
        note = self.files.state_dir / "sizes" / hashlib.sha256(msgspec.json.encode(about)).hexdigest()
        with contextlib.suppress(OSError, ServedError):
            return self._read(note.read_text())
        try:
            variables = environment(self.gpus, str(self.files.state_dir), model.env)
            done = subprocess.run(
                command, env=variables, capture_output=True, errors="replace", timeout=120, check=False
            )
        except subprocess.TimeoutExpired:
            raise ServedError(f"{self.tool} does not answer. Set slots to a number.") from None
        uses = self._read(done.stdout, done.stderr)
        with contextlib.suppress(OSError):  # with a full disk it is asked again next time
            paths.write_atomically(note, done.stdout.encode())
        return uses

    def _read(self, table: str, complaint: str = "") -> dict[Device, Use]:
        rows = re.findall(r"(?m)^(\S+) (\d+) (\d+) (\d+) *$", table)
        if not rows or rows[-1][0] != "Host":
            said = " ".join(complaint.partition("\n")[2].split() or complaint.split())[-400:]
            raise ServedError(f"the engine cannot say what memory it needs: {said}")
        uses = dict.fromkeys((None, *self.gpus), Use(0, 0, 0))
        for name, *mib in rows:  # with `-sm tensor` one row names every card, and has what each of them needs
            cards = [self.gpus[int(number)] for number in re.findall(r"CUDA(\d+)", name)]
            uses |= dict.fromkeys([None] if name == "Host" else cards, Use(*(int(size) << 20 for size in mib)))
        return uses
