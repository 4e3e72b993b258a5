"""The decisions about CUDA, on made-up cards. tests/test_gpu.py needs a real one."""

import asyncio
import itertools
import re
import subprocess
import threading
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from served import gpu, logs
from served.build import engines, toolkit
from served.cli import cli
from served.cli.doctor import checkup
from served.cli.options import Place
from served.config.schema import Config, EngineConfig, ModelConfig
from served.engine.abilities import Abilities
from served.engine.arguments import model_arguments
from served.engine.launcher import Launcher
from served.engine.memory import Sizer, find_tool
from served.engine.slots import count_slots
from served.errors import ServedError
from served.monitor.gpu_metrics import gpu_metrics
from served.weights.files import FileCache
from served.weights.find import find_weights
from tests.conftest import hosted, journal, write_script
from tests.support import models
from tests.support.cards import card, install, size_as_on_a_card
from tests.support.daemon import Daemon, scripted_engine

FULL = "load_tensors:   CPU_Mapped model buffer size =     6.00 MiB\nload_tensors: CUDA0 model buffer size = 7.50 MiB\n"


def launch(tmp_path, script, **keys):
    async def once():
        launcher = Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path / "snapshots")
        model = ModelConfig("m", str(tmp_path), path=str(models.model()), **keys)
        engine = await launcher.launch(model, Config(engine=EngineConfig(str(scripted_engine(tmp_path)["binary"]))))
        await engine.process.stop()
        return engine.condition

    write_script(tmp_path, script)
    return asyncio.run(once())


def test_with_gpus_every_layer_goes_to_them_and_the_condition_names_them(two_cards, tmp_path):
    condition = launch(tmp_path, {"load_log": FULL}, gpus=(1, 0), env={"GGML_CUDA_P2P": "1"})
    assert (condition.device, condition.gpus, condition.driver) == ("cuda", ("Card 1", "Card 0"), "999.1")
    (start,) = journal(SimpleNamespace(directory=tmp_path), "start")
    assert "--gpu-layers 999 --slots --device CUDA0,CUDA1 --fit off" in " ".join(start["arguments"])
    assert (condition.buffers, condition.env) == ({"CPU": 6, "CUDA0": 7.5}, {"GGML_CUDA_P2P": "1"})
    assert start["environment"]["GGML_CUDA_P2P"] == "1"
    assert 512 in [entry["tokens"] for entry in journal(SimpleNamespace(directory=tmp_path), "completion")]
    assert start["environment"]["CUDA_VISIBLE_DEVICES"] == "GPU-1abc,GPU-0abc"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"load_log": "load_tensors: offloaded 6/6 layers to GPU"}, "did not report any weights on the GPU"),
        ({"load_log": FULL.replace("7.50", "5.00")}, "only 5 of the weights' 8 MiB"),
        ({"load_log": f"{FULL}ggml_cuda_fattn: no FlashAttention vector kernel compiled"}, "no CUDA kernel"),
        ({"load_error": "CUDA error: the resource allocation failed"}, "out of memory. Lower context"),
        ({"load_error": "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"}, "out of memory. Lower context"),
        ({"load_error": "ggml_cuda_init: failed to initialize CUDA: too old"}, r"no NVIDIA driver .* \(too old\)"),
    ],
)
def test_a_load_that_is_not_wholly_and_quickly_on_the_gpu_fails_with_its_cause(two_cards, tmp_path, script, cause):
    with pytest.raises(ServedError, match=cause):
        launch(tmp_path, script)


def test_the_real_cpu_engine_refuses_the_cuda_flags(two_cards, tmp_path):
    if any(engines.find_engine([]).parents[1].glob("lib*/libggml-cuda*")):
        pytest.skip("this engine has CUDA")
    launcher = Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path / "snapshots")
    with pytest.raises(ServedError, match="invalid device: CUDA0"):
        asyncio.run(
            launcher.launch(
                ModelConfig("m", path=str(models.model())), Config(engine=EngineConfig(str(engines.find_engine([]))))
            )
        )


def test_a_gpu_needs_an_engine_built_for_it(two_cards, monkeypatch, tmp_path):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(engines.sysconfig, "get_path", lambda _: str(tmp_path / "environment"))
    (tmp_path / "environment/bin").mkdir(parents=True)
    (tmp_path / "environment" / engines.SERVER).touch()
    gpus = gpu.choose_gpus(ModelConfig("m"))
    assert (bool(engines.find_engine([])), engines.find_engine(gpus)) == (True, None)
    (server := engines.build_dir(["86", "89"]) / engines.SERVER).parent.mkdir(parents=True)
    server.touch()
    assert [engines.find_engine(gpus), engines.find_engine(gpus[1:])] == [server, server]


