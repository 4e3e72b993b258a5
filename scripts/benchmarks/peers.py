"""served and its peers behind one interface. Every peer is given requests that are already repaired."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from typing import NamedTuple

from served.build.engines import find_engine
from served.config.schema import ModelConfig
from served.gpu import choose_gpus
from served.wire import APIS, sse
from served.wire.reply import Reply
from tests.support.daemon import Daemon, call, send, until

CONTEXT = 32768
THREADS = len(os.sched_getaffinity(0))


class Result(NamedTuple):
    first_token_seconds: float
    seconds: float
    text: str
    reply: Reply


def api_of(path):
    return next(api for api in APIS.values() if path.partition("?")[0].endswith(api.path))


def _text(event):
    delta = event["choices"][0].get("delta") if event.get("choices") else event.get("delta")
    return delta if isinstance(delta, str) else (delta or {}).get("content") or (delta or {}).get("text") or ""


class Peer:
    name = ""

    def __init__(self, directory, models, options, slots=1, **settings):
        """`models` gives each name its file, and a name that starts with "hybrid" has MTP."""
        self.directory, self.models, self.options, self.slots = (
            directory / self.name.replace(" ", "-"),
            models,
            options,
            slots,
        )
        self.directory.mkdir()
        self.settings, self.process, self.url = settings, None, None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def launch(self, command, health, **environment):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        self.url = f"http://127.0.0.1:{port}"

        def ready():
            assert self.process.poll() is None, (self.directory / "log").read_text()[-2000:]
            with contextlib.suppress(OSError, http.client.HTTPException):
                return call(self.url, health).status == 200

        with (self.directory / "log").open("a") as log:
            variables = os.environ | {name: str(value).replace("{port}", port) for name, value in environment.items()}
            line = [str(word).replace("{port}", port) for word in command]
            self.process = subprocess.Popen(line, stdout=log, stderr=log, env=variables, start_new_session=True)
        until(ready, 600)

    def stop(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def translate(self, path, body):
        return api_of(path).path, api_of(path).repair(body).body

    def select(self, model):
        """Called inside the timing."""

    def ask(self, request, *, from_stopped=False):
        path, body = self.translate(*request[:2])
        data, api, parser, reply = json.dumps(body | {"stream": True}).encode(), api_of(path), sse.Parser(), Reply()
        started, first, text = time.perf_counter(), None, []
        if from_stopped:
            self.start()
        self.select(body["model"])
        with contextlib.closing(
            send(self.url, path, data, request[2] | {"content-type": "application/json"}, 3600)
        ) as sent:
            response = sent.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{self.name}: {response.status} {response.read()[:300]}")
            while chunk := response.read1():
                for event in filter(None, (event.data for event in parser.feed(chunk))):
                    api.read(event, reply)
                    text.append(_text(event))
                first = first or (time.perf_counter() if reply.has_output else None)
        if reply.error or not first:
            raise RuntimeError(f"{self.name}: no answer: {reply.error}")
        return Result(first - started, time.perf_counter() - started, "".join(text), reply)


class Served(Peer):
    name = "served"

    def keys(self, model):
        return {"context": CONTEXT, "slots": self.slots, "mtp": "on" if model.startswith("hybrid") else "off"}

    def start(self):
        tables = {name: {"path": path} | self.keys(name) for name, path in self.models.items()}
        self.daemon = Daemon(self.directory, tables, **self.settings).start()
        self.url = self.daemon.url

    def stop(self):
        self.daemon.stop()

    def translate(self, path, body):
        return path, body


class Bare(Peer):
    """Restarted for each change of model, as llama-swap does it."""

    name = "llama-server"
    loaded = None

    def flags(self, model):
        drafting = {"spec-type": "draft-mtp", "spec-draft-n-max": 3} if model.startswith("hybrid") else {}
        return {"model": self.models[model], "ctx-size": CONTEXT * self.slots, "parallel": self.slots} | drafting

    def engine(self):
        return [find_engine(choose_gpus(ModelConfig(""))), "--port", "{port}", "--offline"]

    def start(self):
        self.loaded = None

    def select(self, model):
        if model != self.loaded:
            self.stop()
            self.launch(
                [*self.engine(), *(word for k, v in self.flags(model).items() for word in (f"--{k}", v))], "/health"
            )
            self.loaded = model


class Router(Bare):
    name = "llama-server router"

    def start(self):
        sections = (
            f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in self.flags(name).items()) for name in self.models
        )
        (presets := self.directory / "models.ini").write_text("\n".join(sections))
        self.launch([*self.engine(), "--models-preset", presets, "--models-max", 1], "/health")

    def select(self, model):
        pass


class DefaultServed(Served):
    name = "served on its defaults"

    def keys(self, model):
        return {}


class DefaultBare(Bare):
    name = "llama-server on its defaults"

    def flags(self, model):
        return {"model": self.models[model]}


class DefaultRouter(DefaultBare, Router):
    name = "router on its defaults"


class ChatOnly(Peer):
    def translate(self, path, body):
        """Tools go into the system message as the template would put them, so that all peers get the same text."""
        api = api_of(path)
        conversation = api.conversation(api.repair(body).body)
        roles = {"tool": "user"}
        messages = [
            {"role": roles.get(m.role, m.role), "content": "\n".join(block.text for block in m.blocks)}
            for m in conversation.messages
        ]
        messages[0]["content"] = (
            "".join(f"{json.dumps(tool.as_chat())}\n" for tool in conversation.tools) + messages[0]["content"]
        )
        options = {"max_tokens": api.output_limit(body), "temperature": 0, "stream_options": {"include_usage": True}}
        return APIS["chat"].path, {"model": body["model"], "messages": messages} | options


class PythonServer(ChatOnly):
    name = "llama_cpp.server"

    def start(self):
        shared = {"n_ctx": CONTEXT, "n_threads": THREADS, "n_gpu_layers": -1, "logits_all": False, "flash_attn": True}
        shared |= {"chat_format": "chatml", "use_mlock": False, "verbose": False}
        tables = [{"model": str(path), "model_alias": name} | shared for name, path in self.models.items()]
        (config := self.directory / "config.json").write_text(json.dumps({"models": tables}))
        self.launch(
            [sys.executable, "-m", "llama_cpp.server", "--config_file", config],
            "/v1/models",
            HOST="127.0.0.1",
            PORT="{port}",
        )


class Ollama(ChatOnly):
    name = "Ollama"
    TEMPLATE = (
        "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
    )

    def start(self):
        is_new = not (self.directory / ".ollama").exists()
        settings = {
            "OLLAMA_MAX_LOADED_MODELS": 1,
            "OLLAMA_CONTEXT_LENGTH": CONTEXT,
            "OLLAMA_KEEP_ALIVE": -1,
            "OLLAMA_FLASH_ATTENTION": 1,
        }
        self.launch(
            [self.options.ollama, "serve"], "/", HOME=self.directory, OLLAMA_HOST="127.0.0.1:{port}", **settings
        )
        for name, path in self.models.items() if is_new else ():
            path = self.options.headless() if name == "hybrid" else path  # it cannot load a file with an MTP head
            recipe = f'FROM {path}\nTEMPLATE """{self.TEMPLATE}"""\nPARAMETER num_thread {THREADS}\n'
            (file := self.directory / "Modelfile").write_text(recipe)
            variables = os.environ | {"HOME": str(self.directory), "OLLAMA_HOST": self.url}
            subprocess.run(
                [self.options.ollama, "create", name, "-f", file], env=variables, check=True, capture_output=True
            )


@contextlib.contextmanager
def started(kinds, directory, models, options, slots=1, **settings):
    kinds = [kind for kind in kinds if kind.name not in options.without]
    if Ollama in kinds and not options.ollama:
        print("Ollama is left out: it is not on PATH, and --ollama was not given.")
    with contextlib.ExitStack() as stack:
        present = (kind for kind in kinds if kind is not Ollama or options.ollama)
        yield [stack.enter_context(kind(directory, models, options, slots, **settings)) for kind in present]


EVERYONE = (Served, Bare, DefaultBare, Router, PythonServer, Ollama)
