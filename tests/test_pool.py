"""Loading, swapping, crashing and leaving."""

import asyncio
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest

from served.build.engines import find_engine
from served.engine.process import EngineCallError, Process
from served.paths import locked
from tests.conftest import hosted, journal, write_script
from tests.support import models
from tests.support.daemon import is_running, until
from tests.support.shapes import Run, prose

CHAT = "/v1/chat/completions"


def streamed(text="Go on.", **body):
    return {"model": "m", "messages": [{"role": "user", "content": text}], "stream": True, "ignore_eos": True} | body


def outcomes(daemon):
    return [request["outcome"] for request in daemon.requests()]


def test_a_request_for_another_model_during_a_stream_lets_both_finish(serve):
    daemon = serve({"m": hosted(), "b": hosted(models.model("attention"))})
    with closing(daemon.send(CHAT, streamed(max_tokens=600))) as connection, ThreadPoolExecutor() as pool:
        response = connection.getresponse()
        other = pool.submit(daemon.chat, model="b")
        assert response.read().endswith(b"data: [DONE]\n\n")
        assert daemon.record(other.result())["swapped_out"] == "m"
    assert [(r["outcome"], r["output_tokens"]) for r in daemon.requests()] == [("ok", 600), ("ok", 4)]
    assert daemon.metric("served_model_swaps_total") == 1
    assert (
        daemon.metric("served_model_loaded", model="m"),
        daemon.metric("served_output_tokens_total", model="m"),
    ) == (0, 600)


def test_three_models_and_room_for_one_all_answer_with_one_load_each(serve):
    daemon = serve({name: hosted(context=1024 * number) for number, name in enumerate("abc", 1)})
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda name: daemon.chat(model=name), "abcabc"))
    assert [answer.json["model"] for answer in answers] == list("abcabc")
    assert (daemon.metric("served_model_loads_total"), len(daemon.engines())) == (3, 1)


def test_a_busy_model_cannot_starve_another_and_the_queue_has_a_bound(scripted):
    daemon = scripted(
        {"steps": [{"when": "slow", "delay": 1.5}]},
        {"m": hosted(slots=2), "b": hosted()},
        max_queued=2,
        max_wait_seconds=0.001,
    )
    with ThreadPoolExecutor() as pool:
        pool.submit(daemon.chat, "slow")
        until(lambda: journal(daemon, "request"))
        for name in ("b", "m"):
            pool.submit(daemon.chat, model=name)
            until(lambda name=name: daemon.model(name)["queued"])
        assert daemon.chat().status == 429
    assert [entry["model"] for entry in journal(daemon, "request")] == ["m", "b", "m"]


def test_the_next_load_waits_until_the_last_engine_has_exited(scripted):
    daemon = scripted({"exit_seconds": 1}, {"m": hosted(), "b": hosted()})
    assert [daemon.chat(model=name).status for name in ("m", "b")] == [200, 200]
    assert [entry["event"] for entry in journal(daemon) if entry["event"] != "completion"] == [
        "start",
        "request",
        "exit",
        "start",
        "request",
    ]
    write_script(daemon.directory, {})


def test_nothing_survives_a_kill_of_the_daemon_and_the_open_request_is_interrupted(serve):
    daemon = serve()
    with closing(daemon.send(CHAT, streamed())) as connection:
        connection.getresponse().readline()
        children = daemon.children("")
        assert len(children) == 2
        daemon.stop(signal.SIGKILL)
    until(lambda: not any(map(is_running, children)))
    assert outcomes(daemon.start()) == ["interrupted"]
    assert daemon.json("verify")["intact"]


def test_a_crash_is_a_proper_error_and_is_recorded_and_the_next_request_works(serve):
    daemon = serve()
    with closing(daemon.send(CHAT, streamed())) as connection, ThreadPoolExecutor() as pool:
        response = connection.getresponse()
        queued = pool.submit(daemon.chat)
        until(lambda: daemon.model("m")["queued"])
        os.kill(daemon.engines()[0], signal.SIGKILL)
        assert b"the engine was killed by SIGKILL" in response.read().split(b"\n\n")[-3]
        assert queued.result().status == 200
    assert [(r["outcome"], r["output_tokens"]) for r in daemon.requests()] == [("failed", None), ("ok", 4)]


