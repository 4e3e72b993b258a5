"""The other rules. Each fires on its fault, can be accepted, can be turned off, and resolves."""

import pytest
from msgspec.structs import replace

from served.config import schema
from tests.support.shapes import Run, prose


def outside(traffic):
    traffic.send(Run(files={"/work/AGENTS.md": "Above the project."}).request())


def forbidden_text(traffic):
    run = Run()
    traffic.send(run.request())
    traffic.send(run.turn("the file says MARKER_7").request())


def forbidden_path(traffic):
    traffic.send(Run(tags="task=t", files={"./secret/AGENTS.md": "Hi."}).request())


def room(traffic):
    traffic.send(Run(tags="task=t", files={"./AGENTS.md": prose(35000)}).request(max_tokens=16384))


def compaction_loop(traffic):
    run = Run()
    traffic.send(run.request())
    for _ in range(3):
        traffic.send(run.turn().compaction())
        traffic.send(run.after_compaction().request())


def sampler_override(traffic):
    traffic.send(Run().request(temperature=1), sampler_changes={"temperature": 1.0})


def prefix_rewrite(traffic):
    run = Run()
    traffic.send(run.request(), prompt=43000, cached=0)
    run.date = "2031-04-06"
    traffic.send(run.turn().request(), prompt=43100, cached=0)


def other_model(traffic):
    traffic.end(traffic.begin(Run().request(), model_asked="gpt-9", rerouted=True))


def condition(traffic):
    traffic.send(Run().request())
    traffic.launch(sampler={"temperature": 1.0})
    traffic.send(Run().request())


def settings(traffic):
    traffic.send(Run().request())
    traffic.send(Run().request(reasoning_effort="low"))


def side_swap(traffic):
    run = Run()
    traffic.send(run.title("small"), swapped_out="m")
    traffic.send(run.request(), swapped_out="small")


def queue(traffic):
    traffic.send(Run().request(), queue_seconds=70, first_token_seconds=71, duration_seconds=200)


def server_error(traffic):
    run = Run()
    traffic.send(run.request())
    traffic.send(run.turn().request(), "failed", status=502, error="m: the engine was killed by SIGKILL.")


def run_budget(traffic):
    run = Run()
    traffic.send(run.request())
    traffic.send(run.turn().request(), prompt=200000, cached=0)


def preamble_budget(traffic):
    traffic.send(Run(tags="task=t", files={"./AGENTS.md": prose(3000)}).request())


FAULTS = [
    ("outside", outside, {}, "/work/AGENTS.md"),
    ("forbidden", forbidden_text, {"forbid_text": ("MARKER_",)}, "'MARKER_' in history message 4 (tool)"),
    ("forbidden", forbidden_path, {"forbid_paths": ("/secret/*.md",)}, "/work/project/secret/AGENTS.md"),
    ("room", room, {}, "of 65,536 tokens to work in"),
    ("compaction_loop", compaction_loop, {}, "compacted 3 times"),
    ("sampler_override", sampler_override, {}, "temperature = 1.0, in place of 0.6"),
    ("prefix_rewrite", prefix_rewrite, {}, "43,000 tokens were computed again"),
    ("side_swap", side_swap, {}, "a side request for small swapped out m"),
    ("other_model", other_model, {}, "named 'gpt-9', and m answered"),
    ("condition", condition, {}, "sampler temperature: 0.6 -> 1.0"),
    ("settings", settings, {}, "reasoning_effort: unset -> low"),
    ("queue", queue, {}, "spent 70 of its 200 s waiting"),
    ("server_error", server_error, {}, "Status 502: m: the engine was killed by SIGKILL."),
    ("budget", run_budget, {"max_run_tokens": 100000}, "200,010 tokens"),
    ("budget", preamble_budget, {"max_preamble_tokens": 2000}, "max_preamble_tokens is 2,000"),
]
each_fault = pytest.mark.parametrize(("rule", "fault", "keys", "words"), FAULTS, ids=[f[1].__name__ for f in FAULTS])


def test_the_config_knows_every_rule():
    assert set(schema.RULES) == {"jump", "endings"} | {f[0] for f in FAULTS}


@each_fault
def test_it_fires_and_stays_quiet_once_accepted(traffic, rule, fault, keys, words):
    traffic.config = replace(traffic.config, **keys)
    fault(traffic)
    (alarm,) = traffic.firing()
    assert (alarm["rule"], words in alarm["explanation"]) == (rule, True)
    traffic.accept(alarm)
    traffic.send(Run().request(reasoning_effort="low")) if rule == "settings" else fault(traffic)
    again = [alarm["rule"] for alarm in traffic.firing()]
    assert sorted(again) == (
        ["endings", "server_error"] if rule == "server_error" else []
    )  # no later failure is accepted


