"""First requests with the structure and delimiters of six more agents' own, filled with made-up text."""

from tests.support.shapes import prose

LIBRARY = {"user-agent": "OpenAI/Python 2.8.0"}


def _request(headers, *messages, tools=()):
    listed = [{"type": "function", "function": {"name": name, "description": prose(40, name)}} for name in tools]
    said = [{"role": role, "content": content} for role, content in messages]
    return "/v1/chat/completions", {"model": "m", "messages": said, "tools": listed}, headers


def _parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def omp(base, task, directory):
    reminder = f"<system-reminder>\nToday: 2031-04-05; current working directory: '{directory}'\n</system-reminder>"
    system = f"{base}\n<workstation>\nOS: Linux\n</workstation>"
    return _request({"user-agent": "omp/1.0"}, ("system", system), ("user", _parts(reminder, task)), tools=["todo"])


def qwen_code(base, task, directory):
    where = f"<system-reminder>\nThis is the Qwen Code.\nI'm currently working in the directory: {directory}\n"
    said = ("system", f"You are Qwen Code.\n{base}"), ("user", _parts(where + "</system-reminder>", task))
    return _request({"user-agent": "QwenCode/1.0"}, *said, tools=["get_goal"])


def terminus(base, task, directory):
    text = f"{base}\nTask Description:\n{task}\n\nCurrent terminal state:\nroot@box:{directory}#"
    return _request(LIBRARY, ("user", text))


def mini_swe_agent(base, task, directory):
    text = (
        f"Please solve this issue: {task}\n\nYou can execute bash commands and edit files.\n{base}\n"
        "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT\n<system_information>\nLinux\n</system_information>"
    )
    return _request(LIBRARY, ("system", "Be of help."), ("user", text), tools=["bash"])


def aider(base, task, directory):
    example = ("user", "Change the greeting."), ("assistant", prose(60, "example"))
    fresh = ("user", "I switched to a new code base. Forget the rest."), ("assistant", "Ok.")
    last = ("user", f"{task}\n\n# File editing rules:\n{prose(80, 'rules')}")
    return _request(LIBRARY, ("system", base), *example, *fresh, last)


def inspect(base, task, directory):
    return _request(LIBRARY | {"x-irid": "1"}, ("system", base), ("user", task))


OPENINGS = {
    "omp": omp,
    "qwen-code": qwen_code,
    "terminus-2": terminus,
    "mini-swe-agent": mini_swe_agent,
    "aider": aider,
    "inspect": inspect,
}
