"""Whole Harbor jobs in Docker, by the commands in docs/containers.md. Opt in with scripts/test-harbor."""

import json
import tomllib
from types import SimpleNamespace

import pytest

from tests.conftest import hosted, journal, write_script
from tests.support import models
from tests.support.daemon import Daemon, scripted_engine
from tests.support.harbor import IMAGE, LATE_IMAGE, TASKS, Shell, blocks, solving, write_tasks

pytestmark = pytest.mark.harbor


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The page from top to bottom, and what served said on the way. The task `late` fails to start in the first job."""
    root = tmp_path_factory.mktemp("harbor")
    write_tasks(root / "tasks")
    terminus, rerun, claude_code, publish = blocks("sh")
    settings = tomllib.loads(*blocks("toml"))
    table = hosted(**settings.pop("models")["qwen"] | {"path": models.model()}, warm_start=False, slots=2)

    def state(batch):
        (row,) = daemon.json("report", f"batch={batch}")
        return SimpleNamespace(row=row, rerun=daemon.cli("report", f"batch={batch}", "--rerun").splitlines())

    with Daemon(root / "daemon", {"qwen": table}, engine=scripted_engine(root), **settings) as daemon:
        shell = Shell(root, daemon.config)
        write_script(daemon.directory, solving("terminus-2", solved={"add", "capital", "late"}))
        shell.run(terminus)
        first = state("b7")
        shell.run(f"docker tag {IMAGE} {LATE_IMAGE}")
        shell.run(rerun)
        again = state("b7")
        write_script(daemon.directory, solving("claude-code", solved={"add", "late"}))
        shell.run(claude_code)
        compared = shell.run(publish, expect=1)
        yield SimpleNamespace(daemon=daemon, shell=shell, first=first, again=again, b8=state("b8"), compared=compared)
    assert "Traceback" not in daemon.log, daemon.log


def figures(rate):
    assert 0 <= rate["low"] < rate["value"] < rate["high"] <= 1
    return pytest.approx(rate["value"], abs=1e-4), rate["tasks"], rate["trials"]


def test_the_pass_rate_is_harbors_mean_where_every_trial_started(recipe):
    assert figures(recipe.b8.row["pass_rate"]) == (recipe.shell.mean("b8"), 4, 4)
    assert recipe.shell.mean("b8") == 2 / 4
    assert (recipe.b8.row["unseen"], recipe.b8.row["unscored"]) == (0, 0)
    assert recipe.b8.row["endings"] == {"finished": 4}


def test_a_trial_that_never_reached_served_counts_as_0_though_harbor_leaves_it_out(recipe):
    assert recipe.shell.trials("b7")["late"]["agent_execution"] is None
    assert (recipe.first.row["unseen"], recipe.first.row["unscored"]) == (1, 0)
    assert figures(recipe.first.row["pass_rate"]) == (2 / 4, 4, 4)
    assert figures(recipe.first.row["clean_pass_rate"]) == (recipe.shell.mean("b7"), 3, 3)
    assert recipe.shell.mean("b7") == 2 / 3


def test_the_rerun_takes_only_that_task_and_gives_the_clean_rate_every_task(recipe):
    assert recipe.first.rerun == ["late"]
    assert list(recipe.shell.trials("b7-again")) == ["late"]
    assert figures(recipe.again.row["clean_pass_rate"]) == (3 / 4, 4, 4)
    assert recipe.again.rerun == []


def test_a_rerun_with_nothing_left_starts_no_job(recipe):
    recipe.shell.run(blocks("sh")[1].replace("b7", "b8"))
    assert not (recipe.shell.directory / "jobs/b8-again").exists()


def test_importing_a_job_again_changes_nothing(recipe):
    recipe.shell.run("served import jobs/b7 --tag batch=b7 --tag harbor=0.26")
    assert recipe.daemon.json("report", "batch=b7") == [recipe.again.row]


@pytest.mark.parametrize(("client", "jobs"), [("terminus-2", ["b7", "b7-again"]), ("claude-code", ["b8"])])
def test_each_run_has_its_trials_task_reward_and_token_counts(recipe, client, jobs):
    trials = {task: trial for job in jobs for task, trial in recipe.shell.trials(job).items()}
    runs = [run for run in recipe.daemon.json("runs", "--client", client) if run["requests"]]
    assert sorted(run["task"] for run in runs) == sorted(TASKS)
    for run in runs:
        trial = trials[run["task"]]
        assert run["reward"] == trial["verifier_result"]["rewards"]["reward"]
        assert run["prompt_tokens"] == trial["agent_result"]["n_input_tokens"]
        assert run["output_tokens"] == trial["agent_result"]["n_output_tokens"]
        assert TASKS[run["task"]][0] in recipe.daemon.cli("transcript", run["id"])


def test_compare_pairs_the_tasks(recipe):
    effect = recipe.daemon.json("compare", "batch=b7", "batch=b8", expect=1)["effect"]
    assert (effect["tasks"], effect["difference"]) == (4, pytest.approx(2 / 4 - 3 / 4))
    assert effect["low"] < 0 < effect["high"]
    assert "could be chance" in recipe.compared


def test_what_is_published_has_every_trial_and_no_prompt(recipe):
    manifest, table = ((recipe.shell.directory / name).read_text() for name in ("b7.json", "b7.md"))
    assert json.loads(manifest)
    trials = [trial["trial_name"] for job in ("b7", "b7-again") for trial in recipe.shell.trials(job).values()]
    assert [name for name in trials if name not in manifest] == []
    assert [instruction for instruction, _ in TASKS.values() if instruction in manifest] == []
    assert "75" in table


def test_the_models_limit_caps_both_agents_replies(recipe):
    assert {entry["body"].get("max_tokens") for entry in journal(recipe.daemon, "request")} == {16384}


def test_harbors_containers_have_no_name_for_the_host(recipe):
    hosts = [file.read_text() for file in recipe.shell.directory.glob("jobs/b8/*/verifier/hosts")]
    assert len(hosts) == len(TASKS)
    assert "host.docker.internal" not in "".join(hosts)
