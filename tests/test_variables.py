"""Whatever can change a result shows in the manifest and in `compare`, and fires when it changes."""

import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import fields, replace

from served import sampler, variables
from served.records import Condition, WeightsFile
from tests.conftest import hosted
from tests.support.shapes import CLIENTS, Run
from tests.support.traffic import Traffic

OFF, ON = ({"chat_template_kwargs": {"enable_thinking": value}} for value in (False, True))
SETTINGS = [
    ("opencode", OFF, ON, "thinking"),
    ("opencode", {"reasoning_effort": "low"}, {"reasoning_effort": "high"}, "thinking"),
    ("opencode", {}, {"thinking_budget_tokens": 512}, "thinking"),
    (
        "claude-code",
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "enabled", "budget_tokens": 9}},
        "thinking",
    ),
    ("claude-code", {"output_config": {"effort": "low"}}, {"output_config": {"effort": "high"}}, "thinking"),
    ("claude-code", {"extra_params": OFF}, {"extra_params": ON}, "thinking"),
    ("codex", {"reasoning": {"effort": "low"}}, {"reasoning": {"effort": "high"}}, "thinking"),
    ("pi", {}, {"chat_template_kwargs": {"persona": "terse"}}, "setting chat_template_kwargs.persona"),
    ("pi", {"tool_choice": "auto"}, {"tool_choice": "required"}, "setting tool_choice"),
    ("pi", {"stop": ["a"]}, {"stop": ["a", "b"]}, "stop"),
    ("claude-code", {}, {"stop_sequences": ["a"]}, "stop"),
    ("pi", {}, {"response_format": {"type": "json_object"}}, "response_format"),
    ("codex", {}, {"text": {"format": {"type": "json_schema", "schema": {"title": "x" * 999}}}}, "response_format"),
    ("pi", {"max_tokens": 16}, {"max_tokens": 900}, "output limit"),
]


@pytest.mark.parametrize(("client", "old", "new", "variable"), SETTINGS)
def test_a_setting_that_changes_between_runs_or_during_one_is_a_difference_and_an_alarm(
    traffic, client, old, new, variable
):
    assert traffic.firing(*(Run(client, tags=f"run={name}", task=name).request(**old) for name in "ab")) == []
    (alarm,) = traffic.firing(Run(client, tags="run=c").request(**new))
    assert (alarm["rule"], f"the {variable} changed between runs" in alarm["explanation"]) == ("settings", True)
    assert (traffic.differences("a", "b"), traffic.differences("a", "c")) == ([], [variable])
    run = Run(client, tags="run=d", task="d")
    (alarm,) = traffic.firing(run.request(**old), run.turn().request(**new))
    assert f"the {variable} changed during a run" in alarm["explanation"]
    assert (alarm["taints"], traffic.verdict("d")) == (False, "clean")
    assert len(traffic.json("manifest", "d")["variables"][variable]) == 2


def test_thinking_on_against_thinking_off_on_the_real_engine(serve):
    daemon = serve()
    answers = [daemon.chat(tags=f"run={name}", **body) for name, body in (("off", OFF), ("on", ON))]
    assert [daemon.record(answer)["settings"] for answer in answers] == [OFF, ON]
    assert "Comparable: only thinking differs" in daemon.cli("compare", "off", "on")
    assert "enable_thinking: false -> true" in daemon.cli("check", "--run", "on", expect=1)
    daemon.chat(tags="run=both", stop=["x"], **ON)
    assert "2 variables differ (thinking, stop)" in daemon.cli("compare", "off", "both", expect=1)


@pytest.mark.parametrize("client", CLIENTS)
def test_ids_and_cache_keys_are_no_settings(traffic, client):
    keys = ("user", "prompt_cache_key", "session_id", "requestId", "litellm_trace_id", "safety_identifier")
    for name, stream in (("a", False), ("b", True)):
        ids = dict.fromkeys(keys, name) | {"metadata": {"user_id": name}, "stream": stream, "tool_choice": None}
        traffic.send(Run(client, tags=f"run={name}").request(**ids))
    assert (traffic.firing(), traffic.differences("a", "b"), traffic.show("b")["settings"]) == ([], [], {})


