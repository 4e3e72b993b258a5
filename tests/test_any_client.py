"""Clients that served has never seen: their files are named, their tasks are learned, and they are told apart."""

import hashlib

import pytest

from served.prompt.labelled import directory_in, labelled
from served.prompt.sections import Section
from tests.conftest import hosted
from tests.support.shapes import prose

SCAFFOLD, RULES = prose(400, "scaffold"), prose(300, "rules")
LIBRARY = {"user-agent": "OpenAI/Python 2.8.0"}


def opening(number, *, before="", beside="", after="", system=None, headers=LIBRARY, tags=None):
    """One user message, in which a task, a host's name and a listing vary."""
    name = hashlib.sha256(str(number).encode()).hexdigest()
    listing = "\n".join(f"src/{name[n % 50 : n % 50 + 9]}{n}.py" for n in range(3 + number * 37 % 90))
    text = (
        f"{SCAFFOLD}.\n{before}\nYour job:\n{prose(20 + number * 53 % 400, number)}.\n{beside}\n"
        f"How to work:\n{RULES}.\n{after}\nHost: box-{name[:12]}\nFiles:\n{listing}\n"
    )
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
    return f"/t/{tags or f'run=r{number}'}/v1/chat/completions", {"model": "m", "messages": messages}, headers


def verdicts(traffic, numbers):
    return [traffic.verdict(f"r{number}") for number in numbers]


@pytest.mark.parametrize(
    "text",
    [
        '<file path="/home/a/.tool/RULES.md">\nBe brief.\n</file>',
        "--- Context from: /home/a/.tool/RULES.md ---\nBe brief.\n--- End of Context from: /home/a/.tool/RULES.md ---",
        "## /home/a/.tool/RULES.md\nBe brief.",
        "Instructions from: /home/a/.tool/RULES.md\nBe brief.",
        "/home/a/.tool/RULES.md\n```\nBe brief.\n```",
    ],
)
@pytest.mark.parametrize("is_system", [True, False])
def test_a_file_is_named_however_its_path_marks_it(text, is_system):
    whole = f"Work well.\n{text}"
    sections = labelled(whole, Section("base", "system prompt"), is_system=is_system)
    assert "".join(section.text for section in sections) == whole
    assert [(s.path, "Be brief." in s.text) for s in sections if s.kind == "instructions"] == [
        ("/home/a/.tool/RULES.md", True)
    ]


def test_a_path_in_an_example_of_a_tool_call_is_no_file():
    text = "Like this:\n[call: read_file for file_path '/some/notes.txt']\nThen go on."
    assert [section.kind for section in labelled(text, Section("base", ""), is_system=True)] == ["base"]


@pytest.mark.parametrize("text", ["Working directory: /srv/a b", "<cwd>/srv/a</cwd>", "The project root is `/srv/a`."])
def test_the_working_directory_is_found(text):
    assert directory_in(text) == "/srv/a"


def test_tasks_hosts_and_listings_raise_nothing_and_the_early_runs_are_judged_once_that_is_known(traffic):
    assert traffic.firing(opening(0), opening(1)) == []
    assert verdicts(traffic, [0, 1]) == ["not_checked"] * 2
    assert traffic.firing(*(opening(n, tags=f"run=r{n},half={n % 2}") for n in range(2, 60))) == []
    assert set(verdicts(traffic, range(60))) == {"clean"}
    assert traffic.differences("half=0", "half=1") == []


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_leak_in_the_scaffold_fires_on_its_first_run_is_never_learned_and_is_not_quoted(traffic, place):
    leak = prose(200, "leak") + "."
    traffic.firing(*map(opening, range(4)))
    (alarm,) = traffic.firing(opening(4, **{place: leak}))
    assert "text with no name in the last user message, near line" in alarm["explanation"]
    assert leak[:30] not in alarm["explanation"]
    assert len(traffic.firing(*(opening(n, **{place: leak}) for n in range(5, 25)))) == 1
    assert verdicts(traffic, [3, 4, 24]) == ["clean", "tainted", "tainted"]


def test_a_leak_beside_the_task_fires_when_it_has_stayed_and_taints_the_runs_that_had_it(traffic):
    traffic.firing(*map(opening, range(4)))
    assert len(traffic.firing(*(opening(n, beside=prose(200, "leak") + ".") for n in (4, 5, 6)))) == 1
    assert verdicts(traffic, range(3, 7)) == ["clean", "tainted", "tainted", "tainted"]


@pytest.mark.parametrize("start", [0, 4])
def test_slow_creep_is_not_learned(traffic, start):
    notes = [prose(30, f"note {n}") + "." for n in range(20)]
    assert traffic.firing(*(opening(n, after="\n".join(notes[: max(0, n - start)])) for n in range(20)))
    assert traffic.verdict("r19") == "tainted"


def test_two_programs_behind_one_library_are_two_series(traffic):
    def other(number):
        messages = [
            {"role": "system", "content": prose(500, "other") + "."},
            {"role": "user", "content": prose(30, number)},
        ]
        return "/v1/chat/completions", {"model": "m", "messages": messages}, LIBRARY

    ours = (opening(n, system="You solve puzzles. Be exact about it.") for n in range(4))
    assert traffic.firing(*(each for n, request in enumerate(ours) for each in (request, other(n)))) == []
    assert [run["client"] for run in traffic.json("runs")] == ["openai-python", "openai-python-2"] * 4


def test_a_session_header_names_the_run_and_a_tag_names_the_client(traffic):
    in_flight = [
        traffic.begin(opening(0, tags="client=mine", headers=LIBRARY | {"x-session-id": f"trial{n}"})) for n in (1, 2)
    ]
    for number in in_flight:
        traffic.end(number)
    assert [(run["id"], run["client"], run["kinds"]) for run in traffic.json("runs")] == [
        ("trial1", "mine", {"first": 1}),
        ("trial2", "mine", {"first": 1}),
    ]


def test_a_client_that_the_config_describes_is_judged_from_its_first_run(scripted):
    table = {"prompt_contains": ["Your job:"], "session_header": "X-Mine", "task_starts": "Your job:"}
    daemon = scripted(tables={"m": hosted(warm_start=False)}, clients={"mine": table | {"task_ends": "How to work:"}})
    daemon.call(*opening(0, tags="a=b", headers={"x-mine": "one"}))
    assert daemon.json("check", "--run", "one") == []
    daemon.call(*opening(0, tags="a=b", headers={"x-mine": "two"}, before=prose(200)))
    (alarm,) = daemon.json("check", "--run", "two", expect=1)
    assert (alarm["rule"], [run["client"] for run in daemon.json("runs")]) == ("jump", ["mine", "mine"])
