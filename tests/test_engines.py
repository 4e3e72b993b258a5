"""Engines with a second device, of another release, and for CUDA. Opt in with scripts/test-engines."""

import asyncio
import contextlib
import lzma
import os
import re
import socket
import subprocess
import sys
import tarfile
from ctypes.util import find_library
from urllib.request import urlopen, urlretrieve

import pytest

from served.build import toolkit
from served.build.engines import find_engine, pinned_version
from served.config.schema import Config, EngineConfig, ModelConfig
from served.engine.launcher import Launcher
from served.engine.memory import TOOL
from served.errors import ServedError
from served.weights.files import FileCache
from tests.conftest import hosted
from tests.support import models
from tests.support.agents import TOOLS
from tests.support.daemon import run_served, until
from tests.support.shapes import CLIENTS, Run
from tests.support.templates import engine_source

pytestmark = pytest.mark.engines
DEBIAN = "http://deb.debian.org/debian"


def compile_rpc():
    """The engine's RPC backend as a library to preload, and its server. It is insecure, so served's builds lack it."""
    built, libraries = TOOLS / f"rpc-{pinned_version()}", find_engine([]).parents[1] / "lib"
    if not (built / "server").exists():
        with tarfile.open(engine_source()) as archive:
            wanted = ("/ggml/include/", "/ggml/src/ggml-rpc/", "/tools/rpc/")
            members = [m for m in archive if any(w in m.name for w in wanted) or m.name.endswith((".h", ".hpp"))]
            archive.extractall(built, members)
        (source,) = built.glob("*/vendor/llama.cpp")
        common = ["-std=c++17", "-Iggml/include", "-Iggml/src", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
        parts = [f"ggml/src/ggml-rpc/{name}.cpp" for name in ("ggml-rpc", "log", "transport")]
        (source / "register.cpp").write_text(
            '#include "ggml-rpc.h"\nstatic int done = (ggml_backend_register(ggml_backend_rpc_reg()), 0);\n'
        )
        for line in (
            [*parts, "register.cpp", "-shared", "-fPIC", "-o", built / "rpc.so", "-lggml"],
            ["tools/rpc/rpc-server.cpp", "-o", built / "server", "-lggml"],
        ):
            subprocess.run(["c++", *line, *common, "-lggml-base"], cwd=source, check=True)
    return built


@pytest.fixture
def on_second_device(two_cards, tmp_path):
    """Loads a model as if on CUDA, with the RPC device on loopback under the card's name."""
    built = compile_rpc()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    preload = {"LD_PRELOAD": str(built / "rpc.so")}

    def is_listening():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    async def load(kind, behind_its_back="", **keys):
        for name, program in (("engine", find_engine([])), (TOOL, find_engine([]).with_name(TOOL))):
            line = f'{program} --rpc 127.0.0.1:{port} "${{@/CUDA0/RPC0}}"'
            (wrapper := tmp_path / name).write_text(
                f"#!/bin/bash\n{line} | sed s/^RPC0/CUDA0/"
                if name == TOOL
                else f"#!/bin/bash\nexec {line} {behind_its_back}"
            )
            wrapper.chmod(0o755)
        model = ModelConfig("m", path=str(models.model(kind, width=256)), context=1024, gpus=(0,), env=preload, **keys)
        launcher = Launcher(FileCache(tmp_path), tmp_path / "run", tmp_path / "snapshots")
        engine = await launcher.launch(model, Config(engine=EngineConfig(str(tmp_path / "engine"))))
        await engine.process.stop()
        return engine.condition

    line = [built / "server", "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    with subprocess.Popen(line, env=os.environ | preload, stdout=subprocess.DEVNULL) as server:
        until(is_listening)
        yield lambda *arguments, **keys: asyncio.run(load(*arguments, **keys))
        server.kill()


@pytest.mark.parametrize("kind", ["hybrid", "window", "experts"])
def test_the_condition_says_where_the_weights_are_and_a_silent_partial_offload_fails(on_second_device, kind):
    whole = on_second_device(kind)
    (device,) = whole.buffers.keys() - {"CPU"}
    assert (device.startswith("RPC0"), whole.buffers[device] > whole.buffers["CPU"]) == (True, True)
    assert (whole.mtp, list(whole.env)) == (kind == "hybrid", ["LD_PRELOAD"])
    with pytest.raises(ServedError, match=r"only \d+ of the weights' \d+ MiB are on the GPU"):
        on_second_device(kind, "-ot ffn_up=CPU")
    for asked in ({"engine_args": ("-ot", "ffn_up=CPU")}, {"gpu_layers": 2}):
        assert on_second_device(kind, **asked).buffers[device] < whole.buffers[device]


def test_experts_may_be_kept_on_the_cpu(on_second_device):
    whole, part = (on_second_device("experts", engine_args=a) for a in ((), ("--n-cpu-moe", "2")))
    assert part.buffers["CPU"] > whole.buffers["CPU"]
    assert part.slots == 4


def test_dense_layers_may_be_kept_on_the_cpu_and_tensors_may_be_split(on_second_device):
    whole = on_second_device("attention").buffers
    assert on_second_device("attention", engine_args=("--n-cpu-ffn", "2")).buffers["CPU"] > whole["CPU"]
    assert any(
        name.startswith("Meta(") for name in on_second_device("attention", engine_args=("-sm", "tensor")).buffers
    )


def test_cuda_code_compiles_against_the_headers_of_a_glibc_that_declares_rsqrt(tmp_path):
    def pip_install(root, wheels):
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", root, *wheels], check=True
        )

    if not (headers := TOOLS / "glibc/usr/include").exists():
        with urlopen(f"{DEBIAN}/dists/sid/main/binary-amd64/Packages.xz") as listed:
            package = re.search(rb"Filename: (\S*/libc6-dev_\S+)", lzma.decompress(listed.read()))[1].decode()
        urlretrieve(f"{DEBIAN}/{package}", tmp_path / "libc6-dev.deb")
        subprocess.run(["dpkg", "--extract", tmp_path / "libc6-dev.deb", TOOLS / "glibc"], check=True)
    (source := tmp_path / "kernel.cu").write_text(
        "#include <cmath>\nstatic_assert(__GLIBC_MINOR__ >= 42);\n__global__ void invert(float *x) { *x = rsqrtf(*x); }"
    )
    included = f"-isystem,{headers}/x86_64-linux-gnu,-isystem,{headers}"
    nvcc = toolkit.wheel_toolkit(pip_install).nvcc
    subprocess.run([nvcc, "-Xcompiler", included, "-arch=sm_89", "-c", source, "-o", tmp_path / "kernel.o"], check=True)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_another_release_serves_with_exact_counts(serve, kind):
    table = hosted(models.model(kind))
    other, pinned = serve({"m": table}, engine={"binary": os.environ["OTHER_ENGINE"]}), serve({"m": table})
    assert all(result["ok"] for result in other.json("doctor"))
    for client in CLIENTS:
        run = Run(client, base_tokens=700)
        for stream in (False, True):
            request = run.request(
                stream=stream, temperature=0, **{"max_output_tokens" if client == "codex" else "max_tokens": 8}
            )
            theirs, ours = (daemon.record(daemon.call(*request)) for daemon in (other, pinned))
            assert (theirs["outcome"], theirs["prompt_tokens"]) == ("ok", ours["prompt_tokens"])
            assert 0 < theirs["output_tokens"] <= 8
            assert theirs["draft_tokens"] is None or bool(theirs["draft_tokens"]) == theirs["condition"]["mtp"]
            run.turn()
        assert theirs["cached_tokens"] > 700
    answer = other.chat(temperature=0)
    assert {key: other.record(answer)[key] for key in ("prompt_tokens", "cached_tokens", "output_tokens")} == {
        "prompt_tokens": answer.json["usage"]["prompt_tokens"],
        "cached_tokens": answer.json["timings"]["cache_n"],
        "output_tokens": answer.json["usage"]["completion_tokens"],
    }
    assert theirs["condition"]["engine_build"] != ours["condition"]["engine_build"]


@pytest.mark.skipif(bool(find_library("cuda")), reason="this box has a driver")
def test_the_cuda_engine_compiles_from_wheels_and_its_lack_of_a_driver_is_one_message(serve):
    binary = run_served("engine", "build", "--architecture", "89").stdout.decode().strip()
    linked = subprocess.run(["ldd", binary], capture_output=True, text=True, env={}).stdout
    assert {line.split()[0] for line in linked.splitlines() if "not found" in line} == {"libcuda.so.1"}
    assert all("/toolkits/cuda-" in line for line in linked.splitlines() if "libcublas" in line or "libcudart" in line)
    daemon = serve(engine={"binary": binary})
    answer = daemon.chat()
    assert (answer.status, answer.json["error"]["message"]) == (
        424,
        "m: the engine is built for CUDA, and finds no NVIDIA driver that it can use (libcuda.so.1 is missing). "
        "Install or update the driver, so that `nvidia-smi` works.",
    )
    assert "FAIL  engine: the engine is built for CUDA, and finds no NVIDIA" in daemon.cli("doctor", expect=1)
