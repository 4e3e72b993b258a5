"""Each bad input gets one message that names the cause, and no traceback."""

import json
import socket

import pytest

from served.config.load import load_config
from served.errors import ServedError
from tests.conftest import hosted, journal
from tests.support import models
from tests.support.daemon import Daemon, run_served

MODEL = '[models.m]\npath = "m.gguf"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MODEL + "contxt = 1", ["models.m.contxt", 'Did you mean "context"']),
        ("max-loaded = 2", ["max-loaded", 'Did you mean "max_loaded"']),
        ('[model.m]\npath = "m.gguf"', ['Did you mean "models"']),
        (MODEL + 'context = "64k"', ['models.m.context = "64k"', "whole number"]),
        (MODEL + "mtp = true", ["models.m.mtp = true", '"on"']),
        (MODEL + "sampler = { temprature = 1 }", ["sampler.temprature", 'Did you mean "temperature"']),
        (MODEL + "sampler = { top_p = 95 }", ["sampler.top_p = 95", "at most 1"]),
        (MODEL + 'engine_args = ["-c", "99"]', ["engine_args", "`context`"]),
        (MODEL + 'engine_args = ["--threads 4"]', ['"--threads", "4"']),
        (MODEL + 'hf = "a/b:c.gguf"', ["exactly one of path, hf and upstream"]),
        (MODEL + 'aliases = ["n"]\n[models.n]\nextends = "m"', ["already names"]),
        ('[models.qwen3.5]\npath = "m.gguf"', ['[models."qwen3.5"]']),
        ('[models.a]\nextends = "a"', ["leads back to itself"]),
        ('[models.u]\nupstream = "http://127.0.0.1:1"\nmtp = "on"', ["models.u.mtp has no effect with upstream"]),
        ('[models.u]\nupstream = "http://me:pw@127.0.0.1:1"', ["upstream_key"]),
        ('[alarm]\noff = ["jmp"]', ['Did you mean "jump"']),
        ('listen = "8080"', ["listen", "127.0.0.1:8080"]),
        ("listen = \u201c127.0.0.1:1\u201d", ["line 1", "straight quotes"]),
    ],
)
def test_a_config_error_names_the_file_the_key_and_the_fix(tmp_path, text, words):
    (file := tmp_path / "served.toml").write_text(text)
    with pytest.raises(ServedError) as raised:
        load_config(file)
    assert [word for word in (str(file), *words) if word not in str(raised.value)] == []


def test_a_config_saved_on_windows_loads_the_same_or_names_its_encoding(tmp_path):
    file, text = tmp_path / "served.toml", MODEL + "context = 4096\n"
    file.write_text(text)
    clean = load_config(file)
    assert clean.models["m"].path == str(tmp_path / "m.gguf")
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(file) == clean
    file.write_bytes(text.encode("utf-16"))
    with pytest.raises(ServedError, match="Save it as UTF-8"):
        load_config(file)


def test_a_profile_extends_a_model_and_takes_none_of_its_aliases(tmp_path):
    (file := tmp_path / "c.toml").write_text(
        MODEL + 'slots = 2\naliases = ["q"]\n[models.long]\nextends = "m"\ncontext = 131072'
    )
    long = load_config(file).models["long"]
    assert (long.path, long.slots, long.context, long.aliases) == (str(tmp_path / "m.gguf"), 2, 131072, ())


@pytest.mark.parametrize(
    ("keep_bytes", "words"),
    [(None, "No such file"), (0, "not a GGUF"), (5000, "inside its header"), (-1000, "is truncated")],
)
def test_a_missing_or_truncated_gguf(tmp_path, keep_bytes, words):
    file = tmp_path / "m.gguf"
    if keep_bytes is not None:
        file.write_bytes(models.model().read_bytes()[:keep_bytes])
    (line,) = run_served("serve", file, expect=2).stderr.decode().splitlines()
    assert words in line
    assert str(file) in line


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        (line,) = run_served("serve", models.model(), "--listen", address, expect=2).stderr.decode().splitlines()
    assert f"{address}: the port is in use" in line


def test_mtp_on_without_heads_is_refused_at_the_start(tmp_path):
    daemon = Daemon(tmp_path, {"m": hosted(models.model("attention"), mtp="on")})
    assert b"has no MTP heads" in run_served("serve", "-c", daemon.config, expect=2).stderr


def test_a_load_fails_when_the_engine_gives_less_context(serve):
    daemon = serve({"m": hosted(models.model("attention", context=1024), context=4096)})
    answer = daemon.chat()
    assert answer.status == 424
    assert "context = 4096, but the engine gave 1024" in answer.json["error"]["message"]
    assert daemon.record(answer)["outcome"] == "failed"
    assert daemon.engines() == []


def test_mtp_that_does_not_draft_fails_the_load_when_on_and_is_recorded_when_auto(scripted):
    daemon = scripted({"no_drafts": True}, {"on": hosted(mtp="on"), "auto": hosted(mtp="auto", draft=models.model())})
    assert "the engine is not drafting" in daemon.chat(model="on").json["error"]["message"]
    condition = daemon.record(daemon.chat(model="auto"))["condition"]
    assert (condition["mtp"], condition["mtp_note"]) == (False, "the engine is not drafting.")
    assert "draft-mtp" not in journal(daemon, "start")[-1]["arguments"]


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": "\xff"}', "not valid JSON"),
        (b"", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"messages": 3}', "`messages` must be a list"),
        (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", "more than 128 levels"),
        (b"[" * 100000, "more than 128 levels"),
        (b'{"messages": [{"role": "user", "content": "x"}], "n": 2}', "`n` must be 1"),
    ],
    ids=range(8),
)
def test_a_malformed_body_is_a_400_and_is_recorded(shared, raw, words):
    answer = shared.call("/v1/chat/completions", raw)
    assert answer.status == 400
    assert words in answer.json["error"]["message"]
    record = shared.record(answer)
    assert (record["outcome"], record["body_bytes"], record["prompt_tokens"]) == ("rejected", len(raw), None)


def test_an_oversized_body_is_refused_before_it_is_read(shared):
    answer = shared.call("/v1/messages", b"{", {"content-length": str(33 << 20)})
    assert (answer.status, answer.json["error"]["type"]) == (413, "request_too_large")


def test_a_bad_tag_is_refused(shared):
    assert "key=value" in shared.chat(tags="isolated").json["error"]["message"]
    assert "given twice" in shared.chat(tags="run=a,run=b").json["error"]["message"]


def test_half_an_emoji_does_not_fail_a_request(shared):
    raw = json.dumps(
        {"messages": [{"role": "user", "content": "cut \ud83d, whole \U0001f600, \\ud83d \x00"}], "max_tokens": 1}
    )
    record = shared.record(shared.call("/v1/chat/completions", raw.encode()))
    assert (record["outcome"], record["repairs"]) == ("ok", ["replaced half a surrogate pair with U+FFFD"])
    assert sum(part["tokens"] for part in record["parts"]) == record["prompt_tokens"]


@pytest.mark.parametrize("command", ["requests", "runs", "alarms", "check", "verify", "export"])
def test_a_missing_ledger_is_an_error(command):
    assert b"there is no ledger" in run_served(command, expect=2).stderr
