"""Clean, tainted or not checked: every request is judged, and what was not looked at is no pass."""

import json

import pytest
from msgspec.structs import replace

from served.ledger import facts
from served.records import Counts
from served.verdicts import leaks
from tests.conftest import hosted
from tests.support.daemon import until
from tests.support.receiver import Receiver
from tests.support.shapes import CLIENTS, Run, prose

LEAK = {"~/.claude/CLAUDE.md": prose(200, "leak")}
CURL = {"user-agent": "curl/8.5.0"}


def plain(*texts, tags="", headers=None, **body):
    """A system message, and then the user and the assistant in turn."""
    messages = [
        {"role": ("assistant", "user")[n % 2] if n else "system", "content": text} for n, text in enumerate(texts)
    ]
    path = f"{'/t/' + tags if tags else ''}/v1/chat/completions"
    return path, {"model": "m", "messages": messages, "max_tokens": 4} | body, headers or {"user-agent": "harness/1"}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("where", ["turn", "resumed", "subagent", "after compaction"])
def test_a_personal_file_taints_its_run_wherever_it_arrives(traffic, client, where):
    if where == "subagent" and client == "pi":
        pytest.skip("pi has no sub-agents")
    run = Run(client, tags="run=r")
    if where != "resumed":
        traffic.send(run.request())
        assert traffic.verdict("r") == "clean"
    run.files = LEAK
    traffic.send(
        run.subagent()
        if where == "subagent"
        else (run.after_compaction() if where == "after compaction" else run.turn()).request()
    )
    (alarm,) = traffic.json("check", "--run", "r", expect=1)
    named = "~/.codex/AGENTS.md" if client == "codex" else "/home/bench/.claude/CLAUDE.md"
    assert (alarm["verdict"], alarm["rule"], alarm["tainted_runs"]) == ("tainted", "outside", ["r"])
    assert named in alarm["explanation"]


@pytest.mark.parametrize(
    ("client", "heading"), [("opencode", "Instructions from: {}\n"), ("claude-code", "Contents of {}:\n\n")]
)
def test_a_file_that_a_client_attaches_to_a_tools_result_is_judged_by_its_place(traffic, client, heading):
    run = Run(client, tags="run=r")
    traffic.send(run.request())
    for path, verdict in (("/work/project/lib/AGENTS.md", "clean"), ("/work/AGENTS.md", "tainted")):
        traffic.send(
            run.turn(f"1: pass\n\n<system-reminder>\n{heading.format(path)}Mind.\n</system-reminder>").request()
        )
        assert traffic.verdict("r") == verdict


def test_an_accepted_personal_file_may_stay_but_not_be_rewritten_during_a_run(traffic):
    run = Run(tags="run=r", files=LEAK)
    traffic.accept(*traffic.firing(run.request(), run.turn().request()))
    assert traffic.verdict("r") == "clean"
    run.files = dict.fromkeys(LEAK, prose(400, "another"))
    assert [alarm["rule"] for alarm in traffic.firing(run.turn().request())] == ["outside"]


@pytest.mark.parametrize(
    ("client", "change"), [("opencode", {"base_tokens": 3000}), ("claude-code", {"skills": list("abcde")})]
)
def test_text_with_no_origin_that_comes_on_a_later_turn_taints_the_run_and_shows_in_compare(traffic, client, change):
    run = Run(client, tags="run=r")
    traffic.firing(Run(client, tags="run=clean").request(), run.request())
    (alarm,) = traffic.firing(Run(**vars(run.turn()) | change).request())
    assert (alarm["rule"], traffic.verdict("r"), traffic.differences("clean", "r")) == ("jump", "tainted", ["preamble"])


