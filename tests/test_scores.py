"""From scores to a result: import, void, report, rerun, compare and the batch's manifest."""

import csv
import io
import json

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from served import logs
from served.cli import cli
from served.errors import ServedError
from served.ledger import facts
from served.ledger.verify import first_problem
from tests.support.shapes import Run, prose


@pytest.fixture
def served(traffic, monkeypatch):
    """Runs a command in this process, and returns what it printed."""
    monkeypatch.setattr(logs, "start", lambda: None)

    def run(*words, expect=0):
        done = CliRunner().invoke(
            cli, [*map(str, words), "--state-dir", traffic.ledger.state_dir], catch_exceptions=False
        )
        assert done.exit_code == expect, done.output
        return json.loads(done.stdout) if "--json" in words else done.stdout

    return run


def trial(job, name, reward, *, error=None, tokens=100, **trajectory):
    result = {
        "id": f"{job.name}-{name}",
        "trial_name": name,
        "task_name": name.partition("__")[0],
        "started_at": "2030-03-17T17:46:40Z",
        "agent_info": {"name": "agent", "model_info": {"name": "m"}},
        "agent_result": {"n_input_tokens": tokens},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": error and {"exception_type": error},
    }
    (job / name / "agent").mkdir(parents=True)
    (job / name / "result.json").write_text(json.dumps(result))
    if trajectory:
        (job / name / "agent/trajectory.json").write_text(json.dumps(trajectory))


def attempt(traffic, session, batch="b7", seconds=10, calls=(), **keys):
    run = Run(tags=f"batch={batch}", session=session, task=f"Do {session.partition('__')[0]} as it says.", **keys)
    traffic.send(run.request(), prompt=900, duration_seconds=seconds, stop_reason="end", calls=calls)


@pytest.fixture
def job(traffic, tmp_path):
    """Four trials: two pass, one of them tainted; one times out; one never starts."""
    folder = tmp_path / "b7"
    attempt(traffic, "a__1__agent")
    attempt(traffic, "ses_own", files={"~/.claude/CLAUDE.md": "A SECRET NOTE"})
    attempt(traffic, "other", calls=(("call-77", "bash"),))
    trial(folder, "a__1", 1)
    trial(folder, "b__1", 1, session_id="ses_own")
    trial(folder, "c__1", 0, error="AgentTimeoutError", steps=[{"tool_calls": [{"tool_call_id": "call-77"}]}])
    trial(folder, "d__1", None, error="RuntimeError", tokens=None)
    return folder


def test_every_trial_of_a_job_is_accounted_for_and_importing_twice_changes_nothing(traffic, served, job):
    assert served("import", job, "--tag", "harbor=0.26", "--json")["unseen"] == ["d__1"]
    head = facts.head(traffic.ledger)
    assert served("import", job, "--json")["already_known"] == 4
    assert facts.head(traffic.ledger) == head
    (row,) = served("report", "batch=b7", "--json")
    assert [row["pass_rate"][key] for key in ("value", "tasks", "trials")] == [0.5, 4, 4]
    assert [row["clean_pass_rate"][key] for key in ("value", "trials")] == [0.5, 2]
    assert (row["unseen"], row["unscored"], row["endings"]) == (1, 0, {"finished": 2, "timed_out": 1})
    assert "The clean rate leaves out 1 that never reached served, 1 tainted." in served("report", "batch=b7")
    runs = served("runs", "--tag", "harbor=0.26", "--json")
    assert sorted((run["task"], run["reward"], run["verdict"]) for run in runs) == [
        ("a", 1, "clean"),
        ("b", 1, "tainted"),
        ("c", 0, "clean"),
        ("d", 0, "not_checked"),
    ]
    assert "it never reached served (RuntimeError)" in served("check", "--run", "d__1", expect=2)
    served("rebuild")
    assert served("report", "batch=b7", "--json") == [row]
    assert first_problem(traffic.ledger) is None


def test_after_a_rerun_the_clean_rate_has_every_task(traffic, served, job, tmp_path):
    served("import", job)
    assert served("report", "batch=b7", "--rerun") == "b\nd\n"
    for task in "bd":
        attempt(traffic, f"{task}__2__agent")
        trial(tmp_path / "again", f"{task}__2", 1)
    served("import", tmp_path / "again")
    (row,) = served("report", "batch=b7", "--json")
    assert [row["clean_pass_rate"][key] for key in ("value", "tasks")] == [0.75, 4]
    assert served("report", "batch=b7", "--rerun") == ""


