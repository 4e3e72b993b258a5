"""Real clients that served has no class for, on one daemon with one URL. Opt in with scripts/test-agents."""

import pytest

from tests.conftest import hosted, write_script
from tests.support import models
from tests.support.daemon import Daemon, scripted_engine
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


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("unknown")
    table = hosted(models.model(), context=131072, warm_start=False, slots=3, pin=True)  # some ask for a temperature
    with Daemon(root / "daemon", {"m": table}, engine=scripted_engine(root)) as daemon:
        yield daemon


@pytest.mark.parametrize("client", PERSONAL_FILES)
def test_each_trial_is_a_run_and_only_the_one_with_a_personal_file_is_tainted(daemon, tmp_path_factory, client):
    write_script(daemon.directory, {"steps": steps(client)})
    earlier = {run["id"] for run in daemon.api("runs?limit=10000")}
    for number in range(len(TASKS)):
        home = tmp_path_factory.mktemp("home")
        project, is_leaky = home / f"trial{number}", number == 4
        # These put the personal file with the project's and name neither, so it shows at once only on an earlier task.
        number = 1 if is_leaky and client in ("continue", "openhands") else number
        project.mkdir()
        (project / "AGENTS.md").write_text(prose(280 + 10 * number, f"{client} {number}"))
        files = {PERSONAL_FILES[client]: prose(300, "personal")} if is_leaky else {}
        run_unknown_agent(client, daemon.url, home, project, TASKS[number], files)

    names = {run["client"] for run in daemon.json("runs") if run["id"] not in earlier}
    assert len(names) == 1, names  # served chooses the name
    runs = daemon.json("runs", "--client", *names)
    assert [run["kinds"].get("turn") for run in runs] == [1] * 5, [run["kinds"] for run in runs]
    assert [run["verdict"] for run in runs] == ["clean"] * 4 + ["tainted"], daemon.cli("runs")
