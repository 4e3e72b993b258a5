"""Living with one card: names that share an engine, routes that need no weights, and who holds a slot."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from served import sampler
from served.config.schema import Config, ModelConfig
from served.config.sharing import engine_models
from tests.conftest import hosted
from tests.support import models
from tests.support.daemon import run_served, until
from tests.support.shapes import CLIENTS, Run

EVERY_KEY = {key: 2 if spec.whole else max(0.25, spec.low + 0.25) for key, spec in sampler.KEYS.items()}
THINKING = ["--reasoning", "off", "--reasoning-budget", "2", "--reasoning-effort", "low"]


@pytest.mark.parametrize(
    ("keys", "shares"),
    [
        ({"sampler": {"top_k": 3}, "pin": True, "max_output_tokens": 9, "aliases": ("c",)}, True),
        ({"engine_args": tuple(THINKING)}, True),
        ({"engine_args": ("--chat-template-kwargs", '{"enable_thinking": false}')}, True),
        ({"engine_args": ("--chat-template-kwargs", '{"persona": "x"}')}, False),
        ({"engine_args": ("--chat-template-kwargs", "[")}, False),
        ({"engine_args": ("--reasoning",)}, False),
        ({"context": 512}, False),
        ({"mtp": "off"}, False),
    ],
)
def test_names_share_an_engine_only_if_a_request_can_make_up_their_difference(keys, shares):
    config = Config(models={"a": ModelConfig("a", path="m"), "b": ModelConfig("b", path="m", **keys)})
    assert (engine_models(config)["b"].name == "a") == shares


def test_a_name_that_shares_an_engine_is_the_condition_and_gives_the_words_of_one_that_is_alone(serve):
    path = models.model(scale=1.0)
    own = hosted(path, sampler=EVERY_KEY | {"repeat_penalty": 1}, engine_args=THINKING, max_output_tokens=12)
    alone, together = serve({"own": own}), serve({"plain": hosted(path, sampler={"top_k": 7}), "own": own})
    first = together.record(together.chat(model="plain"))
    assert (first["condition"]["sampler"]["top_k"], first["condition"]["max_output_tokens"]) == (7, None)
    for client in CLIENTS:
        for stream, extra in ((False, {}), (True, {"top_p": 0.5})):
            request = Run(client, model="own", base_tokens=50, tags="cache=cold").request(stream=stream, **extra)
            answers = [(daemon, daemon.call(*request)) for daemon in (alone, together)]
            assert b'"plain"' not in answers[1][1].raw
            records = [daemon.record(answer) for daemon, answer in answers]
            for key in ("condition", "sampler", "prompt_tokens", "repairs"):
                assert json.dumps(records[0][key]) == json.dumps(records[1][key])  # in which 1 is not 1.0
            replies = [daemon.api(f"reply/request:{r['id']}") for (daemon, _), r in zip(answers, records, strict=True)]
            assert (replies[0]["text"], replies[0]["reasoning"]) == (replies[1]["text"], replies[1]["reasoning"])
    assert together.metric("served_model_loads_total") == 1
    assert [model["state"] for model in together.api("models")] == ["loaded", "loaded"]
    assert together.call("/props?model=own").json["default_generation_settings"]["params"]["top_k"] == 2


def test_tokenizing_for_a_model_that_is_not_loaded_swaps_nothing(serve):
    daemon = serve({"m": hosted(), "b": hosted(models.model("attention"), engine_args=["--reasoning", "off"])})
    asked = {
        "/tokenize": {"content": "Hello there"},
        "/detokenize": {"tokens": [500, 600]},
        "/apply-template": {"messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Late."}]},
    }

    def answers():
        return [daemon.call(path, body | {"model": "b"}).json for path, body in asked.items()]

    daemon.chat(model="m")
    unloaded = answers()
    assert (len(unloaded[0]["tokens"]), "Late." in unloaded[2]["prompt"]) == (2, True)
    assert daemon.call("/apply-template", {"model": "b"}).status == 400
    assert (daemon.model("m")["state"], daemon.metric("served_model_loads_total")) == ("loaded", 1)
    daemon.chat(model="b")
    assert answers() == unloaded


def test_the_run_that_holds_the_card_is_named(scripted):
    script = {"steps": [{"when": "endless", "pause": 600}]}
    daemon = scripted(script, {"m": hosted(), "b": hosted()}, max_queued=1, drain_seconds=0.1)
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "endless"}]}
    with closing(daemon.send("/t/run=stuck/v1/chat/completions", body)) as busy, ThreadPoolExecutor(1) as pool:
        number = int(busy.getresponse().headers["x-served-request"])
        waiting = pool.submit(daemon.chat, model="b", tags="run=next")
        until(lambda: daemon.model("b")["queued"])
        said = daemon.cli("models")
        assert f"run stuck (request {number}) has held m for" in said
        assert "has waited for a swap of b for" in said and ", behind run stuck" in said  # noqa: PT018
        refused = daemon.chat(model="b")
        daemon.stop()
    assert [answer.status for answer in (refused, waiting.result())] == [429, 503]
    for answer in (refused, waiting.result()):
        assert f"behind run stuck, request {number}." in json.dumps(answer.json)


def test_load_fails_with_the_engines_reason(scripted):
    daemon = scripted({"load_error": "error: unknown architecture"})
    assert b"unknown architecture" in run_served("load", "-c", daemon.config, expect=2).stderr


def test_trials_that_start_together_under_a_second_name_have_one_launch(serve):
    daemon = serve({"a": hosted(slots=4), "b": hosted(slots=4, pin=True)})
    daemon.chat(model="a")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: daemon.chat(model="b"), range(4)))
    assert len({daemon.record(answer)["launch"] for answer in answers}) == 1
