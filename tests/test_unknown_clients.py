"""Real clients that served has no class for, on one daemon with one URL. Opt in with scripts/test-agents."""

import pytest

from tests.conftest import hosted, write_script
from tests.support import models
from tests.support.shapes import prose
from tests.support.unknown_agents import PERSONAL_FILES, run_unknown_agent, steps

pytestmark = pytest.mark.agents

TASKS = (
    "Rename the parser's flag.",
    "Why does the build take so long? Find out and say.",
    "Add a test for the cache.",
    "The importer loses the last row of a file that ends without a newline. Fix that, and note it in the changelog.",
    "Make the logs quieter.",
)


@pytest.fixture
def daemon(scripted):
    """One for each client, since gptme and OpenHands have the same User-Agent."""
    table = hosted(models.model(), context=131072, warm_start=False, slots=3, pin=True)  # some ask for a temperature
    return scripted({}, {"m": table})


@pytest.mark.parametrize("client", PERSONAL_FILES)
def test_each_trial_is_a_run_and_only_the_one_with_a_personal_file_is_tainted(daemon, tmp_path_factory, client):
    write_script(daemon.directory, {"steps": steps(client)})
    for number in range(len(TASKS)):
        home = tmp_path_factory.mktemp("home")
        project, is_leaky = home / f"trial{number}", number == 4
        # These put the personal file with the project's and name neither, so it shows at once only on an earlier task.
        number = 1 if is_leaky and client in ("continue", "openhands") else number
        project.mkdir()
        (project / "AGENTS.md").write_text(prose(280 + 10 * number, f"{client} {number}"))
        files = {PERSONAL_FILES[client]: prose(300, "personal")} if is_leaky else {}
        run_unknown_agent(client, daemon.url, home, project, TASKS[number], files)

    runs = daemon.json("runs")
    assert len({run["client"] for run in runs}) == 1
    assert [run["kinds"].get("turn") for run in runs] == [1] * 5, [run["kinds"] for run in runs]
    assert [run["verdict"] for run in runs] == ["clean"] * 4 + ["tainted"], daemon.cli("runs")
