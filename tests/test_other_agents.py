"""Agents of other designs: with a memory, a simulated user, a scratchpad, examples, or tools for each task."""

import random

import pytest

from served.records import ReplyText, ToolCall
from served.reports.alarms import listed_alarms
from tests.support.shapes import Run

WORDS = ["".join(random.Random(n).choices("abcdefghiklmnoprstuw", k=3 + n % 6)) for n in range(4000)]


def sentences(seed, count=6):
    choose = random.Random(str(seed)).choices
    return " ".join(" ".join(choose(WORDS, k=10)).capitalize() + "." for _ in range(count))


def system_says(text):
    return {"role": "system", "content": text}


def user_says(text):
    return {"role": "user", "content": text}


def assistant_says(text):
    return {"role": "assistant", "content": text}


def tools(*names):
    return [{"type": "function", "function": {"name": name, "description": sentences(name, 2)}} for name in names]


SYSTEM, TOOLS, LEAK = sentences("system", 40), tools("bash", "finish"), "\n" + sentences("leak", 60)


def ask(traffic, messages, reply="ok", call=None, outcome="ok", tags="", **body):
    """Returns the reply as a message."""
    path = f"/t/{tags}" * bool(tags) + "/v1/chat/completions"
    said = ReplyText(reasoning="", text=reply, tool_calls=(ToolCall(*call),) if call else ())
    request = path, {"model": "m", "messages": list(messages), **body}, {"user-agent": "OpenAI/Python 1.99.0"}
    traffic.send(request, outcome, said=said if outcome == "ok" else None, calls=(call[:2],) if call else ())
    return assistant_says(reply)


def task(i):
    return sentences(f"task{i}", 8)


def run(traffic, i, system=SYSTEM, extra="", **k):
    history = [system_says(system), user_says(task(i) + extra)]
    for j in range(2):
        history += [ask(traffic, history, sentences((i, j, traffic.now), 4), **k), user_says(sentences((i, j, "o"), 3))]
    return history[-2]["content"]


def kinds(traffic):
    return [kind for _, kind in traffic.placed()]


@pytest.mark.parametrize("tags", ["", "run=r3"])
def test_a_memory_of_the_last_trial_hides_no_leak(traffic, tags):
    for i in range(4):
        last = run(traffic, i, tools=TOOLS, tags=tags * (i == 3))
    run(traffic, 4, SYSTEM + "\nMemory:\n" + last + LEAK, tools=TOOLS, tags=tags)
    assert "tainted" in traffic.verdicts()


def test_another_task_under_the_tag_is_no_retry_of_a_failure(traffic):
    history = [system_says(SYSTEM), user_says(task(0))]
    history += [ask(traffic, history, sentences(1), tags="run=a"), user_says("output")]
    ask(traffic, history, outcome="failed", tags="run=a")
    assert traffic.verdicts() == ["tainted"]
    traffic.now += 600
    run(traffic, 7, tags="run=a")  # another task, from scratch
    assert traffic.verdicts()[0] == "tainted"


def test_a_task_that_names_an_earlier_runs_last_command_is_no_subagent(traffic):
    for i in range(3):
        run(traffic, i, tools=TOOLS)
    ask(
        traffic,
        [system_says(SYSTEM), user_says(task(3))],
        "",
        call=("c1", "bash", '{"command":"python -said pytest tests/unit -x"}'),
        tools=TOOLS,
    )
    run(traffic, 4, SYSTEM + LEAK, " Check with python -said pytest tests/unit -x.", tools=TOOLS)
    assert traffic.verdicts() == ["clean"] * 4 + ["tainted"]


def simulated(traffic, i, system=SYSTEM, user_tags="", agent_tags=""):
    users, history = (
        [system_says(sentences("sim", 12) + "\nInstruction: " + task(i)), user_says("Hi! How can I help you today?")],
        [system_says(system)],
    )
    for n in range(3):
        users.append(said := ask(traffic, users, sentences((i, n, "u"), 2), tags=user_tags))
        history.append(user_says(said["content"]))
        history.append(said := ask(traffic, history, sentences((i, n), 2), tools=TOOLS, tags=agent_tags))
        users.append(user_says(said["content"]))


@pytest.mark.parametrize("labelled", [False, True])
def test_a_simulated_user_taints_nothing(traffic, labelled):
    for i in range(5):
        simulated(traffic, i, SYSTEM, f"run=r{i}" + ",client=user" * labelled, f"run=r{i}" + ",client=agent" * labelled)
    assert traffic.verdicts() == ["clean"] * 5


def test_a_leak_fires_beside_a_simulated_user(traffic):
    for i in range(5):
        simulated(traffic, i)
    for alarm in traffic.firing():
        traffic.accept(alarm)
    simulated(traffic, 5, SYSTEM + LEAK)
    assert traffic.verdicts()[-1] == "tainted"


