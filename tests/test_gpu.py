"""The real engine on a real GPU. scripts/gpu-check builds for it and runs these."""

import pynvml
import pytest

from served.gpu import all_gpus
from tests.conftest import hosted
from tests.support import models
from tests.support.shapes import Run


def has_gpu():
    try:
        return bool(all_gpus())
    except pynvml.NVMLError:
        return False


pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")]


def on_gpu(**keys):
    return hosted(models.model(width=256), device="auto", **keys)


def test_auto_means_cuda_with_every_layer_and_mtp_drafts_there(serve):
    daemon = serve({"m": on_gpu(mtp="on")})
    record = daemon.record(daemon.chat(max_tokens=64, temperature=0))
    condition = record["condition"]
    assert (condition["device"], condition["gpus"][0], condition["driver"]) == (
        "cuda",
        all_gpus()[0].name,
        all_gpus()[0].driver,
    )
    assert condition["gpu_layers"] is None
    assert record["draft_accepted"] > 0
    assert sum(mib for device, mib in condition["buffers"].items() if device.startswith("CUDA")) > 20
    assert daemon.metric("served_gpu_memory_used_bytes") != 0  # absent where the GPU shares the system's memory
    assert daemon.metric("served_collector_success", collector="gpu") == 1
    assert all(result["ok"] for result in daemon.json("doctor"))


def test_running_out_of_gpu_memory_says_what_to_lower(serve):
    try:
        pynvml.nvmlDeviceGetMemoryInfo(all_gpus()[0].handle)
    except pynvml.NVMLError:
        pytest.skip("this GPU shares the system's memory, which the test would exhaust")
    daemon = serve(
        {"m": hosted(models.model("attention", width=1024, layers=16), device="cuda", context=262144, slots=64)}
    )
    assert "Lower context" in daemon.chat().json["error"]["message"]


def test_a_snapshot_restores_on_the_gpu(serve):
    daemon = serve({"m": on_gpu(mtp="on")})
    daemon.call(*Run(base_tokens=2000, directory="/work/a").request())
    record = daemon.restart().record(daemon.call(*Run(base_tokens=2000, directory="/work/b").request()))
    assert (record["cache_source"], record["cached_tokens"] > 2000) == ("snapshot", True)