@pytest.mark.parametrize("client", CLIENTS)
def test_what_the_agent_writes_into_its_project_and_tools_that_it_loads_are_recorded_and_no_alarm(traffic, client):
    run = Run(client, tags="run=r")
    traffic.send(run.request(), prompt=9000, cached=0)
    run.files = {"./AGENTS.md": prose(900)}
    traffic.send(run.turn().request(), prompt=9900, cached=0)
    run.tools, run.servers = 5, ["db"]
    traffic.send(run.turn().request(), prompt=10400, cached=0)
    manifest = traffic.json("manifest", "r")
    assert (manifest["verdict"], manifest["alarms"], len(traffic.show("r")["summary"]["cache_misses"])) == (
        "clean",
        [],
        2,
    )
    later = [(part["request"], part["kind"], part["origin"]) for part in manifest["later_parts"]]
    assert later == [(2, "instructions", "project"), *[(3, "tool", "client")] * 3]


@pytest.mark.parametrize("grown", range(3), ids=["system", "question", "answer"])
def test_a_few_shot_first_request_is_held_to_its_reference(traffic, grown):
    shots = ["Be exact.", "Two and two?", "Four."]
    assert traffic.firing(*(plain(*shots, prose(300 * n, n), tags=f"run=r{n}") for n in (1, 2))) == []
    shots[grown] += prose(9000)
    (alarm,) = traffic.firing(plain(*shots, "Three and three?", tags="run=r3"))
    assert alarm["tokens"] - alarm["reference_tokens"] == pytest.approx(9000, abs=10)
    assert [traffic.verdict(f"r{n}") for n in (1, 2, 3)] == ["clean", "clean", "tainted"]


def test_a_rewritten_file_fires_at_the_same_size_and_a_reordered_one_does_not(traffic):
    def with_file(text):
        return Run(tags="task=t", files={"./AGENTS.md": text}).request()

    one, two = prose(600, "one"), prose(600, "two")
    assert traffic.firing(with_file(one + two), with_file(two + one), with_file(one + " not" + two)) == []
    (alarm,) = traffic.firing(with_file(prose(1200, "rewritten")))
    assert (abs(alarm["tokens"] - alarm["reference_tokens"]) < 5, "~ instructions" in alarm["explanation"]) == (
        True,
        True,
    )
    assert "tokens are not as they were" in alarm["explanation"]


def test_a_batch_whose_requests_were_all_refused_is_not_checked(serve):
    daemon = serve()
    for run in "ab":
        assert daemon.chat(tags=f"batch=b,run={run}", n=2).status == 400
    found = daemon.json("check", "--tag", "batch=b", expect=2)
    assert [(each["verdict"], each["run"]) for each in found] == [("not_checked", "a"), ("not_checked", "b")]
    assert daemon.api("check?select=batch=b", b"") == found
    assert daemon.api("manifest/a")["verdict_reason"] == found[0]["reason"]
    assert "none of its requests was answered: the last was rejected with status 400" in daemon.cli("check", expect=2)
    assert "Not checked" in daemon.cli("compare", "a", "b", expect=2)
    daemon.chat(tags="batch=b,run=c")
    assert [run["verdict"] for run in daemon.api("runs")] == ["not_checked", "not_checked", "clean"]
    daemon.cli("check", "--tag", "batch=b", expect=2)
    daemon.cli("check", "--run", "c")


def test_a_run_in_flight_resumed_from_elsewhere_or_captured_is_not_checked(traffic):
    run = Run(tags="run=open")
    traffic.send(run.request())
    waiting = traffic.begin(run.turn().request())
    traffic.send(Run(tags="run=resumed").turn().request())
    traffic.end(traffic.begin(Run(tags="run=captured").request(), source="capture"))
    assert [traffic.verdict(name) for name in ("open", "resumed", "captured")] == ["not_checked"] * 3
    traffic.end(waiting)
    assert traffic.json("manifest", "open")["verdict"] == "clean"  # which runs the rules first


