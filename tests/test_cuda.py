"""The decisions about CUDA, with NVML replaced by a table of made-up cards. tests/test_gpu.py needs a real one."""

import asyncio
import sys
import threading
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from served.config.schema import EngineConfig, ModelConfig
from served.engine import build, gpu
from served.engine.files import FileCache
from served.engine.launcher import Launcher
from served.errors import ServedError
from served.monitor.gpu_metrics import gpu_metrics
from tests.conftest import hosted, journal, write_script
from tests.support import models
from tests.support.daemon import Daemon, scripted_engine


def raising(error):
    def call(*_):
        raise error

    return call


@pytest.fixture
def two_cards(monkeypatch, tmp_path):
    answers = {
        "SystemGetDriverVersion": lambda: "999.1",
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda card: f"GPU-{card}abc",
        "DeviceGetName": lambda card: f"Card {card}",
        "DeviceGetCudaComputeCapability": lambda card: (8, 6 + 3 * card),
        "DeviceGetMemoryInfo": lambda card: SimpleNamespace(used=5 << 30, total=24 << 30),
        "DeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=40),
        "DeviceGetPowerUsage": lambda card: 250500,
        "DeviceGetTotalEnergyConsumption": raising(pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)),
        "DeviceGetTemperature": lambda card, sensor: 61,
        "DeviceGetCurrentClocksThrottleReasons": lambda card: pynvml.nvmlClocksThrottleReasonSwPowerCap,
        "DeviceGetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=77, usedGpuMemory=1000 + card)],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    monkeypatch.setattr(gpu, "_start_nvml", lambda: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def launch(tmp_path, script, **keys):
    async def once():
        launcher = Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path / "snapshots")
        model = ModelConfig("m", str(tmp_path), path=str(models.model()), **keys)
        engine = await launcher.launch(model, EngineConfig(str(scripted_engine(tmp_path)["binary"])))
        await engine.process.stop()
        return engine.condition

    write_script(tmp_path, script)
    return asyncio.run(once())


def test_with_gpus_every_layer_goes_to_them_and_the_condition_names_them(two_cards, tmp_path):
    condition = launch(tmp_path, {"load_log": "load_tensors: offloaded 6/6 layers to GPU"}, gpus=(1, 0))
    assert (condition.device, condition.gpus, condition.driver) == ("cuda", ("Card 1", "Card 0"), "999.1")
    (start,) = journal(SimpleNamespace(directory=tmp_path), "start")
    assert "--device CUDA0,CUDA1 --gpu-layers all --fit off" in " ".join(start["arguments"])
    assert start["environment"]["CUDA_VISIBLE_DEVICES"] == "GPU-1abc,GPU-0abc"


def test_a_partial_offload_fails_unless_the_config_asks_for_it(two_cards, tmp_path):
    partial = {"load_log": "load_tensors: offloaded 4/6 layers to GPU"}
    with pytest.raises(ServedError, match="only 4 of 6 layers"):
        launch(tmp_path, partial)
    with pytest.raises(ServedError, match="did not report any layers"):
        launch(tmp_path, {})
    assert launch(tmp_path, partial, gpu_layers=4).gpu_layers == 4


def test_the_real_cpu_engine_refuses_the_cuda_flags(two_cards, tmp_path):
    if any(build.find_engine([]).parents[1].glob("lib*/libggml-cuda*")):
        pytest.skip("this engine has CUDA")
    launcher = Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path / "snapshots")
    with pytest.raises(ServedError, match="invalid device: CUDA0"):
        asyncio.run(
            launcher.launch(ModelConfig("m", path=str(models.model())), EngineConfig(str(build.find_engine([]))))
        )


def test_a_gpu_needs_an_engine_built_for_it(two_cards, monkeypatch, tmp_path):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(build.sysconfig, "get_path", lambda _: str(tmp_path / "environment"))
    (tmp_path / "environment/bin").mkdir(parents=True)
    (tmp_path / "environment" / build.SERVER).touch()
    gpus = gpu.choose_gpus(ModelConfig("m"))
    assert (bool(build.find_engine([])), build.find_engine(gpus)) == (True, None)
    assert build.build_dir(gpus).name == f"{build.pinned_version()}-cuda-sm86-sm89"
    assert "--config-settings=cmake.define.GGML_CUDA=ON" in build.pip_command(gpus, tmp_path, None)


def test_a_build_that_fails_names_its_log_and_leaves_no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(build, "pip_command", lambda *_: [sys.executable, "-c", "exit('CMake Error: no cuBLAS')"])
    with pytest.raises(ServedError, match=r"no cuBLAS See .*-cpu\.log"):
        build.build_engine([], threading.Event())
    assert [file.suffix for file in (tmp_path / "engines").iterdir()] == [".log"]


def test_uv_and_the_build_command_compile_with_the_same_flags():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    settings = project["tool"]["uv"]["config-settings-package"]["llama-cpp-python"]
    assert settings == {f"cmake.define.{name}": value for name, value in build.CMAKE_DEFINES.items()}


def test_a_card_whose_driver_is_broken_is_an_error_and_never_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "_start_nvml", raising(pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)))
    monkeypatch.setattr(gpu, "PCI_DEVICES", tmp_path)
    assert gpu.choose_gpus(ModelConfig("m")) == []
    (tmp_path / "card").mkdir()
    (tmp_path / "card/vendor").write_text("0x10de\n")
    (tmp_path / "card/class").write_text("0x030000\n")
    with pytest.raises(ServedError, match="has an NVIDIA card, but it is not usable"):
        gpu.choose_gpus(ModelConfig("m"))
    assert gpu.choose_gpus(ModelConfig("m", device="cpu")) == []


def test_cuda_with_no_gpu_fails_with_the_reason_and_the_doctor_names_the_fix(serve, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}  # so that this holds on a box with a GPU too
    daemon = serve({"m": hosted(device="cuda")}, env=hidden)
    answer = daemon.chat()
    assert (answer.status, 'set device = "cpu"' in answer.json["error"]["message"]) == (424, True)
    assert daemon.engines() == []
    healthy = Daemon(tmp_path / "healthy", {"m": hosted()})
    assert {"config", "device", "engine", "model m"} <= {result["subject"] for result in healthy.json("doctor")}
    healthy.configure({"m": hosted(context=10**6, engine_args=[]) | {"engine_args": []}})
    assert "FAIL  model m: context = 1000000 is over the training length" in healthy.cli("doctor", expect=1)


def test_gpu_figures_are_in_base_units_and_one_that_is_not_supported_is_absent(two_cards):
    samples = [sample for family in gpu_metrics() for sample in family.samples if sample.labels["gpu"] == "1"]
    assert {(s.name.removeprefix("served_gpu_"), s.labels.get("reason")): s.value for s in samples} == {
        ("info", None): 1,
        ("throttled", "power"): 1,
        ("throttled", "thermal"): 0,
        ("throttled", "hardware"): 0,
        ("memory_used_bytes", None): 5 << 30,
        ("memory_size_bytes", None): 24 << 30,
        ("utilization_ratio", None): 0.4,
        ("power_watts", None): 250.5,
        ("temperature_celsius", None): 61,
    }
    assert gpu.process_memory_bytes(77) == {0: 1000, 1: 1001}