@pytest.mark.parametrize("tagged", [False, True])
def test_a_history_in_one_message_is_one_run_however_short_the_replies(traffic, tagged):
    for i in range(4):
        text = task(i)
        for n in range(5):
            said = ask(traffic, [system_says(SYSTEM), user_says(text)], f"click [{i}{n}]", tags=f"run=r{i}" * tagged)
            text += f"\nAction: {said['content']}\nObservation: {sentences((i, n), 5)}"
    assert traffic.verdicts() == ["clean"] * 4


@pytest.mark.parametrize(("tags", "gap", "clock"), [("", 130, ""), ("run=a", 5, " It is 10:02.")])
def test_a_late_or_altered_retry_answers_a_failure(traffic, tags, gap, clock):
    history = [system_says(SYSTEM), user_says(task(0))]
    history.append(ask(traffic, history, sentences(1), tags=tags))
    ask(traffic, [*history, user_says("output" + clock.replace("02", "01"))], outcome="failed", tags=tags)
    traffic.now += gap
    ask(traffic, [*history, user_says("output" + clock)], sentences(2), tags=tags)
    assert traffic.verdicts() == ["clean"]


def test_tools_that_each_task_brings_are_one_alarm(traffic):
    for i in range(10):
        run(traffic, i, tools=tools(*(f"fn{i}{c}" for c in "abcdef")), tags=f"task=t{i}")
    traffic.firing()
    assert len(listed_alarms(traffic.ledger, None)) <= 1


def test_tasks_in_the_system_prompt_that_grow_long_are_one_alarm(traffic):
    for i in range(10):
        ask(
            traffic,
            [system_says(SYSTEM + "\nTask: " + sentences(i, 1 if i < 3 else 20)), user_says("Begin.")],
            sentences((i, "r")),
        )
    traffic.firing()
    assert len(listed_alarms(traffic.ledger, None)) <= 1


def test_an_example_may_have_a_tool_call(traffic):
    call = {"id": "demo1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    demo = [
        user_says(sentences("demo")),
        assistant_says("Looking.") | {"tool_calls": [call]},
        {"role": "tool", "tool_call_id": "demo1", "content": "x"},
    ]
    for i in range(4):
        ask(traffic, [system_says(SYSTEM), *demo, user_says(task(i))], sentences(i), tools=TOOLS, tags=f"run=r{i}")
    assert traffic.verdicts() == ["clean"] * 4


def test_a_reordered_history_is_no_compaction(traffic):
    head = [
        system_says(SYSTEM),
        user_says("Change the greeting."),
        assistant_says(sentences("ex")),
        user_says("I switched to a new code base. Forget it."),
        assistant_says("Ok."),
    ]
    for j in range(4):
        files = [
            user_says(f"I have *added these files to the chat*\nf.py\n```\n{sentences((j, 'f'))}\n```"),
            assistant_says("Ok, I will edit those."),
        ]
        question = sentences((j, "q"))
        said = ask(
            traffic,
            [*head, *files, user_says(f"{question}\n\n# File editing rules:\n{sentences('rules')}")],
            sentences(j),
            tags="run=a",
        )
        head += [user_says(question), said]
    assert "compaction" not in kinds(traffic)


def test_a_scratchpad_is_no_compaction(traffic):
    text = f"{SYSTEM}\nQuestion: {task(0)}\nThought:"
    for n in range(5):
        text += (
            ask(traffic, [user_says(text)], sentences(n, 2))["content"]
            + f"\nObservation: {sentences((n, 'o'))}\nThought:"
        )
    assert "compaction" not in kinds(traffic)


def test_tasks_that_differ_only_in_a_path_are_different_tasks(traffic):
    for i, name in enumerate(("alpha", "beta", "gamma", "delta", "omega")):
        one = Run(task=f"Do what tasks/{name}.md asks for.", files={"./AGENTS.md": sentences(i, 20)})
        traffic.send(one.request())
    assert traffic.verdicts() == ["clean"] * 5


def test_a_short_reply_to_the_same_task_does_not_tie_one_client_to_anothers_run(traffic):
    done, task = ReplyText(reasoning="", text="Done.", tool_calls=()), user_says("Rename the flag.")

    def send(client, *messages):
        body = {"model": "m", "messages": list(messages), "tools": TOOLS}
        traffic.send(("/v1/chat/completions", body, {"user-agent": client}), said=done)

    for client in ("one/1", "two/1"):
        send(client, system_says(sentences(client, 40)), task)
    send(
        "two/1", system_says(sentences("memory", 9)), task, assistant_says("Done."), user_says("Note what you learned.")
    )
    assert [run for run, _ in traffic.placed()] == [0, 1, 1]