def test_a_subagents_values_are_kept_apart_from_the_main_agents(traffic):
    def run(name, main, own):
        parent = Run(tags=f"run={name}")
        traffic.send(parent.request(temperature=main))
        if own is not None:
            traffic.send(parent.subagent(temperature=own))

    for arguments in (("mixed", 0, 1), ("alone", 1, None), ("cold", 0, 0), ("warm", 1, 1)):
        run(*arguments)
    assert traffic.differences("mixed", "alone") == ["sampler", "sub-agents' sampler"]
    assert traffic.differences("mixed", "cold") == ["sub-agents' sampler"]
    assert (traffic.differences("cold", "warm"), traffic.differences("warm", "alone")) == (["sampler"], [])
    manifest = traffic.json("manifest", "mixed")
    assert (manifest["sampler_overrides"], manifest["subagent_variables"]) == (
        {"temperature": 0},
        [{"sampler": [{"temperature": 1}]}],
    )


def test_a_subagent_may_differ_from_its_parent_and_not_from_its_own_kind_in_other_runs(traffic):
    runs = [Run() for _ in range(3)]
    for run in runs[:2]:
        assert (
            traffic.firing(
                run.request(**ON), run.subagent(**OFF), Run(**vars(run) | {"tools": 1, "session": "x"}).title()
            )
            == []
        )
    (alarm,) = traffic.firing(runs[2].request(**ON), runs[2].subagent(**ON))
    assert "the thinking changed for a sub-agent" in alarm["explanation"]


def test_an_override_that_was_accepted_and_then_goes_away_fires(traffic):
    traffic.send(Run().request(temperature=0), sampler_changes={"temperature": 0})
    traffic.accept(*traffic.firing())
    (alarm,) = traffic.firing(Run().request())
    assert "sampler temperature: 0 -> unset" in alarm["explanation"]


def test_an_output_limit_that_follows_the_context_is_no_change(traffic):
    run = Run("pi", tags="run=r")
    traffic.send(run.request(max_tokens=16000), prompt=9000)
    traffic.send(run.turn().request(max_tokens=5000), prompt=60000)
    assert (traffic.firing(), traffic.json("manifest", "r")["variables"]["output limit"]) == (
        [],
        [{"output limit": 16000}],
    )


def test_kv_type_context_and_engine_args_under_one_name_on_the_real_engine(serve):
    daemon = serve()
    daemon.chat()
    for keys, line in (
        ({"kv_type": "q8_0"}, "kv_type: f16 -> q8_0"),
        ({"context": 4096}, "context: 8192 -> 4096"),
        ({"engine_args": ["--batch-size", "64"]}, "engine_args: --threads 1 -> --threads 1 --batch-size 64"),
    ):
        daemon.configure({"m": hosted(**keys)})
        daemon.reload()
        daemon.chat()
        (alarm,) = daemon.api("check", b"")
        assert (alarm["rule"], line in alarm["explanation"]) == ("condition", True)


def _another(field, number):
    """A value of a field of the condition that no test's condition has."""
    if field.name == "weights":
        return (WeightsFile(("draft", "projector", "adapter")[number % 3], "/x.gguf", f"{number:064x}", 1),)
    if field.name == "env":
        return {"GGML_CUDA_P2P": "1"}
    by_type = {"dict": {"temperature": 2.0 + number}, "tuple": (f"x{number}",), "bool": True, "int": 70000 + number}
    return next((value for name, value in by_type.items() if name in str(field.type)), f"x{number}")


@pytest.mark.parametrize(
    "field", [f for f in fields(Condition) if f.name not in variables.DESCRIPTIVE_FIELDS[1:]], ids=lambda f: f.name
)
def test_each_field_of_the_condition_shows_in_compare_the_alarm_and_the_snapshot_key(traffic, field):
    traffic.config = replace(traffic.config, off=("room",))
    for number in range(3 if field.name == "weights" else 1):
        traffic.launch()
        traffic.send(Run(tags=f"run=old{number}").request(max_tokens=99999))
        traffic.launch(**(change := {field.name: _another(field, number)}))
        assert [alarm["rule"] for alarm in traffic.firing(Run(tags=f"run=new{number}").request(max_tokens=99999))] == [
            "condition"
        ]
        assert len(traffic.differences(f"old{number}", f"new{number}")) == 1
        keys = {
            variables.snapshot_key(condition) for condition in (traffic.condition, replace(traffic.condition, **change))
        }
        assert len(keys) == (1 if field.name in ("sampler", "max_output_tokens", "pin") else 2)