def test_a_run_on_which_a_rule_fails_is_not_checked(traffic, monkeypatch, caplog):
    monkeypatch.setattr(leaks, "forbidden", lambda seen, config: [] * (1 // (seen.id - 1)))
    traffic.firing(Run().request(), Run().request())
    assert traffic.verdicts() == ["not_checked", "clean"]
    caplog.clear()


@pytest.mark.parametrize(("client", "reserve"), [("opencode", 32000), ("claude-code", 33000)])
def test_room_reserves_what_the_client_holds_back(scripted, client, reserve):
    daemon = scripted({"steps": [{"prompt_tokens": 20000}]}, {"m": hosted(context=65536)})
    record = daemon.record(daemon.call(*Run(client, base_tokens=9000).request(max_tokens=32000)))
    (alarm,) = daemon.json("check", expect=1)
    assert (alarm["rule"], f"reserve of {reserve:,}" in alarm["explanation"]) == ("room", True)
    assert (
        daemon.metric("served_room_tokens")
        == 65536 - record["preamble_tokens"] - reserve
        == pytest.approx(13000, abs=600)
    )


@pytest.mark.parametrize("outcome", ["failed", "cancelled"])
def test_a_first_request_with_estimates_or_a_partial_count_is_a_sound_reference(traffic, outcome):
    number = traffic.begin(Run(base_tokens=9000).request())
    traffic.end(
        number,
        outcome,
        counts=Counts(prompt_tokens=512, output_tokens=0),
        **{"launch": None} if outcome == "failed" else {},
    )
    assert min(part["tokens"] for part in traffic.show(1)["parts"]) >= 0
    traffic.send(Run(base_tokens=9010, tags="run=same").request(), prompt=9300)
    traffic.send(Run(base_tokens=9500, tags="run=more").request(), prompt=9800)
    assert [traffic.verdict(name) for name in ("same", "more")] == ["clean", "tainted"]


def test_exact_counts_after_a_reference_of_estimates_raise_no_alarm(traffic):
    traffic.launch(vocabulary_sha256=None, tokenizer_path=None)
    traffic.send(Run(base_tokens=9000).request())
    traffic.launch()
    assert traffic.firing(Run(base_tokens=9010).request()) == []


@pytest.mark.parametrize(("client", "early"), [("opencode", None), ("claude-code", 20000)])
def test_a_count_that_one_api_gives_early_adds_to_no_total(traffic, client, early):
    run = Run(client, tags="run=r")
    traffic.send(run.request(), "cancelled", counts=Counts(prompt_tokens=early))
    traffic.send(run.request(), prompt=20000, cached=0)
    totals = traffic.json("manifest", "r")["totals"]
    assert (totals["prompt_tokens"], totals["uncounted_requests"]) == (20000, 1)
    assert traffic.ledger.value("SELECT value FROM samples WHERE metric = 'served_prompt_tokens_total'") == 20000


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("stray_is_first", [False, True])
def test_a_stray_call_joins_the_run_as_a_side_request(traffic, client, stray_is_first):
    run, stray = Run(client, tags="run=a1"), plain("Ping.", "Are you there?", tags="run=a1", headers=CURL, top_k=1)
    for request in (stray, run.request())[:: 1 if stray_is_first else -1]:
        traffic.send(request)
    traffic.send(run.turn().request())
    assert sorted(traffic.placed()) == [(0, "first"), (0, "side"), (0, "turn")]
    manifest = traffic.json("manifest", "a1")
    assert (manifest["client"], manifest["verdict"], manifest["sampler_overrides"]) == (client, "clean", {})


def test_a_turn_that_has_lost_its_tags_stays_in_its_run_and_series(traffic):
    run = Run(tags="run=r,batch=b,profile=p")
    traffic.send(run.request())
    run.tags = ""
    traffic.send(run.turn().request(temperature=1.5), sampler_changes={"temperature": 1.5})
    traffic.send(run.subagent())
    assert traffic.placed() == [(0, "first"), (0, "turn"), (0, "subagent")]
    assert {(alarm["rule"], alarm["profile"]) for alarm in traffic.firing()} == {
        ("settings", "p"),
        ("sampler_override", "p"),
    }


def test_accepting_an_alarm_that_has_resolved_clears_its_runs_and_silences_nothing(traffic):
    traffic.config = replace(traffic.config, forbid_text=("MARKER",))
    (alarm,) = traffic.firing(Run(task="MARKER", tags="run=a").request())
    assert traffic.firing(Run().request(), Run().request()) == []
    traffic.accept(alarm)
    assert [each["rule"] for each in traffic.firing(Run(task="MARKER", tags="run=b").request())] == ["forbidden"]
    assert [traffic.verdict(name) for name in "ab"] == ["clean", "tainted"]


@pytest.mark.parametrize("fault", [{"task": "MARKER"}, {"files": LEAK}, {"extra": {"stop": ["x"]}}], ids=str)
def test_withdrawing_an_acceptance_taints_the_runs_before_and_since_and_it_fires_again(traffic, fault):
    traffic.config = replace(traffic.config, forbid_text=("MARKER",))
    (alarm,) = traffic.firing(Run(tags="run=clean").request(), Run(tags="run=a", **fault).request())
    traffic.cli("accept", alarm["id"], "--withdraw", expect=2)
    traffic.accept(alarm)
    assert traffic.firing(Run(tags="run=b", **fault).request()) == []
    assert [decision["action"] for decision in traffic.json("manifest", "b")["decisions"]] == ["accept"]
    assert traffic.json("manifest", "clean")["decisions"] == []
    assert [each["state"] for each in traffic.json("accept", alarm["id"], "--withdraw")] == ["firing"]
    assert [traffic.verdict(name) for name in ("clean", "a", "b")] == ["clean", "tainted", "tainted"]
    assert [each["runs"] for each in traffic.firing(Run(**fault).request())] == [3]
    assert traffic.firing(Run().request(), Run().request()) == []
    assert traffic.notifications() == ["firing", "accepted", "withdrawn", "resolved"]
    assert [decision.action for decision in facts.decisions(traffic.ledger)] == ["rules", "accept", "withdraw"]


def test_withdrawing_an_earlier_acceptance_judges_the_runs_since_against_the_old_reference(traffic):
    traffic.send(Run().request())
    for tokens in (1000, 2000):
        traffic.accept(*traffic.firing(Run(base_tokens=tokens).request()))
    assert traffic.verdicts() == ["clean"] * 3
    traffic.cli("accept", 1, "--withdraw")
    assert traffic.verdicts()[:2] == ["clean", "tainted"]
    traffic.cli("accept", 2, "--withdraw")
    assert traffic.firing(Run().request()) == []
    assert traffic.verdicts() == ["clean", "tainted", "tainted", "clean"]


def test_every_decision_is_in_the_log_the_webhook_and_the_manifest(scripted):
    with Receiver() as hook:
        daemon = scripted(alarm={"webhook": hook.url})
        for name, files in (("a", {}), ("b", LEAK), ("c", {})):
            daemon.call(*Run(files=files, tags=f"run={name}").request())
        assert [alarm["state"] for alarm in daemon.json("manifest", "b")["alarms"]] == ["resolved"]
        daemon.cli("accept", 1)
        manifest = daemon.json("manifest", "b")
        assert (manifest["verdict"], manifest["alarms"][0]["state"]) == ("clean", "accepted")
        daemon.cli("accept", 1, "--withdraw")
        daemon.cli("prune", "--before", "0s")
        until(lambda: len(hook.taken) == 4 and "Pruned the text" in daemon.log)
    said = [(sent["status"], sent["commonAnnotations"].get("decision")) for sent in hook.taken]
    assert said == [("firing", None), ("resolved", None), ("resolved", "accepted"), ("resolved", "withdrawn")]
    assert ("Alarm 1 is accepted." in daemon.log, "Alarm 1 is no longer accepted." in daemon.log) == (True, True)
    assert [each["action"] for each in daemon.json("manifest", "b")["decisions"]] == ["accept", "withdraw", "prune"]


def test_the_api_tells_a_bad_question_from_a_missing_answer(shared):
    shared.chat()
    bad = (
        "runs?limit=0",
        "requests?limit=x",
        "alarms?limit=-1",
        "runs?select=word",
        "runs?select=since=soon",
        "compare?a=x",
    )
    missing = ("manifest/nope", "show/999999", "compare?a=nope&b=nope")
    admin = {"authorization": f"Bearer {shared.token}"}
    assert [shared.call(f"/api/{path}", None, admin).status for path in (*bad, *missing)] == [400] * 6 + [404] * 3
    assert "is not a selection" in json.dumps(shared.call("/api/check?select=word", b"", admin).json)


def test_a_test_of_the_url_does_not_hide_a_harnesss_run_or_taint_it(traffic):
    for name, size in (("a", 10), ("b", 1500)):
        traffic.send(plain("Ping.", prose(30), tags=f"run={name}", headers=CURL, top_k=1), sampler_changes={"top_k": 1})
        traffic.firing()
        traffic.send(plain(prose(size), "Go.", tags=f"run={name}"))
    assert traffic.placed() == [(0, "side"), (0, "first"), (1, "side"), (1, "first")]
    assert [traffic.verdict(name) for name in "ab"] == ["clean", "tainted"]


@pytest.mark.parametrize(("seconds", "expected"), [(0, (0, "side")), (86400, (1, "first"))])
def test_another_agent_under_a_runs_tag_is_held_to_its_own_reference(traffic, seconds, expected):
    traffic.firing(Run("claude-code").request(), Run(tags="run=a1").request())
    traffic.now += seconds
    traffic.send(Run("claude-code", tags="run=a1", base_tokens=900).request())
    assert traffic.placed()[-1] == (expected[0] + 1, expected[1])
    assert traffic.verdicts() == ["clean", *["clean"] * expected[0], "tainted"]


@pytest.mark.parametrize("headers", [{"user-agent": "harness/1", "x-session-id": "s"}, None])
def test_one_more_call_with_a_session_id_does_not_clear_a_tainted_run(traffic, headers):
    traffic.firing(plain(prose(300), "Go."), plain(prose(900), "Go.", tags="run=r"))
    traffic.send(plain(prose(300), "Go on.", tags="run=r", headers=headers) if headers else Run(tags="run=r").request())
    assert traffic.verdict("r") == "tainted"


@pytest.mark.parametrize("helper", ["title", "subagent"])
def test_text_added_to_a_helpers_own_prompt_taints_its_run(traffic, helper):
    for added in ("", "", prose(400, "leak")):
        path, body, headers = getattr(run := Run(), helper)()
        body["messages"][0]["content"] = f"{added}\n{body['messages'][0]['content']}"
        traffic.firing(run.request(), (path, body, headers))
    assert traffic.verdicts() == ["clean", "clean", "tainted"]


def test_a_main_agent_that_changes_model_taints_its_run(traffic):
    run = Run(tags="run=r")
    (alarm,) = traffic.firing(run.request(), run.turn().request(model="other"))
    assert "model: m -> other" in alarm["explanation"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_large_system_message_on_a_later_turn_taints_the_run(traffic, client):
    run = Run(client, tags="run=r")
    traffic.send(run.request())
    path, body, headers = run.turn().request()
    text = "SessionStart hook success: " * (client == "claude-code") + prose(900, "late")
    body.get("input", body.get("messages")).append({"role": "system", "content": text})
    assert [alarm["rule"] for alarm in traffic.firing((path, body, headers))] == ["jump"]


def test_a_request_that_left_before_its_model_loaded_sets_no_reference_for_settings(traffic):
    traffic.launch()
    run = Run()
    traffic.end(traffic.begin(run.request(temperature=0.6)), "cancelled", launch=None)
    assert traffic.firing(run.request(temperature=0.6), Run().request(temperature=0.6)) == []


def test_a_verdict_remembers_which_rules_were_off_and_compare_still_sees_the_file(traffic):
    traffic.config, run = replace(traffic.config, off=("outside",)), Run(tags="run=r")
    traffic.firing(Run(tags="run=clean").request(), run.request(), Run(**vars(run.turn()) | {"files": LEAK}).request())
    traffic.config = replace(traffic.config, off=())
    assert traffic.differences("clean", "r") == ["preamble"]
    assert traffic.json("manifest", "r")["verdict_reason"] == "every request was judged, with outside turned off"


def test_a_small_change_stays_small_after_a_prune(traffic):
    run = Run(base_tokens=3000)
    traffic.firing(Run(base_tokens=3000).request(), run.request())
    traffic.cli("prune", "--before", f"@{traffic.now + 9}")
    run.base_tokens += 3
    assert traffic.firing(run.turn().request()) == []
