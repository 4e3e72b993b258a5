"""The drift alarm, with every other rule at its default, so that a noisy one would show."""

import signal

import pytest

from served.ledger import standings
from tests.support.daemon import until
from tests.support.receiver import Receiver
from tests.support.shapes import CLIENTS, Run, prose

LEAK = {"~/.claude/CLAUDE.md": prose(7100, "leak")}
SKILLS = ["one", "two", "three", "four", "five"]


def first(client="opencode", **keys):
    return Run(client, **keys).request()


def test_it_fires_on_the_first_run_after_each_step_and_is_still_firing_50_runs_later(traffic):
    size, second = {"base_tokens": 11800}, LEAK | {"~/.config/opencode/AGENTS.md": prose(1050, "second")}
    assert traffic.firing(*(first(**size) for _ in range(5))) == []
    (one,) = traffic.firing(first(**size, files=LEAK, tags="run=r6"))
    assert (one["rule"], one["run"], round(one["reference_tokens"], -2), round(one["tokens"], -2)) == (
        "jump",
        "r6",
        12100,
        19200,
    )
    assert f"grew from {one['reference_tokens']:,} to {one['tokens']:,} tokens" in one["explanation"]
    assert "+ instructions  /home/bench/.claude/CLAUDE.md   +7,1" in one["explanation"]
    _, two = traffic.firing(first(**size, files=LEAK), first(**size, files=second, tags="run=r8"))
    assert (two["run"], round(two["tokens"], -2), ".config/opencode/AGENTS.md" in two["explanation"]) == (
        "r8",
        20300,
        True,
    )
    assert [alarm["runs"] for alarm in traffic.firing(*(first(**size, files=second) for _ in range(50)))] == [53, 51]
    assert traffic.notifications() == ["firing", "firing"]
    assert [alarm["id"] for alarm in traffic.firing(first(**size, files=LEAK))] == [one["id"]]


@pytest.mark.parametrize("client", CLIENTS)
def test_dates_directories_homes_ids_and_the_size_of_the_task_are_quiet(traffic, client):
    for n, tokens in enumerate((5, 5000, 40, 900)):
        places = {
            "home": f"/tmp/home-{'x' * 9 * n}",
            "directory": f"/srv/{'deep/' * 5 * n}{n}",
            "date": f"2031-0{n + 1}-11",
        }
        assert traffic.firing(first(client, task=prose(tokens, n), files={"./AGENTS.md": "Be brief."}, **places)) == []
    assert standings.latest_steps(traffic.ledger, None) == []


@pytest.mark.parametrize("client", CLIENTS)
def test_titles_subagents_compactions_and_retries_are_quiet(traffic, client):
    for number in range(2):
        run = Run(client, task=f"Task {number}.")
        if client == "opencode":
            traffic.send(run.title())
        traffic.send(run.request(), "failed")
        traffic.send(run.request())
        if client != "pi":
            traffic.send(Run(**vars(run) | {"base_tokens": 5000, "servers": ["x"]}).subagent())
        assert traffic.firing(run.turn().request(), run.compaction(), run.after_compaction().request()) == []
    kinds = [kind for _, kind in traffic.placed()]
    assert (kinds.count("first"), kinds.count("retry"), "unknown" in kinds) == (2, 2, False)


def test_a_creep_of_40_tokens_a_run_fires_by_the_tenth_run(traffic):
    fired = [bool(traffic.firing(first(base_tokens=12000 + 40 * n))) for n in range(10)]
    assert fired == [False] * 7 + [True] * 3


def test_two_profiles_interleaved_are_quiet_and_a_jump_in_one_fires_for_that_one(traffic):
    small, large = {"tags": "profile=small"}, {"tags": "profile=large", "base_tokens": 5000, "servers": ["x"]}
    assert traffic.firing(*(first(**keys) for keys in (small, large) * 3)) == []
    assert [alarm["profile"] for alarm in traffic.firing(first(**small, files=LEAK), first(**large))] == ["small"]