@pytest.mark.parametrize(
    ("table", "architectures"), [("gpus = [1]", ["89"]), ('device = "cpu"', []), ("", ["89"]), ("gpus = [0]", ["35"])]
)
def test_the_build_is_for_the_cards_that_the_config_uses(two_cards, monkeypatch, tmp_path, table, architectures):
    install(monkeypatch, card(0, (3, 5)), card(1))
    monkeypatch.setattr(logs, "start", lambda: None)
    monkeypatch.setattr(engines, "build_engine", lambda names, *_: names)
    (config := tmp_path / "served.toml").write_text(f'[models.m]\npath = "m.gguf"\n{table}')
    assert CliRunner().invoke(
        cli, ["engine", "build", "-c", str(config)], catch_exceptions=False
    ).output.strip() == str(architectures)


def test_what_a_toolkit_lacks_is_named_before_the_compile(monkeypatch, tmp_path):
    (nvcc := tmp_path / "bin/nvcc").parent.mkdir()
    nvcc.write_text(
        "#!/bin/sh\ncase $1 in\n--list-gpu-arch) echo compute_75 compute_89;;\n--version) echo release 13.0;;\n"
        "*) echo 'probe.cu:3:10: fatal error: nvml.h: No such file or directory'; exit 1;;\nesac\n"
    )
    nvcc.chmod(0o755)
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    monkeypatch.delenv("CUDACXX", raising=False)
    assert toolkit.why_not_wheels(["89"], "580.65", offline=False) is None
    assert "older than 580" in toolkit.why_not_wheels(["89"], "550.1", offline=False)
    monkeypatch.setenv("CUDACXX", str(nvcc))
    assert toolkit.system_toolkit("").cmake_defines()["CUDAToolkit_ROOT"] == str(tmp_path)
    for names, driver, cause in (("61", None, "sm_61"), ("89", "550.1", "550.1 cannot run"), ("89", None, "no nvml.h")):
        with pytest.raises(ServedError, match=cause):
            engines.build_engine([names], driver, threading.Event())
    monkeypatch.setattr(engines.shutil, "disk_usage", lambda _: SimpleNamespace(free=1e9))
    with pytest.raises(ServedError, match=r"1\.0 GB are free"):
        engines.build_engine(["89"], None, threading.Event())
    monkeypatch.setattr(engines, "available_memory_bytes", lambda: 3 << 30)
    assert engines.job_count() == 1


def test_numbers_in_cuda_visible_devices_mean_cudas_order_and_a_jetson_is_named_by_number(two_cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(gpu, "_visible_to_cuda", lambda: ["GPU-1abc"])
    assert [card.index for card in gpu.choose_gpus(ModelConfig("m"))] == [1]
    install(monkeypatch, card(0, uuid="0abcdef"))
    assert [card.cuda_name for card in gpu.choose_gpus(ModelConfig("m"))] == ["0"]


def test_the_doctor_asks_the_engine_what_fits(two_cards, monkeypatch, tmp_path):
    def verdict(table, path=None):
        model = f'[models.m]\npath = "{path or models.like_27b()}"\ngpus = [0]\nmtp = "off"\n{table}'
        (config := tmp_path / "served.toml").write_text(f'engine.binary = "{tmp_path}/server"\n{model}')
        result = next(result for result in checkup(Place(config, tmp_path)) if result.subject == "model m")
        return f"{'ok  ' if result.ok else 'FAIL'}  model m: {result.detail}"

    (tmp_path / "server").write_text(f'#!/bin/sh\nexec {engines.find_engine([])} "$@"')
    (tmp_path / "server").chmod(0o755)
    assert "whether it fits is not known" in verdict("")
    size_as_on_a_card(tmp_path)
    large, window = "context = 262144\nslots = 2\n", models.model("window", layers=60)
    assert re.match(r"FAIL  model m: it needs 3[567]\.\d of GPU 0's 25.8 GB", verdict(large))
    assert re.match(r"ok .* (19|2[01])\.\d of GPU 0's 25.8 GB", verdict(large + 'kv_type = "q8_0"'))
    assert verdict(many := "context = 262144\nslots = 8\n", window).startswith(
        "ok"
    )  # its layers hold only their window
    assert verdict(many + 'engine_args = ["--swa-full"]', window).startswith("FAIL")
    assert "has no CUDA kernel" in verdict('kv_type = "iq4_nl"')
    install(monkeypatch, card(0, mib=0))
    assert verdict("").startswith("ok")


@pytest.mark.parametrize(
    ("gib", "keys", "beside", "slots"),
    [
        (24, {}, None, 4),
        (8, {}, None, 1),
        (12, {"mtp": "off"}, None, 2),
        (12, {"kv_type": "q4_0"}, None, 4),
        (24, {}, 0, 2),
        (24, {}, 1, 4),
        (24, {"engine_args": ("--n-cpu-moe", "2", "--reasoning", "off")}, None, 4),
    ],
)
def test_as_many_slots_as_fit_on_the_card_beside_a_model_that_may_be_loaded_too(
    monkeypatch, tmp_path, gib, keys, beside, slots
):
    """A slot has 4 GiB of cache, and with MTP 0.25 more and 0.6 of recurrent state."""
    install(monkeypatch, card(0, mib=gib << 10), card(1))
    size_as_on_a_card(tmp_path)
    model, files = ModelConfig("m", path=str(models.like_27b()), gpus=(0,), **keys), FileCache(tmp_path)
    other = {} if beside is None else {"b": ModelConfig("b", path=model.path, gpus=(beside,))}
    config = Config(engine=EngineConfig(str(tmp_path / "server")), models={"m": model} | other, max_loaded=2)
    weights = find_weights(model, files, on_gpu=True)
    assert count_slots(model, weights, gpu.choose_gpus(model), config, files) == slots


def test_a_split_by_tensor_is_read_as_each_cards_share(two_cards, tmp_path):
    shared = FULL.replace("CUDA0", "Meta(CUDA0,CUDA1)").replace("7.50", "3.75")
    assert launch(tmp_path, {"load_log": shared}, engine_args=("-sm", "tensor")).buffers["Meta(CUDA0,CUDA1)"] == 3.75
    assert launch(tmp_path, {"load_log": FULL.replace("7.50", "5")}, engine_args=("--n-cpu-ffn", "2")).device == "cuda"


def test_the_doctor_names_what_another_engine_lacks(tmp_path):
    (binary := tmp_path / "engine").write_text("#!/bin/sh\necho --model --alias --host --ctx-size --gpu-layers\n")
    binary.chmod(0o755)
    daemon = Daemon(tmp_path, {"m": hosted()}, engine={"binary": binary})
    assert "has no --parallel, --slots, which served needs" in daemon.cli("doctor", expect=1)


def test_a_build_that_fails_names_its_log_and_leaves_no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path))
    with pytest.raises(ServedError, match=r"absent.* See .*-cpu\.log"):
        engines.build_engine([], None, threading.Event(), tmp_path / "absent.tar.gz")
    assert [file.suffix for file in (tmp_path / "engines").iterdir()] == [".log"]


