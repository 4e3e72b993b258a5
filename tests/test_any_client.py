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


def test_tasks_hosts_and_listings_raise_nothing(traffic):
    assert traffic.firing(opening(0), opening(1)) == []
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


def test_a_leak_beside_the_task_fires_when_it_has_stayed_through_eight_tasks_and_taints_them_all(traffic):
    leaky = [opening(n, beside=prose(200, "leak") + ".") for n in range(4, 13)]
    assert traffic.firing(*map(opening, range(4)), *leaky[:7]) == []
    assert [alarm["runs"] for alarm in traffic.firing(*leaky[7:])] == [9]
    assert verdicts(traffic, range(3, 13)) == ["clean"] + ["tainted"] * 9


@pytest.mark.parametrize("tags", ["run=again", "run=again,task=t2"])
def test_a_leak_beside_a_task_that_was_run_before_fires_at_once(traffic, tags):
    traffic.firing(*(opening(n, tags=f"run=r{n},task=t{n}") for n in range(4)))
    assert len(traffic.firing(opening(2, beside=prose(200, "leak") + ".", tags=tags))) == 1
    assert traffic.json("manifest", "again")["compared_with"] == {"run": "r2", "same_task": True}
    assert traffic.json("manifest", "r3")["compared_with"] == {"run": "r0", "same_task": False}
    assert traffic.json("manifest", "r0")["compared_with"] is None


def test_a_listing_that_triples_under_one_task_tag_fires(traffic):
    traffic.firing(*(opening(n, tags=f"run=r{n},task=t{n}") for n in range(4)))
    path, body, headers = opening(2, tags="run=again,task=t2")
    body["messages"][0]["content"] += "".join(f"vendor/module{n}.py\n" for n in range(400))
    assert len(traffic.firing((path, body, headers))) == 1


def test_a_smoke_test_counts_once_and_a_template_that_a_few_tasks_share_is_task(traffic):
    smoke = (opening(0, tags=f"run=smoke{n}") for n in range(5))
    shared = (opening(n, beside=prose(250, "template") + ".") for n in range(1, 7))
    assert traffic.firing(*smoke, *shared, *map(opening, range(7, 12))) == []
    assert {run["verdict"] for run in traffic.json("runs")} == {"clean"}


@pytest.mark.parametrize(("third", "expected"), [("own", "clean"), ("second", "tainted")])
def test_a_system_prompt_that_differs_at_the_second_task_is_judged_at_the_third(traffic, third, expected):
    traffic.firing(*(opening(n, system=f"Be exact.\n{prose(300, text)}") for n, text in enumerate(("first", "second"))))
    assert verdicts(traffic, [0, 1]) == ["clean", "not_checked"]
    traffic.firing(opening(2, system=f"Be exact.\n{prose(300, third)}"))
    assert verdicts(traffic, range(3)) == ["clean", expected, expected]


def test_text_at_both_ends_of_a_system_prompt_makes_no_other_client(traffic):
    system = "You solve puzzles. Be exact about it."
    traffic.firing(*(opening(n, system=system) for n in range(4)))
    traffic.firing(opening(4, system=f"{prose(300, 'one')} {system} {prose(300, 'two')}"))
    assert traffic.json("manifest", "r4")["client"] == "openai-python"
    assert verdicts(traffic, [3, 4]) == ["clean", "tainted"]


@pytest.mark.parametrize("start", [0, 4])
def test_slow_creep_is_not_learned(traffic, start):
    notes = [prose(30, f"note {n}") + "." for n in range(20)]
    assert traffic.firing(*(opening(n, after="\n".join(notes[: max(0, n - start)])) for n in range(20)))
    assert traffic.verdict("r19") == "tainted"


def test_two_programs_behind_one_library_are_one_series_and_the_alarm_suggests_a_tag(traffic):
    def other(number):
        messages = [
            {"role": "system", "content": prose(500, "other") + "."},
            {"role": "user", "content": prose(30, -1 - number)},
        ]
        return "/v1/chat/completions", {"model": "m", "messages": messages}, LIBRARY

    ours = (opening(n, system="You solve puzzles. Be exact about it.") for n in range(4))
    (alarm,) = traffic.firing(*(each for n, request in enumerate(ours) for each in (request, other(n))))
    assert "give each its own `client` tag" in alarm["explanation"]
    assert verdicts(traffic, range(4)) == ["clean"] * 4


def test_a_client_tag_does_not_take_the_librarys_version(traffic):
    traffic.send(opening(0, tags="run=r,client=mine"))
    assert traffic.json("manifest", "r")["client_version"] is None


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
