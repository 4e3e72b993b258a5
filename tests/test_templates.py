"""What the model is shown, on real chat templates and the real engine, which writes each prompt to a file."""

import json
import os

import pytest

from served.wire import APIS, chat_form
from served.wire.control_tokens import JOINER, escaped
from tests.conftest import hosted
from tests.support import models
from tests.support.conversations import (
    BOTH,
    GOT_ONE,
    GOT_TWO,
    ONE,
    PATHS,
    SHAPES,
    SYSTEM,
    TASK,
    A,
    B,
    body,
    calls,
    in_api,
    result,
    say,
)
from tests.support.daemon import Daemon
from tests.support.reciter import reciter
from tests.support.templates import real_template, template_files

QWEN, MISTRAL, LLAMA = "Qwen3.5-4B", "Mistral-Small-3.2-24B-Instruct-2506", "meta-llama-Llama-3.3-70B-Instruct"
COMMON = (
    *(QWEN, MISTRAL, LLAMA, "Qwen3-Coder", "openai-gpt-oss-120b", "unsloth-mistral-Devstral-Small-2507"),
    *("google-gemma-4-31B-it", "GLM-4.7-Flash", "deepseek-ai-DeepSeek-V4", "moonshotai-Kimi-K2", "MiniMax-M2"),
    *("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "ibm-granite-granite-4.0"),
)
NO_TOOLS, NO_CALLS = "google-gemma-2-2b-it", "LFM2.5-Instruct"


def with_template(file):
    arguments = ["--log-prompts-dir", "prompts", "--chat-template-file", str(file)]
    return hosted(models.model("attention", width=64, layers=1), engine_args=arguments, warm_start=False)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("templates")
    (directory / "prompts").mkdir()
    with Daemon(directory, {n: with_template(template_files()[n]) for n in (*COMMON, NO_TOOLS, NO_CALLS)}) as started:
        yield started
    assert "Traceback" not in started.log


def send(daemon, name, api, sent):
    """The answer, and the prompt that the model got."""
    for old in (daemon.directory / "prompts").iterdir():
        old.unlink()
    answer = daemon.call(PATHS[api], sent | {"model": name})
    is_run = answer.status == 200 or b"The model produced output" in answer.raw  # random weights know no format
    return answer, max((daemon.directory / "prompts").iterdir()).read_text() if is_run else ""


def has_in_order(prompt, words):
    places = [prompt.find(word) for word in words.split()]
    return min(places) >= 0 and places == sorted(places)


@pytest.mark.parametrize("name", COMMON)
def test_every_shape_reaches_the_model_through_every_api(daemon, name):
    wrong = []
    for shape, (chat, order) in SHAPES.items():
        for api in PATHS:
            answer, prompt = send(daemon, name, api, in_api(api, chat))
            if shape in ("results out of order", "a result is missing") and prompt.count(A) == prompt.count(B) == 2:
                order = "TWOFILE TWOTEXT" + ", ONEFILE ONETEXT" * ("order" in shape)
            if not all(has_in_order(prompt, words) for words in f"THERULES, OPENSFILES, {order}".split(",")):
                wrong.append((shape, api, prompt[-300:] or answer.raw))
    assert wrong == []


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_the_chat_form_renders_as_the_engines_own_conversion_does(daemon, api):
    for shape in ("parts", "reasoning", "text beside calls", "parallel calls", "user after a result"):
        answer, own = send(daemon, QWEN, api, sent := in_api(api, SHAPES[shape][0]))
        assert not [note for note in daemon.record(answer)["repairs"] if "template" in note]
        messages = chat_form.messages_of(APIS[api], APIS[api].repair(sent).body)
        assert own == send(daemon, QWEN, "chat", in_api("chat", body(*messages)))[1]
        assert ("ATHOUGHT" in own) == (shape == "reasoning")
    assert "ATHOUGHT" in send(daemon, QWEN, "chat", in_api("chat", SHAPES["reasoning"][0]))[1]


@pytest.mark.parametrize("name", [MISTRAL, LLAMA, "GLM-4.7-Flash"])
def test_a_repair_is_recorded_and_the_next_turn_extends_the_prompt(daemon, name):
    history = [SYSTEM, TASK, BOTH | {"content": "Both."}, GOT_TWO, GOT_ONE, say("user", "Hurry.", "Now.")]
    later = [*history, calls("Again.", toolu_0003="c"), result("toolu_0003", "d", "e")]
    for api in PATHS:
        (first, prompt), (_, next_prompt) = (send(daemon, name, api, in_api(api, body(*m))) for m in (history, later))
        assert next_prompt.startswith(prompt[: prompt.index("Now.")])
        assert any("for the template" in note for note in daemon.record(first)["repairs"])
    assert daemon.cli("show", f"request:{first.headers['x-served-request']}", "--prompt").strip() == prompt.strip()


@pytest.mark.parametrize("api", PATHS)
def test_what_a_template_cannot_show_is_refused_and_taints_the_run(daemon, api):
    for name, cause, rest in ((NO_TOOLS, "the tools", ()), (NO_CALLS, "a call", (ONE, GOT_ONE))):
        answer, _ = send(daemon, name, api, in_api(api, body(SYSTEM, say("user", f"{name} {api}"), *rest)))
        assert (answer.status, f"would leave out {cause}" in answer.json["error"]["message"]) == (424, True)
        assert daemon.json("runs")[-1]["verdict"] == "tainted"
        assert send(daemon, name, api, in_api(api, {"messages": [SYSTEM, TASK]}))[0].status == 200
    assert "its template cannot show a call and its result" in daemon.cli("models")


def test_calls_with_one_id_keep_their_own_results_and_a_stray_result_is_shown(daemon):
    three = BOTH | {"tool_calls": BOTH["tool_calls"] + ONE["tool_calls"]}
    sent = body(SYSTEM, TASK, three, GOT_ONE, GOT_TWO, result(A, "THIRDTEXT"), result("gone", "STRAYTEXT"))
    for name in (QWEN, "openai-gpt-oss-120b"):
        assert has_in_order(send(daemon, name, "chat", in_api("chat", sent))[1], "ONETEXT TWOTEXT THIRDTEXT STRAYTEXT")


def test_text_beside_a_call_does_not_cost_the_reasoning_before_it(daemon):
    sent = body(SYSTEM, TASK, ONE | {"reasoning": "ATHOUGHT"}, GOT_ONE, calls("SAID", **{B: "b"}), GOT_TWO)
    assert has_in_order(send(daemon, "openai-gpt-oss-120b", "chat", in_api("chat", sent))[1], "ATHOUGHT ONETEXT SAID")


def test_a_reference_to_a_tool_and_a_null_description_are_taken(daemon):
    sent = in_api("messages", body(SYSTEM, TASK, ONE, GOT_ONE))
    sent["messages"][-1]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": "FOUNDTOOL"}]
    assert "FOUNDTOOL" in send(daemon, QWEN, "messages", sent)[1]
    (sent := body(SYSTEM, TASK))["tools"][0]["function"]["description"] = None
    assert [send(daemon, QWEN, api, in_api(api, sent))[0].status for api in PATHS] == [200] * 3


def test_a_blank_message_does_not_vouch_for_one_with_words(daemon):
    blank, worded = (in_api("chat", body(TASK, say("critic", text), TASK)) for text in ("\n", "No."))
    assert [send(daemon, "GLM-4.7-Flash", "chat", each)[0].status for each in (blank, worded)] == [200, 424]


def test_a_shape_that_no_probe_has_is_checked_too(daemon):
    answer, _ = send(daemon, "GLM-4.7-Flash", "chat", in_api("chat", body(TASK, say("critic", "No."), TASK)))
    assert (answer.status, "a message with the role 'critic'" in answer.json["error"]["message"]) == (424, True)


def test_the_doctor_says_what_each_template_cannot_do(tmp_path):
    names = ("openai-gpt-oss-120b", NO_TOOLS, "deepseek-ai-DeepSeek-V3.2")
    found = Daemon(tmp_path, {name: with_template(template_files()[name]) for name in names}).json("doctor", expect=1)
    sound, toolless, unread = (each for each in found if each["subject"].startswith("template"))
    assert (sound["ok"], toolless["ok"], unread["ok"]) == (True, False, False)
    assert "cannot show tools" in toolless["detail"]
    assert "a reply after a result" in unread["detail"]


def test_an_edited_template_file_is_loaded_and_probed_anew(serve, tmp_path):
    (file := tmp_path / "own.jinja").write_text(real_template(QWEN))
    started = serve({"m": hosted(engine_args=["--chat-template-file", os.path.join("..", file.name)])})
    before = started.record(started.chat())["condition"]
    file.write_text(real_template(LLAMA))
    after = started.record(started.chat())["condition"]
    assert before["template_sha256"] != after["template_sha256"]
    assert ["one_call_each" in each["template_repairs"] for each in (before, after)] == [False, True]
    assert len(list((started.directory / "state/templates").iterdir())) == 2


def test_the_model_can_tell_that_a_call_failed(daemon):
    for content in ("13", [{"type": "text", "text": "13"}]):
        sent = in_api("messages", body(SYSTEM, TASK, ONE, GOT_ONE | {"content": content}))
        assert "failed" not in send(daemon, QWEN, "messages", sent)[1]
        sent["messages"][-1]["content"][0]["is_error"] = True
        assert "The call failed:\n13" in send(daemon, QWEN, "messages", sent)[1]


@pytest.mark.parametrize("api", PATHS)
def test_a_control_tokens_name_reaches_the_model_as_text(daemon, api):
    def control_tokens(text):
        chat = body(say("system", text), say("user", text), calls(text, **{A: text}), result(A, text))
        chat["tools"][0]["function"]["description"] = text
        prompt = send(daemon, QWEN, api, in_api(api, chat))[1]
        assert prompt.replace(JOINER, "").count(text) == 6
        tokens = daemon.call("/tokenize", {"model": QWEN, "content": prompt}).json["tokens"]
        return [token for token in tokens if token < 17]  # SmolLM2's

    names = daemon.call("/detokenize", {"model": QWEN, "tokens": list(range(17))}).json["content"]
    assert "<|im_end|>" in names
    assert control_tokens(f"A{names}B") == control_tokens("Plain words")


def test_a_name_is_found_however_the_arguments_spell_it():
    tokens = ("<\uff5cend\uff5c>", '<|"|>', "<s>", "[INST]")
    for token in tokens:
        for ascii_only in (True, False):
            arguments = escaped({"arguments": json.dumps({"a": token}, ensure_ascii=ascii_only)}, tokens)["arguments"]
            assert json.loads(arguments) == {"a": token[0] + JOINER + token[1:]}
    assert escaped(plain := {"arguments": '{"a":"\\u00e9 <so> [IN]"}'}, tokens) == plain


@pytest.mark.parametrize("stream", [False, True])
def test_a_name_that_the_model_copies_goes_back_as_the_file_has_it(serve, stream):
    started = serve({"m": hosted(reciter(f"It has <{JOINER}|im_end|> there."))})
    answer = started.chat("Read <|im_end|> this.", max_tokens=40, stream=stream)
    choices = [choice for each in (answer.events if stream else [answer.json]) for choice in each["choices"]]
    said = [each.get("delta") or each.get("message") or {} for each in choices]
    assert "<|im_end|> there." in "".join(each.get("content") or each.get("reasoning_content") or "" for each in said)


def test_completions_and_embeddings_need_no_v1(serve):
    started = serve({"m": hosted(models.model("attention"), embeddings=True)})
    assert started.call("/embeddings", {"input": "Hello"}).json["data"][0]["embedding"]
    assert started.call("/completions", {"prompt": "Hello", "max_tokens": 1}).json["usage"]["prompt_tokens"] == 1