def test_a_crash_loop_backs_off(scripted):
    daemon = scripted({"steps": [{"crash": True}]})
    for _ in range(3):
        assert b"SIGABRT" in daemon.call(CHAT, streamed()).raw
    write_script(daemon.directory, {})
    with closing(daemon.send(CHAT, streamed())):
        until(lambda: daemon.model("m")["state"] == "backing off")
    waits = [b["time"] - a["time"] for a, b in pairwise(journal(daemon)) if b["event"] == "start"]
    assert waits[1] >= 2


def test_a_model_that_fails_to_load_says_what_to_lower_and_is_not_tried_again_at_once(scripted):
    daemon = scripted({"load_error": "ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory"})
    answers = [daemon.chat() for _ in range(5)]
    assert {answer.status for answer in answers} == {424}
    assert "ran out of memory. Lower context" in answers[-1].json["error"]["message"]
    assert len(journal(daemon, "start")) <= 2


def test_a_client_that_leaves_while_queued_in_prefill_or_in_decode_frees_its_slot(serve):
    daemon = serve({"m": hosted(context=131072, engine_args=["--batch-size", "256"])})

    def left(connection):
        """The engine would need minutes to finish these, so an answer at all shows that it gave up."""
        connection.close()
        until(lambda: None not in outcomes(daemon))
        assert daemon.call(CHAT, streamed(max_tokens=1), timeout=30).status == 200

    decoding = daemon.send(CHAT, streamed())
    response = decoding.getresponse()
    with closing(daemon.send(CHAT, streamed())):
        until(lambda: daemon.model("m")["queued"])
    until(lambda: outcomes(daemon) == [None, "cancelled"])
    response.close()
    left(decoding)
    for stream in (True, False):
        prefilling = daemon.send(CHAT, streamed(prose(120000, stream), stream=stream))
        until(lambda: daemon.model("m")["running"])
        time.sleep(0.5)
        left(prefilling)
    assert outcomes(daemon) == ["cancelled", "cancelled", "ok", "cancelled", "ok", "cancelled", "ok"]


def test_metrics_and_health_answer_while_an_engine_hangs(serve):
    daemon = serve()
    daemon.chat()
    os.kill(engine := daemon.engines()[0], signal.SIGSTOP)
    with closing(daemon.send(CHAT, streamed())):
        until(lambda: daemon.metric("served_requests_running") == 1)
        assert daemon.call("/health", timeout=5).status == 200
    os.kill(engine, signal.SIGCONT)


def test_an_idle_model_is_unloaded_and_a_scrape_does_not_load_it(serve):
    daemon = serve({"m": hosted(idle_unload_seconds=0.3)})
    daemon.chat()
    until(lambda: daemon.metric("served_model_loaded") == 0 and not daemon.engines())
    assert daemon.model("m")["state"] == "unloaded"
    daemon.chat()
    assert daemon.metric("served_model_loads_total", reason="idle") >= 1


def test_a_reload_cuts_no_stream_and_a_bad_config_leaves_the_old_one_running(serve):
    daemon = serve()
    with closing(daemon.send(CHAT, streamed(max_tokens=600))) as connection:
        response = connection.getresponse()
        daemon.configure({"m": hosted(context=2048)})
        daemon.reload()
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert daemon.record(daemon.chat())["condition"]["context"] == 2048
    daemon.configure({"m": hosted("missing.gguf")})
    daemon.reload()
    assert "the old one still runs: m: cannot read" in daemon.log
    assert (daemon.chat().status, daemon.metric("served_config_reload_success")) == (200, 0)