def test_tasks_with_their_own_project_files_are_quiet_and_each_is_held_to_its_own(traffic):
    def task(name, tokens):
        return first(tags=f"task={name}", files={"./AGENTS.md": prose(tokens, name)} if tokens else {})

    assert traffic.firing(*(task(*sizes) for sizes in [("a", 50), ("b", 3000), ("c", 0)] * 2)) == []
    (alarm,) = traffic.firing(task("a", 900), task("b", 3000))
    assert alarm["tokens"] - alarm["reference_tokens"] == 850
    assert traffic.firing(task("a", 50)) == []


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "news",
    [
        {"tags": "task=new", "task": "Another."},
        {"model": "other", "base_tokens": 2000},
        {"version": "2.0.0", "base_tokens": 100},
    ],
    ids=["task", "model", "upgrade"],
)
def test_a_leak_fires_when_it_arrives_with_something_new(traffic, client, news):
    traffic.send(first(client, tags="task=old"))
    alarm, *others = traffic.firing(first(client, **news, files=LEAK))
    assert ("client: " in str([alarm, *others])) == ("version" in news and client != "pi")
    assert (alarm["rule"], "+ instructions" in alarm["explanation"]) == ("jump", True)
    assert 6800 < alarm["tokens"] - alarm["reference_tokens"] < 7200 or "version" in news


def test_a_new_model_is_quiet_when_clean_and_resolves_when_its_first_leak_is_fixed(traffic):
    assert traffic.firing(first(), first(model="clean", base_tokens=2000)) == []
    assert len(traffic.firing(first(model="new", files=LEAK), first(model="new", files=LEAK))) == 1
    assert traffic.firing(first(model="new")) == []


def test_one_edit_that_reaches_four_models_is_one_notification_and_one_accept(traffic):
    traffic.firing(*(first(model=name, base_tokens=300 * n) for n, name in enumerate("abc")))
    fired = traffic.firing(*(first(model=name, base_tokens=300 * n, files=LEAK) for n, name in enumerate("abcd")))
    assert ([alarm["runs"] for alarm in fired], traffic.notifications()) == ([4], ["firing"])
    assert "Also in: opencode on b; opencode on c; opencode on d." in fired[0]["explanation"]
    traffic.accept(*fired)
    assert traffic.firing(first(model="d", base_tokens=900, files=LEAK)) == []
    assert traffic.notifications() == ["firing", "accepted"]


@pytest.mark.parametrize("path", ["./AGENTS.md", "~/.claude/CLAUDE.md"])
def test_a_file_that_vanishes_fires_as_a_drop(traffic, path):
    (alarm,) = traffic.firing(first(tags="task=a", files={path: "Be brief."}), first(tags="task=a"))
    assert ("dropped from" in alarm["explanation"], "- instructions" in alarm["explanation"]) == (True, True)


def test_a_first_request_that_overflows_and_is_refused_fires(serve):
    daemon = serve()
    assert daemon.call(*first()).status == 200
    assert daemon.call(*first(files={"~/.claude/CLAUDE.md": prose(9000)})).status == 400
    assert [alarm["rule"] for alarm in daemon.json("check", expect=1)] == ["jump", "room"]
    assert daemon.metric("served_first_request_tokens") == daemon.requests()[-1]["prompt_tokens"] > 9000


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("small", [{"servers": ["db"]}, {"files": {"~/.claude/CLAUDE.md": "Hi."}}, {"skills": SKILLS}])
def test_a_server_an_outside_file_or_five_skills_fire_at_any_size_coming_or_going(traffic, client, small):
    traffic.config = type(traffic.config)(jump_tokens=5000)
    (came,) = traffic.firing(first(client), first(client, **small))
    traffic.accept(came)
    assert traffic.firing(first(client, **small)) == []
    assert [alarm["rule"] for alarm in (came, *traffic.firing(first(client)))] == ["jump", "jump"]


