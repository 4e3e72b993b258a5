"""Ordinary conversations that some chat template gets wrong, in each API. A word in capitals must reach the model."""

import json

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
A, B, LONG = "first0001", "second002", "toolu_01A09q90qw90lq917835lq9"
OPEN = {"type": "object", "properties": {"file": {"type": "string", "description": "A file."}}, "required": ["file"]}
LIST = {"type": "object", "properties": {"files": {"type": "array", "description": "SOMEFILES"}}}


def say(role, *texts):
    return {"role": role, "content": [{"type": "text", "text": text} for text in texts] if texts[1:] else texts[0]}


def calls(text=None, **files):
    made = [
        {"id": key, "type": "function", "function": {"name": "open", "arguments": json.dumps({"file": file})}}
        for key, file in files.items()
    ]
    return {"role": "assistant", "content": text, "tool_calls": made}


def result(call_id, *texts):
    return say("tool", *texts) | {"tool_call_id": call_id}


def body(*messages, parameters=OPEN):
    function = {"name": "open", "description": "OPENSFILES", "parameters": parameters}
    return {"messages": list(messages), "tools": [{"type": "function", "function": function}]}


SYSTEM, TASK = say("system", "THERULES"), say("user", "THETASK")
ONE, TWO, BOTH = calls(**{A: "ONEFILE"}), calls(**{B: "TWOFILE"}), calls(**{A: "ONEFILE", B: "TWOFILE"})
GOT_ONE, GOT_TWO = result(A, "ONETEXT"), result(B, "TWOTEXT")
ROUND_TRIP, PARALLEL = "THETASK ONEFILE ONETEXT", "THETASK ONEFILE TWOFILE TWOTEXT, ONEFILE ONETEXT TWOTEXT"
SHAPES = {  # each with the words that the prompt has in order, between commas
    "round trip": (body(SYSTEM, TASK, ONE, GOT_ONE), ROUND_TRIP),
    "long ids": (body(SYSTEM, TASK, calls(**{LONG: "ONEFILE"}), result(LONG, "ONETEXT")), ROUND_TRIP),
    "parallel calls": (body(SYSTEM, TASK, BOTH, GOT_ONE, GOT_TWO), PARALLEL),
    "results out of order": (body(SYSTEM, TASK, BOTH, GOT_TWO, GOT_ONE), PARALLEL),
    "user after a result": (body(SYSTEM, TASK, ONE, GOT_ONE, say("user", "HURRY")), f"{ROUND_TRIP} HURRY"),
    "no user": (body(SYSTEM, ONE, GOT_ONE), "ONEFILE ONETEXT"),
    "two assistants last": (
        body(SYSTEM, TASK, say("assistant", "SAIDONE"), say("assistant", "SAIDTWO")),
        "THETASK SAIDONE SAIDTWO",
    ),
    "late system": (
        body(SYSTEM, TASK, say("assistant", "SAIDONE"), say("system", "NOTICE"), say("user", "HURRY")),
        "THETASK SAIDONE NOTICE HURRY",
    ),
    "array without items": (body(SYSTEM, TASK, parameters=LIST), "THETASK, SOMEFILES"),
    "reasoning": (body(SYSTEM, TASK, ONE | {"reasoning": "ATHOUGHT"}, GOT_ONE), ROUND_TRIP),
    "parts": (
        body(
            *(say("system", "THERULES", "MORERULES"), say("user", "THETASK", "AHINT")),
            *(ONE, result(A, "ONETEXT", "MORETEXT")),
        ),
        "THERULES MORERULES, THETASK AHINT ONEFILE ONETEXT MORETEXT",
    ),
    "calls in two messages": (body(SYSTEM, TASK, ONE, TWO, GOT_ONE, GOT_TWO), PARALLEL),
    "a result is missing": (body(SYSTEM, TASK, BOTH, GOT_TWO), "ONEFILE TWOFILE TWOTEXT, (No TWOTEXT"),
    "an interrupted call": (body(SYSTEM, TASK, ONE, say("user", "HURRY")), "THETASK ONEFILE HURRY"),
    "text beside reasoning": (
        body(SYSTEM, TASK, say("assistant", "SAIDONE") | {"reasoning": "ATHOUGHT"}, say("user", "HURRY")),
        "THETASK SAIDONE HURRY",
    ),
    "a parameter named type": (
        body(SYSTEM, TASK, parameters={"type": "object", "properties": {"type": LIST["properties"]["files"]}}),
        "THETASK, SOMEFILES",
    ),
    "text beside calls": (
        body(SYSTEM, TASK, ONE | {"content": "SAIDONE"}, GOT_ONE, TWO | {"content": "SAIDTWO"}, GOT_TWO),
        f"{ROUND_TRIP} TWOFILE TWOTEXT, THETASK SAIDONE SAIDTWO",
    ),
}


def in_api(api, chat):
    """A Chat Completions body as a client of this API sends it."""
    functions, made = [tool["function"] for tool in chat.get("tools", ())], []
    if api == "chat":
        return chat | {"max_tokens": 1}
    if api == "responses":
        items = [item for message in chat["messages"] for item in _items(message)]
        return {"input": items, "tools": [{"type": "function"} | each for each in functions], "max_output_tokens": 1}
    system, *rest = chat["messages"]
    for message in rest:
        if message["role"] != "tool":
            made.append({"role": message["role"], "content": _blocks(message)})
            continue
        block = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        if made[-1]["role"] == "assistant":
            made.append({"role": "user", "content": []})
        made[-1]["content"].append(block)
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    return {"system": system["content"], "messages": made, "tools": tools, "max_tokens": 1}


def _parts(content, kind):
    texts = [content] if isinstance(content, str) else [part["text"] for part in content or ()]
    return [{"type": kind, "text": text} for text in texts]


def _blocks(message):
    thought = (
        [{"type": "thinking", "thinking": message["reasoning"], "signature": ""}] if "reasoning" in message else []
    )
    made = [
        {"type": "tool_use", "id": call["id"], "name": f["name"], "input": json.loads(f["arguments"])}
        for call in message.get("tool_calls", ())
        if (f := call["function"])
    ]
    return thought + _parts(message["content"], "text") + made


def _items(message):
    role, content = message["role"], message["content"]
    if role == "tool":
        output = content if isinstance(content, str) else _parts(content, "input_text")
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
        return
    if "reasoning" in message:
        yield {"type": "reasoning", "summary": [], "content": _parts(message["reasoning"], "reasoning_text")}
    if content:
        parts = _parts(content, "output_text" if role == "assistant" else "input_text")
        yield {"type": "message", "role": role, "content": parts}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"]} | call["function"]
