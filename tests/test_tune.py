"""`served tune`: what it replays, what it tries, and what it writes."""

import json

import pytest

from served.errors import ServedError
from served.tune.apply import apply_keys
from served.tune.search import Setup, candidates, is_better, most_promising, predicted_seconds
from served.tune.workload import Workload, trials_at_once
from tests.conftest import hosted
from tests.support import models
from tests.support.daemon import run_served
from tests.support.shapes import Run


def test_it_replays_recorded_turns_always_tries_no_drafting_and_applies_the_winner_with_comments_kept(serve):
    daemon, run = serve({"m": hosted(models.model(width=64), mtp="on")}), Run("claude-code", base_tokens=50, tools=1)
    for _ in range(4):
        daemon.call(*run.request(max_tokens=24))
        run.turn()
    assert b"has m loaded" in run_served("tune", "m", "-c", daemon.config, expect=2).stderr
    daemon.stop()
    daemon.config.write_text(
        f'state_dir = "state"\nlisten = "127.0.0.1:0"\n\n# Mine.\n[models.m]\npath = "{models.model(width=64)}"\n'
        'device = "cpu"\ncontext = 2048\nmtp = "on"  # to be tuned\nengine_args = ["--threads", "1"]\n'
    )
    report = json.loads(daemon.cli("tune", "m", "--budget", 0.001, "--json", "--apply"))
    configured, without = report["trials"]
    assert (report["workload"], report["trials_at_once"]) == ("4 turns of 1 recorded runs", 1)
    assert (configured["setting"], without["setting"]) == ("slots 4, drafting 3", "slots 4, no drafting")
    assert (configured["decode"]["samples"], bool(configured["acceptance"]), without["acceptance"]) == (4, True, None)
    text = daemon.config.read_text()
    assert f'mtp = "{report["config"]["mtp"]}"  # to be tuned' in text
    assert ("# Mine.\n[models.m]" in text, "slots" in text) == (True, False)
    daemon.cli("doctor")


def test_apply_keeps_comments_and_changes_no_other_model(tmp_path):
    (file := tmp_path / "served.toml").write_text(text := '[models.a]\npath = "a.gguf"  # mine\nslots = 1  # few\n')
    apply_keys(file, "a", {"slots": 3, "lookup": True})
    assert file.read_text() == text.replace("slots = 1", "slots = 3") + "lookup = true\n"
    file.write_text(text := f'{text}[models.long]\nextends = "a"\n')
    with pytest.raises(ServedError, match="long extends a"):
        apply_keys(file, "a", {"slots": 3})
    assert file.read_text() == text


def test_each_setting_is_tried_once_before_any_is_tried_again_and_then_they_are_combined():
    best = Setup(1, False, 3, None, None)
    untried, tried = [setup for setup in candidates(best, 4, has_drafter=True) if setup != best], [best]
    for _ in range(5):
        tried.append(untried.pop(untried.index(most_promising(untried, tried, best))))
    assert [len({setup[n] for setup in tried}) for n in range(5)] == [2] * 5
    assert most_promising(untried, tried, tried[2]._replace(slots=4, lookup=True))[:2] == (4, True)


def test_the_concurrency_is_the_ledgers_and_the_prediction_allows_for_the_agents_own_time():
    assert trials_at_once([(0, 10), (10, 20), (500, 510)]) == 1
    assert trials_at_once([(0, 100), (0, 90), (1, 100), (2, 130)]) == 4
    busy = Workload("", [], 4, computed_tokens=10_000, output_tokens=9000)
    assert predicted_seconds(busy, 4, 1000, 100) == 100
    assert predicted_seconds(busy._replace(agent_seconds=1900), 1, 1000, 100) == 500


@pytest.mark.parametrize(("times", "better"), [((90, 91, 89), True), ((99, 99, 99), False), ((50, 150, 70), False)])
def test_a_set_up_is_kept_only_for_a_gain_above_the_noise(times, better):
    assert is_better(times, (100, 101, 99)) is better
