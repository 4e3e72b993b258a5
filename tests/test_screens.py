"""Following a batch on the page: while it runs, when it is done, and run by run."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from served.config.schema import AlarmConfig
from served.records import ReplyText, ToolCall, WeightsFile
from served.reports.calls import readable
from served.reports.diff import alarm_changes
from served.reports.names import run_named
from served.reports.series import PROJECT, all_series, growth_of
from served.reports.transcript import transcript
from served.wire import body
from tests.conftest import hosted
from tests.support.daemon import Daemon, until
from tests.support.shapes import Run, prose
from tests.test_pages import markup, words

CHAT = "/v1/chat/completions"
LEAK = {"~/.claude/CLAUDE.md": prose(300, "leak")}


def chat(*said, tags="run=r"):
    return f"/t/{tags}{CHAT}", {"model": "m", "messages": [{"role": r, "content": text} for r, text in said]}, {}


def saying(text="", *calls):
    return ReplyText(reasoning="", text=text, tool_calls=calls)


def test_the_first_screen_has_the_batchs_progress_each_run_at_work_and_what_is_wrong(scripted):
    steps = [{"when": "endless", "pause": 600}]
    tables, alarm = {"idle": hosted(), "m": hosted()}, {"webhook": "http://127.0.0.1:9/", "every_seconds": 0.1}
    daemon = scripted({"steps": steps}, tables, alarm=alarm, drain_seconds=0.1)
    daemon.chat("Done at once.", model="m", tags="batch=b,trials=4,run=done,task=first", temperature=0.1)
    endless = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "endless"}]}
    with closing(daemon.send(f"/t/batch=b,run=stuck,task=second{CHAT}", endless)) as busy, ThreadPoolExecutor() as pool:
        busy.getresponse()
        pool.submit(daemon.chat, model="m", tags="batch=b,run=next,task=third")
        until(lambda: daemon.model("m")["queued"])
        page = words(daemon, "/")
        assert "1 of 4 ended, 2 at work." in page
        assert re.search(
            r"stuck second m 1 - [\d.]+ s with the model .* next third m .* for a slot, behind stuck", page
        )
        assert re.findall(r'href="/models#(\w+)"', markup(daemon, "/")) == ["m", "idle"]
        busy.close()
    daemon.call(*Run(files=LEAK).request())
    daemon.config.write_text("slots = 2")
    daemon.reload()
    assert "The last reload was refused, so the old config runs:" in words(daemon, "/")
    until(lambda: "The webhook is failing" in words(daemon, "/"))


def test_a_batch_has_its_rates_and_a_grid_and_a_comparison_leads_with_the_effect(traffic, tmp_path):
    rows = ["run,reward"]
    for batch, passed, digest in (("old", 2, "a" * 64), ("new", 5, "b" * 64)):
        traffic.launch(weights_sha256=digest, weights=(WeightsFile("model", f"/models/{batch}.gguf", digest, 1),))
        for task in range(6):
            run = Run(task=f"Task {task}.", tags=f"batch={batch},task=t{task},strategy=x,run={batch}{task}")
            traffic.send(run.request(), prompt=900, duration_seconds=9)
            rows.append(f"{batch}{task},{int(task < passed)}")
    traffic.accept(*traffic.firing())
    (tmp_path / "scores.csv").write_text("\n".join(rows))
    traffic.cli("import", tmp_path / "scores.csv")
    with Daemon(tmp_path, {"m": hosted(), "b": hosted()}) as daemon:
        page, (group,) = markup(daemon, "/report?since=@0&by=batch"), traffic.json("report", "batch=new")
        assert f"83.3% ({group['pass_rate']['low']:.1%} to" in page
        assert 'data-name="unsplit">54.0 s' in page
        cells = re.findall(r'class="trial (\w+)" href="/show/run:(\w+)"', page)
        assert (len(cells), cells[4:6]) == (12, [("won", "new2"), ("lost", "old2")])
        for order, expected in (("", ["old", "new"]), ("-", ["new", "old"])):
            table = markup(daemon, f"/report?since=@0&by=batch&sort=results:{order}pass+rate+(95%25)")
            assert re.findall(r'class="row" href="[^"]*">(\w+)', table)[:2] == expected
        link = html.unescape(re.search(r'class="row" href="([^"]*)"', page)[1])
        assert "6 of 6 runs" in words(daemon, link)
        form = markup(daemon, "/report?batch=new&task=t3&by=strategy")
        assert re.findall(r'"hidden" name="(\w+)" value="(\w+)"', form) == [("b", "new"), ("task", "t3")]
        said = words(daemon, "/compare?a=old&b=new")
        assert re.search(
            r"\+50.0 points .* Tasks that flipped 3 better and 0 worse .* t2 .* old.gguf .* new.gguf", said
        )
        assert "a" * 12 not in said
        assert "paired on 1 task:" in words(daemon, "/compare?a=old&b=new&task=t3")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"command": 'grep "a b" x\nls', "timeout": 5}, ['$ grep "a b" x\nls', "timeout: 5"]),
        ({"cmd": ["bash", "-lc", "make test"]}, ["$ make test"]),
        ({"command": ["rm", "a b"]}, ["$ rm 'a b'"]),
        ({"command": ["wc", "-c", "a"]}, ["$ wc -c a"]),
        ({"commands": [{"keystrokes": "ls\n"}, {"keystrokes": "pwd\n"}]}, ["$ ls", "$ pwd"]),
        ({"path": "a.py", "content": "one\n\ttwo"}, ["path: a.py", "content:\none\n\ttwo"]),
        ({"command": 7, "a": [], "b": {"c": {"d": {"e": {"f": 1}}}}}, ["command: 7", "a: []", 'e: {"f": 1}']),
    ],
)
def test_a_call_reads_as_it_would_be_typed(arguments, expected):
    assert [piece.text for piece in readable(json.dumps(arguments))] == expected
    assert [piece.text for piece in readable(json.dumps(arguments)[:-1])] == [json.dumps(arguments)[:-1]]


def test_a_transcript_has_what_the_client_wrote_in_the_models_name_and_nothing_twice(traffic):
    opening = (("system", prose(50)), ("user", "TASK"))
    call = ToolCall("c1", "delegate", "{}")
    traffic.send(chat(*opening), said=saying("Have a helper search the parser for the fault that drops lines.", call))
    helper = (("system", "You help."), ("user", "Have a helper search the parser for the fault that drops lines."))
    traffic.send(chat(*helper), said=saying("FOUND"))
    history = (*opening, ("assistant", helper[1][1]), ("user", "RESULT"), ("assistant", "INSERTED"), ("user", "MORE"))
    traffic.send(chat(*history), said=saying("END"))
    turns = transcript(ledger := traffic.analyse(), run_named(ledger, "r")).turns
    assert [(said.role, said.text) for said in turns[2].input] == list(history[3:])
    assert not turns[2].rewrites_history


def test_a_transcript_decodes_each_message_once_and_its_page_leads_to_the_troubled_turns(
    traffic, tmp_path, monkeypatch
):
    run = Run(tags="run=r")
    for turn in range(40):
        stop_reason, said = "output_limit" if turn == 6 else "end", saying("", ToolCall("c", "sh", '{"command": "ls"}'))
        traffic.send(run.request(), "failed" if turn == 20 else "ok", stop_reason=stop_reason, said=said)
        run.turn(prose(500, turn))
    ledger, decoded, decode = traffic.analyse(), [], body.decode
    monkeypatch.setattr(body, "decode", lambda raw: decoded.append(len(raw)) or decode(raw))
    transcript(ledger, run_named(ledger, "r"))
    assert sum(decoded) < 1.2 * len(json.dumps(run.request()[1]))
    with Daemon(tmp_path, {"m": hosted(), "b": hosted()}) as daemon:
        page = markup(daemon, "/transcript/r")
    jumps = re.findall(r'href="#turn-(\d+)">([^<]*)', page)
    assert [jump for jump in jumps if "repeated" not in jump[1]] == [
        *(("1", "Start"), ("40", "End"), ("7", "7: cut off"), ("21", "21: failed"))
    ]
    assert '<pre class="command">$ ls</pre>' in page


def unknown(number, system="", beside=""):
    return chat(
        ("system", prose(600) + system), ("user", prose(40 + 30 * number, f"task {number}") + beside), tags="a=b"
    )


@pytest.mark.parametrize("case", ["second step", "overflow", "unknown client", "beside the task"])
def test_a_series_and_its_chart_give_the_alarms_own_figure(traffic, case):
    for number in range(4):
        traffic.send(unknown(number) if case == "unknown client" else Run(tags="task=t").request())
    if case == "second step":
        traffic.send(Run(files=LEAK).request())
        traffic.send(Run(files=LEAK | {"~/.claude/more.md": prose(500)}).request())
    elif case == "overflow":
        traffic.send(Run(files=LEAK, task=prose(70_000)).request(), "rejected", status=400, prompt=71_500)
    elif case == "unknown client":
        traffic.send(unknown(9, "\n" + prose(400, "leak")))
    else:
        traffic.send(Run(tags="task=t", task=f"{Run().task}\n{prose(400, 'leak')}").request())
    alarm = [alarm for alarm in traffic.firing() if alarm["rule"] == "jump"][-1]
    (view,), grown = all_series(traffic.ledger), alarm["tokens"] - alarm["reference_tokens"]
    growth = growth_of(traffic.ledger, view.series, 50)
    point = next(point for point in growth.points if point.request == alarm["request"])
    top = sum(max(0, tokens) for kind, tokens in point.tokens.items() if kind != PROJECT)
    assert grown > 250
    assert (view.growth, point.alarm_growth, top - growth.reference_tokens) == (grown, grown, grown)


def test_a_condition_alarm_marks_every_series_of_its_model(traffic):
    traffic.send(Run().request())
    traffic.send(Run("pi").request())
    traffic.launch(context=131072)
    traffic.firing(Run().request())
    assert [view.firing for view in all_series(traffic.ledger)] == [["condition"], ["condition"]]


@pytest.mark.parametrize(
    ("rule", "settings", "line"),
    [
        ("outside", {}, "+Call me Ishmael."),
        ("forbidden", {"forbid_text": ("Ishmael",), "off": ("outside",)}, "+Ishmael"),
        ("forbidden", {"forbid_paths": ("*.claude*",), "off": ("outside",)}, "+Call me Ishmael."),
    ],
)
def test_an_alarm_shows_the_text_that_fired_it(traffic, rule, settings, line):
    traffic.config = AlarmConfig(**settings)
    (alarm,) = traffic.firing(Run(files={"~/.claude/CLAUDE.md": "Call me Ishmael."}).request())
    (change,) = alarm_changes(traffic.ledger, alarm["id"])
    assert (alarm["rule"], change.name) == (rule, "/home/bench/.claude/CLAUDE.md")
    assert line in change.diff


def test_signing_in_works_behind_a_proxy_and_with_a_plus_and_a_long_list_says_so(traffic, tmp_path):
    for number in range(302):
        traffic.send(chat(("user", "Hi"), tags=f"task=t{number}"))
    traffic.firing()
    with Daemon(tmp_path, {"m": hosted(), "b": hosted()}, env={"SERVED_ADMIN_TOKEN": "a+b/c="}) as daemon:
        proxied = {"origin": "https://bench.example"}
        for answer in (daemon.call("/", b"token=a%2Bb%2Fc%3D", proxied), daemon.call("/?token=a+b/c=")):
            cookie = answer.headers["set-cookie"].partition(";")[0]
            assert daemon.call("/alarms", None, {"cookie": cookie}).status == 200
        assert daemon.call("/api/unload", b"", proxied | {"authorization": "Bearer a+b/c="}).status == 403
        assert "Task: over 300, so type one" in words(daemon, "/runs?task=t99")


def test_a_retry_that_lost_its_cache_is_reported(traffic):
    traffic.send((run := Run()).request(), prompt=900, cached=0)
    traffic.send(run.turn().request(), "failed")
    traffic.launch(reason="crash")
    retry = traffic.show(f"request:{traffic.send(run.request(), prompt=950, cached=0)}")
    assert (retry["kind"], retry["cache_miss"]) == ("retry", {"lost_tokens": 900, "cause": "restart"})


def test_a_newline_cannot_forge_a_line_in_the_terminal(traffic):
    forged = "x\nRequest 9"
    for batch in "ab":
        path, sent, headers = chat(("user", forged), tags=f"batch={batch},run={batch}")
        request = path, sent | {forged: batch}, headers
        traffic.send(request, "failed", error=forged)
        traffic.send(request, said=saying(forged, ToolCall(forged, forged, "{}")))
        traffic.cli("score", batch, "ab".index(batch), "--task", "t")
    said = traffic.cli("transcript", "a") + traffic.cli("compare", "batch=a", "batch=b") + traffic.cli("alarms")
    assert said.count("Request 9") > 5
    assert [line for line in said.splitlines() if line.startswith("Request 9")] == []


def test_a_counter_is_there_at_0_before_its_first_increase(scripted):
    daemon = scripted({}, {"m": hosted(), "b": hosted()})
    assert daemon.metric("served_model_swaps_total", model="b") == 0
    daemon.chat(model="m")
    assert daemon.metric("served_requests_total", model="m", outcome="failed") == 0
    assert daemon.metric("served_cache_lost_tokens_total", model="b", cause="swap") == 0
    assert daemon.metric("served_model_loads_total", model="m", reason="crash") == 0
    assert daemon.metric("served_requests_total") == 1