def test_a_same_size_edit_is_in_the_history_and_notifies_nobody_and_one_new_skill_fires(traffic):
    before, after = {"./AGENTS.md": "Use tabs."}, {"./AGENTS.md": "Use spaces."}
    assert traffic.firing(first(files=before), first(files=after)) == []
    (edit,) = (change["summary"] for change in traffic.json("alarms", "--changes"))
    assert (edit.split(), traffic.notifications()) == (["~", "instructions", "/work/project/AGENTS.md", "+0"], [])
    (alarm,) = traffic.firing(first(files=after, skills=["new"]))
    assert "1 new: new" in alarm["explanation"]


def test_it_resolves_when_the_leak_is_fixed_and_never_through_silence(traffic):
    traffic.firing(first(), first(files=LEAK, tags="batch=one"))
    traffic.now += 90 * 86400
    assert len(traffic.firing(first("pi"))) == 1
    assert traffic.firing(first(tags="batch=two")) == []
    assert traffic.notifications() == ["firing", "resolved"]
    assert [alarm["state"] for alarm in traffic.json("check", "--tag", "batch=one", expect=1)] == ["resolved"]
    assert traffic.json("check", "--tag", "batch=two") == traffic.json("check", "--since", f"@{traffic.now - 9}") == []
    traffic.cli("check", "--tag", "batch=typo", expect=2)


def test_captured_and_probed_requests_neither_set_nor_resolve_a_reference(traffic):
    traffic.end(traffic.begin(first(files=LEAK), source="capture"))
    assert traffic.firing(first()) == []
    traffic.send(first(files=LEAK))
    traffic.end(traffic.begin(first(), source="probe"))
    assert len(traffic.firing()) == 1


def test_across_restarts_and_a_dead_webhook_nothing_is_lost_and_nothing_is_sent_twice(scripted):
    with Receiver() as hook:
        hook.status = 500
        daemon = scripted(alarm={"every_seconds": 3600, "webhook": hook.url})
        until(lambda: daemon.metric("served_alarm_last_success_timestamp_seconds"))
        for request in (first(), first(files={"~/.claude/CLAUDE.md": prose(500)})):
            daemon.call(*request)
        assert daemon.api("alarms") == []
        daemon.restart(signal.SIGKILL)  # before the job was due
        until(lambda: hook.seen)
        hook.status = 200
        until(lambda: hook.taken)
        daemon.restart()
        assert daemon.metric("served_alarm_firing", rule="jump") == 1
        assert daemon.metric("served_preamble_reference_tokens") == daemon.api("alarms")[0]["reference_tokens"]
        daemon.cli("accept", 1)
        until(lambda: len(hook.taken) > 1)
    assert [(sent["version"], sent["status"]) for sent in hook.taken] == [("4", "firing"), ("4", "resolved")]
    assert hook.taken[0]["alerts"][0]["generatorURL"].endswith("/alarms/1")
    assert (daemon.log.count("first requests grew"), daemon.metric("served_alarm_firing")) == (1, 0)


def test_a_leaked_file_that_grows_again_is_a_second_notification_and_needs_its_own_accept(traffic):
    sizes = [{"~/.claude/CLAUDE.md": prose(tokens)} for tokens in (700, 1800)]
    (one,) = traffic.firing(first(), first(files=sizes[0]))
    (two,) = traffic.firing(first(files=sizes[1]))
    assert traffic.notifications() == ["firing", "firing", "resolved"]
    traffic.cli("accept", one["id"])
    assert [alarm["id"] for alarm in traffic.firing(first(files=sizes[1]))] == [two["id"]]


def test_accepting_an_upgrade_does_not_accept_a_leak_that_was_there_from_the_start(traffic):
    _, upgrade = traffic.firing(first(files=LEAK), first(files=LEAK, base_tokens=900))
    traffic.cli("accept", upgrade["id"])
    assert [alarm["rule"] for alarm in traffic.firing(first(files=LEAK, base_tokens=900))] == ["outside"]


