"""Lists the options of a request that nothing acts on."""

import itertools

from served import sampler
from served.wire.api import LIMIT_KEYS, Api, Repaired
from served.wire.body import as_object
from served.wire.messages import Messages
from served.wire.responses import Responses
from served.wire.settings import MAX_KEYS, is_harmless

_NOTHING_ASKED: tuple[object, ...] = (None, "", [], {}, "disabled", ["text"])
_THINKING_OPTIONS = ("thinking", "reasoning", "enable_thinking", "think", "thinking_budget")
_INNER_OPTIONS = {
    "text": ("format",),
    "output_config": ("format", "effort"),
    "reasoning": ("effort", "enabled", "max_tokens"),
    "thinking": ("type", "budget_tokens"),
}
_MESSAGES_OPTIONS = {
    *("max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "tool_choice", "chat_template_kwargs"),
    *("output_config", "output_format"),
}
_ENGINE_OPTIONS = {
    *sampler.OVERRIDABLE,
    *LIMIT_KEYS,
    *("n", "n_cmpl", "n_keep", "n_discard", "n_indent", "t_max_predict_ms", "stop", "echo"),
    *("tool_choice", "parallel_tool_calls", "response_format", "json_schema", "grammar", "grammar_lazy"),
    *("grammar_triggers", "preserved_tokens", "logprobs", "top_logprobs", "n_probs", "post_sampling_probs"),
    *("chat_template_kwargs", "add_generation_prompt", "continue_final_message", "reasoning_effort"),
    *("reasoning_format", "reasoning_control", "reasoning_budget_tokens", "thinking_budget_tokens"),
    *("reasoning_budget_message", "backend_sampling", "return_tokens", "verbose", "sse_ping_interval"),
    *("encoding_format", "embd_normalize"),
}


def note_ignored(api: Api, repaired: Repaired) -> None:
    """An option is listed unless it is known to be acted on, or to have no bearing on a reply."""
    body = repaired.body
    own = _MESSAGES_OPTIONS if isinstance(api, Messages) else _ENGINE_OPTIONS | {api.limit_key}
    known = own | {*api.prompt_keys, *(_THINKING_OPTIONS if api.part_types else ())}
    given = {key: value for key, value in body.items() if key not in known}
    if api.merges_extra_params:
        extras = as_object(given.pop("extra_params", None))
        given |= {f"extra_params.{key}": value for key, value in extras.items() if key not in _ENGINE_OPTIONS}
    for outer, acted_on in _INNER_OPTIONS.items():
        if inner := as_object(body.get(outer)) if outer in known or isinstance(api, Responses) else {}:
            given.pop(outer, None)
            given |= {f"{outer}.{key}": value for key, value in inner.items() if key not in acted_on}
    asking = (key for key, value in given.items() if value not in _NOTHING_ASKED)
    for key in itertools.islice(itertools.filterfalse(is_harmless, asking), MAX_KEYS):
        repaired.not_shown.append(f"the option {key[:64]}, which the engine does not act on")