def test_a_trial_whose_ids_fit_no_run_or_another_trials_too_is_reported_and_not_guessed(traffic, served, tmp_path):
    attempt(traffic, "shared")
    for name, session in (("a__1", "shared"), ("b__1", "shared"), ("c__1", "unknown")):
        trial(tmp_path / "job", name, 1, session_id=session)
    assert served("import", tmp_path / "job", "--tag", "batch=b7", "--json")["unmatched"] == ["a__1", "b__1", "c__1"]
    assert [run["reward"] for run in served("runs", "--verdict", "clean", "--json")] == [None]


def test_a_later_score_replaces_an_earlier_and_a_scored_run_is_closed(traffic, served):
    run = Run("pi", tags="run=r,batch=b")
    traffic.send(run.request())
    served("score", "r", "1", "--task", "sort")
    assert served("score", "r", "-0.5", "--timed-out", "--json")["ending"] == "timed_out"
    (listed,) = served("manifest", "batch=b", "--json")["trials"]
    assert (listed["task"], listed["reward"], listed["earlier_rewards"]) == ("sort", -0.5, [1])
    traffic.send(run.request())
    assert [(each["id"], each["reward"]) for each in served("runs", "--json")] == [("r.1", -0.5), ("r.2", None)]


def test_a_void_run_stays_in_the_pass_rate_and_on_the_record(served, job):
    served("import", job)
    for name in ("run-2", "d__1"):
        served("void", name, "--why", "The disk was full.")
    served("check", "--tag", "batch=b7")
    (row,) = served("report", "batch=b7", "--json")
    assert (row["void"], row["pass_rate"]["trials"]) == (2, 4)
    assert [each["why"] for each in served("manifest", "run-2", "--json")["decisions"]] == ["The disk was full."]
    served("void", "run-2", "--withdraw")
    served("check", "--tag", "batch=b7", expect=1)


def test_a_run_that_waited_and_then_timed_out_is_tainted(traffic, served):
    traffic.send(Run(tags="run=r").request(), queue_seconds=90, duration_seconds=100)
    assert served("score", "r", "0", "--timed-out", "--json")["verdict"] == "tainted"


def test_the_batchs_manifest_has_the_head_and_no_text_of_a_prompt(traffic, served, job):
    traffic.config = replace(traffic.config, forbid_text=("SECRET NOTE",))
    attempt(traffic, "late", files={"./AGENTS.md": "A SECRET NOTE"})
    served("import", job)
    text = served("manifest", "batch=b7")
    assert [words for words in ("SECRET", "as it says", "CLAUDE.md", prose(8, "opencode")) if words in text] == []
    assert json.loads(text)["head"] == facts.head_text(traffic.ledger)
    assert len(json.loads(text)["trials"]) == 5