@each_fault
def test_a_notice_taints_nothing_unless_the_config_says_so(traffic, rule, fault, keys, words):
    is_notice = rule in ("compaction_loop", "sampler_override", "prefix_rewrite", "side_swap", "queue")
    traffic.config = replace(traffic.config, **keys)
    fault(traffic)
    assert [alarm["taints"] for alarm in traffic.firing()] == [not is_notice]
    assert traffic.verdicts()[-1] == ("clean" if is_notice else "tainted")
    traffic.config = replace(traffic.config, taint=(rule,))
    if is_notice:
        fault(traffic)
        assert traffic.verdicts() == ["clean", "tainted"]


@each_fault
def test_it_can_be_turned_off(traffic, rule, fault, keys, words):
    traffic.config = replace(traffic.config, **keys, off=(rule,))
    fault(traffic)
    assert traffic.firing() == []


@each_fault
def test_it_resolves_after_a_clean_run(traffic, rule, fault, keys, words):
    traffic.config = replace(
        traffic.config, **keys, off=("jump", *["settings"] * (rule in ("room", "sampler_override")))
    )
    fault(traffic)
    traffic.launch()
    assert traffic.firing(Run().request(), Run().request()) == []
    assert traffic.notifications() == ["firing", "resolved"]


def test_sending_the_default_is_no_override_and_a_title_that_loads_the_runs_own_model_is_no_swap(traffic):
    run = Run()
    traffic.send(run.title(), swapped_out="other", sampler_changes={"temperature": 0.1})
    assert traffic.firing(run.request(temperature=0.6)) == []


def test_a_fault_does_not_resolve_while_its_run_goes_on_beside_others(traffic):
    faulty = Run()
    traffic.end(traffic.begin(faulty.request(), model_asked="gpt-9", rerouted=True))
    for _ in range(3):
        assert len(traffic.firing(Run().request(), faulty.turn().request())) == 1
    assert traffic.firing(Run().request(), Run().request()) == []


def test_accepting_one_override_does_not_accept_another_value(traffic):
    sampler_override(traffic)
    traffic.cli("accept", traffic.firing()[0]["id"])
    traffic.send(Run().request(temperature=2), sampler_changes={"temperature": 2.0})
    assert len(traffic.firing()) == 1


def test_a_forbidden_path_in_the_home_does_not_match_the_project(traffic):
    traffic.config = replace(traffic.config, forbid_paths=("~/.claude",))
    assert traffic.firing(Run(files={"./.claude/CLAUDE.md": "Ours."}).request()) == []


def test_a_wait_counts_only_if_it_is_over_a_minute_and_a_quarter_of_the_whole_run(traffic):
    assert traffic.firing() == []
    traffic.send(Run(tags="run=short").request(), queue_seconds=59, duration_seconds=60)
    run = Run(tags="run=long")
    traffic.send(run.request(), queue_seconds=90, duration_seconds=100)
    assert [alarm["run"] for alarm in traffic.firing()] == ["long"]
    traffic.now += 600
    traffic.send(run.turn().request(), queue_seconds=0, duration_seconds=1, stop_reason="context")
    assert (traffic.firing(), traffic.verdict("long"), traffic.notifications()) == ([], "clean", ["firing", "resolved"])


@pytest.mark.parametrize(
    ("reason", "words"),
    [("swap", "a slot or a swap"), ("crash", "an engine that had crashed"), ("start", "made ready")],
)
def test_a_wait_taints_only_a_run_that_is_then_cut_short_and_its_cause_is_named(traffic, reason, words):
    run = Run(tags="run=r")
    number = traffic.begin(run.request())
    traffic.now += 90
    traffic.launch(reason=reason)
    traffic.end(number, queue_seconds=90, duration_seconds=91)
    assert traffic.verdict("r") == "clean"
    traffic.send(run.turn().request(), "cancelled", duration_seconds=1)
    (alarm,) = traffic.firing()
    assert words in alarm["explanation"]
    assert traffic.verdict("r") == "tainted"


@pytest.mark.parametrize("client", ["opencode", "pi"])
@pytest.mark.parametrize(("outcome", "status"), [("failed", 500), ("interrupted", None), ("rejected", 429)])
def test_a_failure_taints_its_run_until_a_retry_is_answered(traffic, client, outcome, status):
    run = Run(client)
    traffic.send(run.request())
    run.turn()
    for _ in range(27):
        traffic.send(run.request(), outcome, status=status)
    assert traffic.verdicts() == ["tainted"]
    traffic.send(run.request())
    assert traffic.verdicts() == ["clean"]


def test_forbidden_text_is_found_in_a_tools_description_though_json_escapes_it(traffic):
    traffic.config = replace(traffic.config, forbid_text=('the "key"\nis here',))
    path, body, headers = Run().request()
    body["tools"][0]["function"]["description"] += 'Say the "key"\nis here.'
    assert [alarm["rule"] for alarm in traffic.firing((path, body, headers))] == ["forbidden"]


def test_a_long_wait_names_the_run_that_it_was_behind(traffic):
    holder = traffic.begin(Run(tags="run=stuck").request())
    traffic.send(Run(task="Another.").request(), queue_seconds=90, duration_seconds=100, waited_for=holder)
    (alarm,) = traffic.firing()
    assert f"90 s, was behind run stuck, request {holder}." in alarm["explanation"]