json_values = st.recursive(
    st.booleans() | st.integers(-9, 9) | st.text(max_size=6) | st.just("long " * 99),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
unknown_keys = st.text("abcxyz_.", min_size=1, max_size=9) | st.sampled_from(
    ["weights", "context", "client", "adapter_id"]
)


@given(
    st.sampled_from(CLIENTS),
    unknown_keys | st.sampled_from(sampler.OVERRIDABLE),
    st.sampled_from([None, "chat_template_kwargs", "extra_params"]),
    st.lists(json_values | st.none(), min_size=2, max_size=2, unique_by=variables.canonical),
    st.sampled_from(["first", "turn", "subagent"]),
)
def test_changing_any_key_of_any_request_shows_in_compare(client, key, bag, pair, where):
    with tempfile.TemporaryDirectory() as directory, (traffic := Traffic(Path(directory))).ledger:
        traffic.ledger.run("PRAGMA synchronous = OFF")
        for name, value in zip("ab", pair, strict=True):
            run, body = Run(client, tags=f"run={name}", base_tokens=8), {bag: {key: value}} if bag else {key: value}
            traffic.send(run.request(**body if where == "first" else {}))
            if where != "first":
                traffic.send(
                    run.subagent(**body) if where == "subagent" and client != "pi" else run.turn().request(**body)
                )
        assert traffic.differences("a", "b")


def test_accepting_a_change_between_runs_does_not_silence_it_during_one(traffic):
    traffic.send(Run().request(**OFF))
    for setting in (ON, OFF):
        traffic.accept(*traffic.firing(Run().request(**setting)))
    run = Run()
    assert len(traffic.firing(run.request(**OFF), run.turn().request(**ON))) == 1


def test_compare_sees_one_variable_in_a_clean_experiment_with_seeds_and_subagents(traffic):
    for batch, setting, seeds in (("a", OFF, (1, 2)), ("b", ON, (2, 1)), ("c", ON, (1, 3))):
        for seed in seeds:
            run = Run(tags=f"batch={batch}")
            traffic.send(run.request(seed=seed, **setting))
            traffic.send(run.subagent(**OFF))
    assert [traffic.differences(f"batch={a}", f"batch={b}") for a, b in ("ab", "bc")] == [["thinking"], ["seed"]]


def test_compare_sees_project_files_with_no_task_in_common_names_tainted_runs_and_waits_for_open_ones(traffic):
    traffic.config = replace(traffic.config, forbid_text=("Two",))
    traffic.send(Run(tags="run=a", task="One.").request())
    traffic.send((run := Run(tags="run=b", task="Two.", files={"./AGENTS.md": "Hints."})).request())
    assert traffic.differences("a", "b") == ["project files"]
    assert traffic.json("compare", "a", "b")["tainted"] == ["b"]
    traffic.begin(run.turn().request())
    assert traffic.json("compare", "a", "b", expect=2)["not_checked"] == [
        {"run": "b", "reason": "request 3 is in flight"}
    ]


def test_two_batches_with_the_same_models_and_clients_are_compared_like_with_like(traffic):
    traffic.launch("b", weights_sha256="b" * 64, template_sha256="t", sampler={"temperature": 1.0})
    for batch, body in (("one", {}), ("two", {}), ("three", ON)):
        for client, model in itertools.product(("opencode", "pi"), "ab"):
            traffic.send(Run(client, model=model, tags=f"batch={batch}").request(**body))
    assert traffic.differences("batch=one", "batch=two") == []
    assert traffic.differences("batch=one", "batch=three") == ["thinking"]


def test_two_models_are_one_difference_with_its_parts(traffic):
    for model, temperature in (("a", 0.6), ("b", 1.0)):
        sampler = {"sampler": {"temperature": temperature}, "sampler_sources": {"temperature": "gguf"}}
        traffic.launch(model, weights_sha256=model * 64, template_sha256=model, **sampler)
        path, body, headers = Run(model=model, tags=f"run={model}").request()
        named = f"You are powered by the model named {model}.\nAbout this machine:\n<env>"
        body["messages"][0]["content"] = body["messages"][0]["content"].replace("<env>", named)
        traffic.send((path, body, headers))
    (difference,) = traffic.json("compare", "a", "b")["differences"]
    assert (difference["variable"], sorted(difference["parts"])) == ("model", ["sampler", "template", "weights"])


def test_a_change_too_small_for_an_alarm_still_shows_in_compare(traffic):
    assert traffic.firing(Run(tags="run=a").request(), Run(tags="run=b", base_tokens=305).request()) == []
    assert traffic.differences("a", "b") == ["preamble"]