def test_a_failure_quotes_the_compilers_error_and_not_what_cmake_did_without():
    said = subprocess.run(["c++", "-x", "c++", "-E", "-"], input="#include <nvml2.h>", capture_output=True, text=True)
    output = f"-- Could NOT find NCCL (missing: NCCL_LIBRARY)\n[3/9] Building error.o\n{said.stderr}error: it failed\n"
    assert "nvml2.h" in engines.cause_of_failure(output)
    assert "NCCL" not in engines.cause_of_failure(output)


def test_uv_and_the_build_command_compile_with_the_same_flags():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    settings = project["tool"]["uv"]["config-settings-package"]["llama-cpp-python"]
    assert settings == {f"cmake.define.{name}": value for name, value in engines.CMAKE_DEFINES.items()}


def test_a_card_whose_driver_is_broken_is_an_error_and_never_the_cpu(monkeypatch, tmp_path):
    install(monkeypatch)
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


def test_automatic_mtp_gives_way_when_memory_runs_out(two_cards, tmp_path):
    condition = launch(tmp_path, {"load_log": FULL, "no_room_to_draft": True})
    assert (condition.mtp, condition.mtp_note) == (False, "there is no memory for it.")


def test_a_card_is_the_same_card_at_each_look(two_cards):
    first, second = gpu.all_gpus()
    assert [first, second] == gpu.all_gpus() != [second, first]


@pytest.mark.parametrize(("kind", "mtp"), [("window", "off"), ("hybrid", "off"), ("hybrid", "on")])
def test_what_a_model_is_said_to_need_is_what_the_engine_then_takes(tmp_path, kind, mtp):
    path = models.model(kind, width=256, layers=12)
    model, files = ModelConfig("m", path=str(path), device="cpu", context=32768, mtp=mtp), FileCache(tmp_path)
    weights = find_weights(model, files, on_gpu=False)
    command = [
        engines.find_engine([]),
        *model_arguments(model, weights, [], Abilities(), 2),
        "--host",
        tmp_path / "s.sock",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as engine:
        said = "".join(itertools.takewhile(lambda line: "listening on" not in line, engine.stdout))
        engine.kill()
    taken = sum(map(float, re.findall(r"buffer size = +([\d.]+) MiB", "".join(dict.fromkeys(said.splitlines(True))))))
    needed = Sizer(find_tool(None, []), model, weights, [], files).needs(2)[None] / 2**20
    assert taken < needed < taken + 104  # the tool counts a whole batch's logits, which the server does not keep