def test_a_leak_fires_for_an_agent_that_starts_in_its_home(traffic):
    assert len(traffic.firing(first(directory="/home/bench"), first(directory="/home/bench", files=LEAK))) == 1


def test_an_untagged_project_file_is_missed_only_by_the_same_task(traffic):
    assert traffic.firing(first(files={"./AGENTS.md": "Be brief."}), first(task="Another.")) == []
    assert len(traffic.firing(first(), first())) == 1
    assert traffic.firing(first(files={"./AGENTS.md": "Be brief."})) == []


def test_a_word_in_a_file_cannot_turn_the_rest_of_it_into_environment(traffic):
    def sized(tokens):
        return first("claude-code", tags="task=a", files={"./CLAUDE.md": f"gitStatus is a helper.\n{prose(tokens)}"})

    assert len(traffic.firing(sized(10), sized(3000))) == 1


def test_check_keeps_the_configured_rules_and_passes_nothing_that_it_has_not_judged(traffic):
    traffic.config = type(traffic.config)(forbid_text=("MARKER_",))
    traffic.firing(first())
    number = traffic.begin(first(task="MARKER_1", tags="run=z"))
    traffic.cli("check", "--run", "z", expect=2)
    traffic.end(number)
    (alarm,) = traffic.json("check", "--run", "z", expect=1)
    assert traffic.firing(first(), first()) == []
    traffic.cli("accept", alarm["id"])
    assert (traffic.json("check", "--run", "z"), traffic.notifications()) == ([], ["firing", "resolved", "accepted"])


def test_three_changes_are_three_alarms_and_three_accepts_on_every_model_and_client(traffic):
    def batch(**keys):
        runs = [(client, model, task) for client in ("opencode", "claude-code") for model in "ab" for task in "xyz"]
        sent = (Run(client, model=model, task=f"Do the task {task}.", **keys) for client, model, task in runs)
        return traffic.firing(*(run.request() for run in sent))

    assert batch() == []
    keys = {}
    for change in ({"files": LEAK}, {"extra": {"temperature": 0.2}}, {}):
        keys |= change
        for model in "ab" if not change else "":
            traffic.launch(model, engine_build="newer")
        (alarm,) = batch(**keys)
        assert alarm["runs"] == 12
        traffic.accept(alarm)
        assert batch(**keys) == []
    assert set(traffic.verdicts()) == {"clean"}
    assert traffic.notifications() == ["firing", "accepted"] * 3


def test_an_upgrade_is_one_alarm_and_its_acceptance_reaches_a_model_that_runs_later(traffic):
    traffic.firing(first(model="a"), first(model="b", base_tokens=900))
    traffic.accept(*traffic.firing(first(model="a", version="2.0", base_tokens=700)))
    assert traffic.firing(*[first(model="b", version="2.0", base_tokens=2000) for _ in range(2)]) == []
    assert set(traffic.verdicts()) == {"clean"}


def test_accepting_a_file_for_one_client_does_not_let_it_leak_into_another_later(traffic):
    traffic.accept(*traffic.firing(first(), first("pi"), first(files=LEAK)))
    assert traffic.firing(first("pi")) == []
    assert [alarm["client"] for alarm in traffic.firing(first("pi", files=LEAK))] == ["pi"]


@pytest.mark.parametrize("accepted_after", [2, 5])
def test_skills_that_each_task_brings_are_asked_about_once(traffic, accepted_after):
    runs = [first("claude-code", task=f"Do the task {name}.", skills=[name, f"{name}-more"]) for name in "abcdefghijkl"]
    traffic.accept(*traffic.firing(*runs[:accepted_after]))
    assert traffic.firing(*runs[accepted_after:]) == []
    assert set(traffic.verdicts()) == {"clean"}
    assert len(traffic.firing(first("claude-code", task="Do the task l.", skills=["l", "l-more", "recipes"]))) == 1
