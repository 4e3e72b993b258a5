"""A transcript in Harbor's Agent Trajectory Interchange Format."""

from served.records import Json, ToolCall
from served.reports.transcript import Transcript, Turn
from served.wire.sse import json_object

SCHEMA_VERSION = "ATIF-v1.8"
_NOTED = (
    "id",
    "kind",
    "outcome",
    "error",
    "stop_reason",
    "reply_id",
    "queue_seconds",
    "first_token_seconds",
    "duration_seconds",
)


def trajectory(transcript: Transcript) -> Json:
    """Each sub-agent and each side request is a trajectory of its own inside the run's."""
    run, lines = transcript.run, dict[str, list[Json]]({"": []})
    callers: dict[str, dict[str | None, Json]] = {}
    for turn in transcript.turns:
        name = f"side-{turn.request.id}" if turn.request.kind == "side" else turn.agent or ""
        if name not in lines and (caller := _last_step_with(lines[""], "tool_calls")) and turn.request.kind != "side":
            _results(caller).append({"subagent_trajectory_ref": [{"trajectory_id": name}]})
        _add(lines.setdefault(name, []), callers.setdefault(name, {}), turn)
    agent = {"name": run.client, "version": transcript.client_version or "unknown", "model_name": run.model}
    own = lines.pop("") or lines.pop(next(iter(lines)))
    return _trajectory(run.id, run.id, agent | {"tool_definitions": transcript.tools}, own) | {
        "final_metrics": {
            "total_prompt_tokens": run.prompt_tokens,
            "total_completion_tokens": run.output_tokens,
            "total_cached_tokens": run.cached_tokens,
            "total_steps": len(own),
        },
        "extra": {"verdict": run.verdict, "verdict_reason": run.verdict_reason, "tags": run.tags},
        "subagent_trajectories": [_trajectory(run.id, name, agent, steps) for name, steps in lines.items()] or None,
    }


def _trajectory(run_id: str, name: str, agent: Json, steps: list[Json]) -> Json:
    """`session_id` names the run, which its sub-agents share. `trajectory_id` tells them apart."""
    numbered = [{"step_id": number} | step for number, step in enumerate(steps, 1)]
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": run_id,
        "trajectory_id": name,
        "agent": agent,
        "steps": numbered,
    }


def _last_step_with(steps: list[Json], key: str) -> Json | None:
    return next((step for step in reversed(steps) if step.get(key)), None)


def _results(step: Json) -> list[Json]:
    results: list[Json] = step.setdefault("observation", {"results": []})["results"]
    return results


def _add(steps: list[Json], callers: dict[str | None, Json], turn: Turn) -> None:
    """`callers` has the step that made each call."""
    request, reply = turn.request, turn.reply
    for said in turn.input or ():
        if said.role == "tool" and (caller := callers.get(said.call_id)):
            _results(caller).append({"source_call_id": said.call_id, "content": said.text})
        elif said.role == "tool" and (caller := _last_step_with(steps, "metrics")):
            _results(caller).append({"content": said.text})
        else:
            source = {"assistant": "agent", "user": "user"}.get(said.role, "system")
            copied = {"is_copied_context": True} if source == "agent" else {}
            steps.append({"timestamp": request.time, "source": source, "message": said.text} | copied)
    steps.append(
        {
            "timestamp": request.time,
            "source": "agent",
            "model_name": request.model,
            "message": reply.text if reply else "",
            "reasoning_content": (reply and reply.reasoning) or None,
            "tool_calls": [_call(call) for call in reply.tool_calls] if reply and reply.tool_calls else None,
            "metrics": {
                "prompt_tokens": request.prompt_tokens,
                "completion_tokens": request.output_tokens,
                "cached_tokens": request.cached_tokens,
                "extra": {"reasoning_tokens": request.reasoning_tokens},
            },
            "llm_call_count": 1,
            "extra": {"request": {key: getattr(request, key) for key in _NOTED}, "reply_is_known": reply is not None},
        }
    )
    callers |= {call.id: steps[-1] for call in reply.tool_calls} if reply else {}


def _call(call: ToolCall) -> Json:
    arguments = json_object(call.arguments.encode())
    unparsed = {"extra": {"raw_arguments": call.arguments}} if arguments is None else {}
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": arguments or {}} | unparsed
