"""The daemon as a process: the starter model, systemd's protocol, metrics, the page and tuning."""

import os
import pty
import re
import socket
import subprocess

from tests.conftest import hosted
from tests.support.daemon import SERVED, Daemon, call
from tests.support.shapes import Run


def test_with_no_config_the_starter_model_answers_and_a_terminal_gets_the_link():
    reader, terminal = pty.openpty()
    with subprocess.Popen([SERVED, "serve", "--listen", "127.0.0.1:0"], stdout=terminal, stderr=terminal) as daemon:
        os.close(terminal)
        try:
            said = ""
            while not (link := re.search(r"(http://[\d.:]+)/\?token=(\S+)\s", said)):
                said += os.read(reader, 4096).decode()
            question = [{"role": "user", "content": "What is the capital of France?"}]
            answer = call(
                link[1], "/v1/chat/completions", {"messages": question, "temperature": 0, "max_tokens": 9}, timeout=None
            )
            assert "Paris" in answer.json["choices"][0]["message"]["content"]
            assert ("served serve MODEL.gguf" in said, "Try: curl" in said) == (True, True)
            cookie = call(link[1], f"/?token={link[2]}").headers["set-cookie"].partition(";")[0]
            assert b"unknown on smollm2-135m" in call(link[1], "/", None, {"cookie": cookie}).raw
        finally:
            daemon.terminate()
    os.close(reader)


def test_the_notify_protocol(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0served-test-{os.getpid()}")
        manager.settimeout(30)

        def heard(*words):
            message = ""
            while not all(word in message for word in words):
                message = manager.recv(4096).decode()
            return message

        variables = {"NOTIFY_SOCKET": f"@served-test-{os.getpid()}", "WATCHDOG_USEC": "900000"}
        with Daemon(tmp_path, {"m": hosted()}, env=variables) as daemon:
            assert manager.recv(4096) == b"READY=1"
            assert daemon.url in heard("WATCHDOG=1", "m loaded")
            daemon.reload()
            assert "MONOTONIC_USEC=" in heard("RELOADING=1")
            heard("READY=1")
        heard("STOPPING=1")


def test_clients_cannot_blow_up_the_labels_and_histograms_tell_20k_from_27k(scripted):
    steps = [{"when": "small", "prompt_tokens": 20000}, {"prompt_tokens": 27000}]
    daemon = scripted({"steps": steps})
    for number in range(80):
        body = {
            "model": f"asked-{number}",
            "messages": [{"role": "user", "content": "small" if number < 30 else "big"}],
        }
        daemon.call(f"/t/profile=%22p%5C{number}/v1/chat/completions", body, {"user-agent": f"client{number}/1"})
    daemon.api("check", b"")
    text = daemon.call("/metrics").raw.decode()
    assert [len(set(re.findall(rf'{label}="(.*?)"[,}}]', text))) for label in ("client", "profile", "model")] == [
        17,
        65,
        1,
    ]
    assert [daemon.metric("served_prompt_size_tokens_bucket", le=le) for le in ("19000.0", "22000.0", "28000.0")] == [
        0,
        30,
        80,
    ]
    assert daemon.restart().metric("served_prompt_tokens_total") == 30 * 20000 + 50 * 27000


def test_every_page_renders_and_markup_stays_text(shared):
    for files in ({}, {"~/.claude/<b>.md": "<script>alert(1)</script>"}):
        last = shared.call(*Run(files=files, tags="profile=pages,run=%3Ci%3E").request()).headers["x-served-request"]
    shared.api("check", b"")
    key = {"authorization": f"Bearer {shared.token}", "accept": "text/html"}
    for path in (
        "/",
        "/runs",
        "/alarms",
        "/models",
        "/show/run:%3Ci%3E.2",
        f"/show/{last}",
        f"/diff/{int(last) - 1}/{last}",
    ):
        page = shared.call(path, None, key)
        assert (page.status, re.search(rb"<script(?!>async function refresh)|<i>|<b>\.md", page.raw)) == (200, None)
    assert b"&lt;script&gt;" in page.raw
    assert [shared.call(path, None, key).status for path in ("/show/nope", "/alarms/9999", "/runs?select=x=")] == [
        404,
        404,
        400,
    ]
