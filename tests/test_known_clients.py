"""The ten known clients, from fixtures: each is named, and a leak is caught wherever it is put."""

import pytest

from tests.support.other_shapes import OPENINGS
from tests.support.shapes import CLIENTS, Run, prose

each_client = pytest.mark.parametrize("client", [*CLIENTS, *OPENINGS])
NOTES = f"\n{prose(300, 'notes')}.\n"


def opening(client, number, *, in_scaffold=False, beside=""):
    task, directory = prose(20 + 37 * number % 300, number) + "." + beside, f"/work/trial{number}"
    if client in OPENINGS:
        return OPENINGS[client](prose(400, client) + "." + NOTES * in_scaffold, task, directory)
    return Run(client, task=task, directory=directory, base_tokens=400 + 300 * in_scaffold).request()


@each_client
def test_a_leak_in_the_scaffold_is_caught_on_its_first_run(traffic, client):
    traffic.firing(*(opening(client, number, in_scaffold=number == 3) for number in (0, 0, 0, 1, 2, 3, 4)))
    assert traffic.verdicts() == ["clean"] * 5 + ["tainted", "clean"]
    assert {run["client"] for run in traffic.json("runs")} == {client}


@each_client
def test_a_leak_beside_a_task_that_was_run_before_is_caught_at_once(traffic, client):
    traffic.firing(*(opening(client, number) for number in range(4)), opening(client, 2, beside=NOTES))
    assert traffic.verdicts() == ["clean"] * 4 + ["tainted"]


@each_client
def test_a_leak_beside_new_tasks_taints_all_eight(traffic, client):
    traffic.firing(*(opening(client, number, beside=NOTES * (number >= 3)) for number in range(11)))
    assert traffic.verdicts() == ["clean"] * 3 + ["tainted"] * 8


def test_a_file_in_the_agents_own_package_is_no_leak(traffic):
    assert traffic.firing(Run(files={"/opt/agent/node_modules/agent/docs/RULES.md": "Be brief."}).request()) == []
