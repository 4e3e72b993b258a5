"""An Inspect task of one sample: run_inspect.py TASK. ~/system.md extends its system message."""

import os
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, system_message

personal = Path.home() / "system.md"
system = "Answer as a programmer would.\n" + (personal.read_text() if personal.exists() else "")
task = inspect_ai.Task(dataset=[Sample(input=sys.argv[1])], solver=[system_message(system), generate()])
(log,) = inspect_ai.eval(task, model=f"openai-api/openai/{os.environ['OPENAI_MODEL']}", display="plain")
sys.exit(log.status != "success")