@pytest.mark.parametrize(
    "text",
    [
        "run,reward,task\na,1,x\nb,0.5,y\nc,0,z\n",
        "\ufeffResults of b7;;\r\n;;\r\nTask;Run ;REWARD\r\nx;a;1\r\ny;b;0,5\r\n;;\r\nz;c;0",
        'run\treward\ttask\tnote\na\tTRUE\tx\n"b"\t50%\ty\t"two\nlines"\nc\t0.0\tz\n',
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(traffic, served, tmp_path, text):
    traffic.firing(*(Run(tags=f"batch=b,run={name}").request() for name in "ab"))
    (tmp_path / "scores.csv").write_bytes(text.encode())
    assert served("import", tmp_path / "scores.csv", "--json")["unseen"] == ["c"]
    runs = served("runs", "--tag", "batch=b", "--json")
    assert sorted((run["id"], run["reward"], run["task"]) for run in runs) == [
        ("a", 1, "x"),
        ("b", 0.5, "y"),
        ("c", 0, "z"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"run,reward\na,1\nb,passed\n", "row 3: the reward 'passed' is not a number"),
        (b"run,reward\na,1\nb,\n", "row 3: the reward '' is not a number"),
        (b"run,reward\na,1\nb,nan\n", "row 3"),
        (b"run,reward\na,1\nb,0,5\n", "row 3: it has more cells"),
        (b"run,reward\na,1\na,0\n", "row 3: row 2 gives this run another reward"),
        (b"run,reward\na,1\nTotal,1\n", "row 3: 'Total' looks like a sum"),
        (b"run;reward\na;1,000\n", "decimals or thousands"),
        (b"name,score\na,1\n", "no header row"),
        ("run,reward\na,1\n".encode("utf-16"), "not UTF-8"),
        (b"run,reward\ntypo,1\n", "no row of"),
    ],
)
def test_a_bad_row_refuses_the_whole_file(traffic, served, tmp_path, text, words):
    traffic.firing(*(Run(tags=f"run={name}").request() for name in "ab"))
    (tmp_path / "scores.csv").write_bytes(text)
    with pytest.raises(ServedError, match=words):
        served("import", tmp_path / "scores.csv")
    assert facts.scores(traffic.ledger) == []


def two_batches(traffic, served, tmp_path, *tags):
    """b8 has MTP, takes half as long, and solves 12 more of 30 tasks. Each has a task of its own too."""
    for batch, solved, seconds in (("b7", 10, 10), ("b8", 22, 5)):
        traffic.launch(mtp=batch == "b8")
        for number, task in enumerate([*(f"t{n}" for n in range(30)), f"only-{batch}"]):
            attempt(traffic, f"{task}__{batch}__agent", batch, seconds)
            trial(tmp_path / batch, f"{task}__{batch}", float(number < solved))
        served("import", tmp_path / batch, *(f"--tag={key}={batch}" for key in tags))
    assert "the effect is not known" in served("compare", "batch=b7", "batch=b8", expect=int(bool(tags)))
    served("accept", 1)


def test_compare_gives_the_effect_and_the_ratios_paired_by_task(traffic, served, tmp_path):
    two_batches(traffic, served, tmp_path)
    found = served("compare", "batch=b7", "batch=b8", "--json")
    assert (found["effect"]["tasks"], found["effect"]["difference"]) == (30, pytest.approx(0.4))
    assert (found["wall_ratio"]["value"], found["output_ratio"]["value"]) == pytest.approx((0.5, 1))
    assert (found["only_a"], found["only_b"]) == (["only-b7"], ["only-b8"])
    assert served("compare", "batch=b7", "batch=b8").startswith(
        "batch=b8 against batch=b7, paired on 30 tasks: +40.0 points (95%: +20.1 to +59.9). "
        "That is unlikely to be chance.\n  One variable differs: mtp, false to true.\n"
    )


def test_with_two_variables_changed_compare_credits_neither(traffic, served, tmp_path):
    two_batches(traffic, served, tmp_path, "image")
    assert "2 variables differ, so none can be credited: mtp, tag image." in served(
        "compare", "batch=b7", "batch=b8", expect=1
    )


def test_what_a_client_varies_in_some_runs_is_no_difference(traffic):
    for batch, varies in (("a", False), ("a", True), ("b", False), ("b", False)):
        run = Run(tags=f"batch={batch}")
        traffic.firing(run.request(), run.turn().request(**{"reasoning_effort": "low"} if varies else {}))
    assert traffic.differences("batch=a", "batch=b") == []


def test_a_name_stays_text_in_markdown_and_a_rate_has_columns_in_csv(traffic, served):
    traffic.send(Run(tags="run=r,note=a|<b>*c*").request())
    served("score", "r", 1)
    assert "| a\\|\\<b\\>\\*c\\* | 100.0% (2.5% to 100.0%) |" in served(
        "report", "--by", "note", "--format", "markdown"
    )
    (row,) = csv.DictReader(io.StringIO(served("report", "--format", "csv")))
    assert (row["pass_rate"], row["pass_rate_trials"]) == ("1.0", "1")


def test_selections_take_a_verdict_and_an_ending_and_refuse_what_no_request_has(served, job):
    served("import", job)
    assert [row["runs"] for row in served("report", "verdict=tainted", "--json")] == [1]
    assert [run["task"] for run in served("runs", "--ending", "timed_out", "--json")] == ["c"]
    for text, words in (("verdict=dirty", "there is no verdict"), ("bacth=b7", "no request has a tag 'bacth'")):
        with pytest.raises(ServedError, match=words):
            served("report", text)


def test_a_score_goes_through_the_api(shared):
    shared.chat(tags="run=scored")
    assert shared.api("score/scored?reward=0.25&task=sort", b"")["reward"] == 0.25
    assert shared.call("/api/score/scored?reward=1", b"").status == 401
    admin = {"authorization": f"Bearer {shared.token}"}
    paths = ("scored?reward=much", "scored", "nobody?reward=1")
    assert [shared.call(f"/api/score/{path}", b"", admin).status for path in paths] == [400, 400, 404]
    assert shared.json("score", "scored", 1, "--url", shared.url, "--token", shared.token)["task"] == "sort"