def test_a_stop_drains_streams_and_marks_what_it_cannot_wait_for(scripted):
    steps = [{"when": "short", "pause": 0.5}, {"pause": 600}]
    daemon = scripted({"steps": steps}, {"m": hosted(slots=2)}, drain_seconds=2)
    with closing(daemon.send(CHAT, streamed("short"))) as short, closing(daemon.send(CHAT, streamed())) as endless:
        responses = short.getresponse(), endless.getresponse()
        daemon.stop()
        assert [b"served is stopping" in response.read() for response in responses] == [False, True]
    assert daemon.process.returncode == 0
    assert sorted(request["outcome"] for request in daemon.json("requests")) == ["interrupted", "ok"]


def test_weights_replaced_with_their_size_and_time_kept_are_hashed_and_loaded_again(serve, tmp_path):
    file, other = tmp_path / "m.gguf", models.model(seed=1)
    shutil.copy(models.model(), file)
    time.sleep(2.1)  # the age from which a hash is remembered
    daemon = serve({"m": hosted(file)})
    before = daemon.record(daemon.chat())["weights_sha256"]
    assert daemon.json("models")[0]["weights_sha256"] == before
    status = file.stat()
    shutil.copyfile(other, file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert daemon.record(daemon.chat())["weights_sha256"] == hashlib.sha256(other.read_bytes()).hexdigest() != before
    (alarm,) = daemon.json("check", expect=1)
    assert (alarm["rule"], "the weights changed" in alarm["explanation"]) == ("condition", True)


def test_every_shard_and_draft_file_is_hashed(serve, tmp_path):
    splitter = find_engine([]).with_name("llama-gguf-split")
    subprocess.run(
        [splitter, "--split-max-tensors", "50", models.model(), tmp_path / "m"], check=True, capture_output=True
    )
    shards, small = sorted(tmp_path.glob("m-*.gguf")), models.model("attention")
    tables = {
        "split": hosted(shards[0], mtp="on"),
        "heads": hosted(draft=models.model(), mtp="on"),
        "small": hosted(small, draft=small),
    }
    daemon = serve(tables)
    split, heads, drafted = (daemon.record(daemon.chat(model=name, max_tokens=24, temperature=0)) for name in tables)
    hashes = [hashlib.sha256(shard.read_bytes()).hexdigest() for shard in shards]
    assert [file["sha256"] for file in split["condition"]["weights"]] == hashes
    assert split["weights_sha256"] == hashlib.sha256("".join(f"{h}\n" for h in hashes).encode()).hexdigest()
    assert [file["role"] for file in heads["condition"]["weights"]] == ["model", "draft"]
    assert min(split["draft_tokens"], heads["draft_tokens"], drafted["draft_tokens"]) > 0
    assert (drafted["condition"]["mtp"], drafted["condition"]["speculation"]) == (False, "draft-simple")


def test_an_hf_source_is_taken_from_the_hub_cache(serve, tmp_path):
    repository, revision = tmp_path / "hub/models--owner--repo", "0" * 40
    (repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "snapshots" / revision / "m.gguf").symlink_to(models.model())
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
    table = {key: value for key, value in hosted().items() if key != "path"}
    tables = {"m": table | {"hf": "owner/repo:m.gguf"}, "absent": table | {"hf": "owner/repo:other.gguf"}}
    daemon = serve(tables, env={"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"})
    assert daemon.record(daemon.chat())["weights_sha256"] == hashlib.sha256(models.model().read_bytes()).hexdigest()
    assert "cannot download owner/repo:other.gguf" in daemon.chat(model="absent").json["error"]["message"]


def test_model_names(scripted):
    daemon = scripted(None, {"m": hosted(aliases=["nick"]), "b": hosted()}, max_loaded=2)
    refused = daemon.chat(model="nope")
    assert (refused.status, "The models are: m, b." in refused.json["error"]["message"]) == (404, True)
    run = Run("claude-code", model="nick")
    daemon.call(*run.request())
    daemon.chat(model="b")
    daemon.call(*run.subagent(model="claude-haiku-9"))
    daemon.call(*Run().title("small"))
    daemon.call(*Run().title("b"))
    assert [(r["model_asked"], r["model"]) for r in daemon.requests()] == [
        *(("nope", None), ("nick", "m"), ("b", "b")),
        *(("claude-haiku-9", "m"), ("small", "m"), ("b", "b")),
    ]
    assert [model["id"] for model in daemon.call("/v1/models").json["data"]] == ["m", "nick", "b"]


def test_a_title_that_names_another_model_swaps_and_alarms_unless_it_is_rerouted(scripted):
    daemon = scripted(None, {"m": hosted(), "b": hosted()})

    def one_run():
        run = Run()
        for request in (run.title("b"), run.request()):
            assert daemon.call(*request).status == 200
        return daemon.api("runs")[-1]["swaps"]

    daemon.chat()
    assert one_run() == 2
    assert [alarm["rule"] for alarm in daemon.json("alarms")] == ["side_swap"]
    daemon.configure(
        daemon.models, reroute_side_requests=True, engine={"binary": daemon.directory.parent / "scripted-engine"}
    )
    daemon.reload()
    assert [one_run(), one_run()] == [0, 0]
    assert daemon.json("check") == []


def test_a_crash_does_not_show_one_client_what_another_sent(serve):
    daemon = serve()
    daemon.chat(grammar="root ::= (\n# PRIVATE cannot share: error, out of memory")
    with closing(daemon.send(CHAT, streamed())) as connection:
        response = connection.getresponse()
        os.kill(daemon.engines()[0], signal.SIGKILL)
        assert b'm: the engine was killed by SIGKILL."' in response.read()
    assert "PRIVATE" not in daemon.requests()[-1]["error"]


def test_two_busy_models_cannot_take_turns_to_keep_a_third_waiting(scripted):
    daemon = scripted(
        {"steps": [{"delay": 0.4}]}, {name: hosted(slots=2) for name in "abc"}, max_loaded=2, max_wait_seconds=1
    )
    done = threading.Event()

    def keep_busy(name):
        while not done.is_set():
            daemon.chat(model=name)

    with ThreadPoolExecutor(4) as pool:
        try:
            for name in "abab":
                before = len(journal(daemon, "request"))
                pool.submit(keep_busy, name)
                until(lambda before=before: len(journal(daemon, "request")) > before)
                time.sleep(0.1)
            assert daemon.call(CHAT, streamed(model="c"), timeout=30).status == 200
        finally:
            done.set()


def test_callers_that_leave_cause_no_swap_and_a_cut_upload_is_cancelled(scripted):
    daemon = scripted({"steps": [{"pause": 600}]}, {"m": hosted(), "b": hosted()})
    with closing(daemon.send(CHAT, streamed())) as busy:
        busy.getresponse()
        with closing(daemon.send(CHAT, streamed() | {"model": "b"})):
            until(lambda: daemon.model("b")["queued"])
        until(lambda: not daemon.model("b")["queued"])
    daemon.send(CHAT, b"{", {"content-length": "100"}).close()
    until(lambda: outcomes(daemon) == ["cancelled"] * 3)
    assert [entry["model"] for entry in journal(daemon, "start")] == ["m"]


def test_a_stop_does_not_wait_for_a_download_or_a_stalled_upload(serve):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        daemon = serve({"m": {"hf": "owner/repo:m.gguf", "device": "cpu"}}, env=hub, drain_seconds=0.2)
        with closing(silent_hub.accept()[0]), closing(daemon.send(CHAT, b"{", {"content-length": "100"})):
            daemon.call("/health")
            daemon.stop()
    assert [request["outcome"] for request in daemon.json("requests")] == ["cancelled"]


def test_a_call_after_the_engine_is_gone_is_an_engine_error(tmp_path):
    async def after_its_end(sockets):
        process = await Process.start(["/bin/sh", "-c", "exit 1"], {}, str(tmp_path), sockets)
        await process.stop()
        await process.call("/health")

    with locked(tmp_path) as sockets, pytest.raises(EngineCallError, match="has exited"):
        asyncio.run(after_its_end(sockets))
