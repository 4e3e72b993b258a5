"""served beside itself at another size."""

import contextlib
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gguf

from served.ledger import facts
from served.ledger.store import Ledger
from served.records import Arrival, Counts, Ending, ReplyText
from served.weights.header import read_header
from served.wire import APIS
from served.wire.reply import Reply
from served.wire.stream import ReplyStream
from tests.support import models
from tests.support.daemon import SERVED, Daemon, scripted_engine
from tests.support.shapes import CLIENTS, Run, prose
from tests.support.traffic import Traffic


def timed(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def side_by_side(label, actions, rounds):
    """The actions take turns. Prints each one's median, and the last as a multiple of the first."""
    samples = zip(*([timed(action) for action in actions] for _ in range(rounds)), strict=True)
    medians = [1000 * statistics.median(seconds) for seconds in samples]
    ratio = f" ({medians[-1] / medians[0]:.2f}x)" if len(medians) > 1 else ""
    print(f"{label}: {' and '.join(f'{median:.{1 + (median < 10)}f} ms' for median in medians)}{ratio}", flush=True)


def storage(directory, options):
    """Disk use and analysis time for 100 runs of 30 turns on a 30k-token preamble, with replies of 500 tokens."""
    traffic, raw_bytes, seconds = Traffic(directory), 0, {}
    for number in range(options.rounds or 100):
        run = Run(
            CLIENTS[number % 4],
            directory=f"/work/{number}",
            task=prose(100, number),
            base_tokens=14000,
            tools=30,
            tool_tokens=500,
        )
        for turn in range(30):
            said = ReplyText(reasoning="", text=prose(500, f"said {number} {turn}"), tool_calls=())
            request = traffic.send(run.request(), prompt=40000, cached=40000, said=said)
            raw_bytes += facts.get(traffic.ledger, Arrival, request).body_bytes + len(said.text)
            size = 8000 if turn == 20 and number % 10 == 9 else 400
            label = (
                "a preamble never seen"
                if turn == 0 and number < 4
                else f"turn {turn + 1}"
                if turn in (0, 1, 29)
                else "other"
            )
            seconds.setdefault(
                "turn 22, with 8,000 new tokens" if turn == 21 and number % 10 == 9 else label, []
            ).append(timed(traffic.analyse))
            run.turn(prose(size, f"{number} {turn}"), said.text)
    traffic.ledger.close()
    on_disk = sum(file.stat().st_size for file in directory.glob("ledger.db*"))
    print(f"{raw_bytes / 1e6:.0f} MB of requests and replies take {on_disk / 1e6:.1f} MB: 1/{raw_bytes / on_disk:.0f}")
    for label in sorted(seconds.keys() - {"other"}):
        print(f"analysing {label}: {1000 * statistics.median(seconds[label]):.1f} ms")


def _multiply(state_dir, copies, tag=("profile", "clean")):
    """Appends shifted copies of every row that grows with the requests. The chain does not hold over them."""
    with Ledger(state_dir) as ledger, ledger.transaction():
        n, seqs = ledger.value("SELECT max(id) FROM requests"), facts.head(ledger)[0]
        for k in range(1, copies):
            step, later = k * n, k * 100_000
            for sql in (
                f"INSERT INTO facts SELECT seq + {k * seqs}, type, subject + {step}, data, hash "
                f"FROM facts WHERE seq <= {seqs}",
                f"INSERT INTO requests SELECT id + {step}, time + {later}, run + {step}, kind, client, model, "
                f"evidence, parent + {step}, opens, miss, root + {step}, marks FROM requests WHERE id <= {n}",
                f"INSERT INTO runs SELECT id + {step}, name || '-{k}' FROM runs WHERE id <= {n}",
                f"INSERT INTO readings SELECT request + {step}, data, parts, reasoning_tokens "
                f"FROM readings WHERE request <= {n}",
                f"INSERT INTO bodies SELECT request + {step}, pieces FROM bodies WHERE request <= {n}",
                f"INSERT INTO summaries SELECT run + {step}, series, ending, "
                f"json_set(data, '$.run', run + {step}, '$.first', run + {step}) FROM summaries WHERE run <= {n}",
                f"INSERT INTO scores SELECT run + {step}, NULL, data FROM scores WHERE run <= {n}",
                f"INSERT INTO tags SELECT '{tag[0]}', '{tag[1]}', time + {later}, id + {step} "
                f"FROM requests WHERE id <= {n}",
                f"INSERT INTO links SELECT randomblob(12), id + {step} FROM requests WHERE id <= {n}",
            ):
                ledger.run(sql)
        for cursor in ("analysis", "watch"):
            ledger.move_cursor(cursor, facts.head(ledger)[0])


def _get(daemon, path):
    assert daemon.call(path, None, {"authorization": f"Bearer {daemon.token}", "accept": "text/html"}).status == 200


def ledger_size(directory, options):
    """Commands, pages, a scrape and an alarm check, at ten thousand requests and at a million."""
    traffic = Traffic(directory / "small/state", now=1_700_000_000.0)
    for number in range(250):
        run = Run(
            CLIENTS[number % 4],
            model="ab"[number // 4 % 2],
            task=f"Task {number}.",
            tags=f"profile=clean,run=r{number}",
        )
        for _ in range(20):
            traffic.send(run.request(), prompt=900, cached=880)
            run.turn()
    for number in range(100):
        run = Run(
            CLIENTS[number % 4], model="a", task=f"Task {number}.", tags=f"profile=clean,batch=b,task=t{number % 25}"
        )
        for _ in range(50):
            traffic.send(
                run.request(), prompt=900, cached=880, queue_seconds=0.1, first_token_seconds=0.5, duration_seconds=1
            )
            run.turn()
    traffic.firing()
    traffic.ledger.close()
    shutil.copytree(directory / "small", directory / "large")
    _multiply(directory / "large/state", 100)
    with contextlib.ExitStack() as stack:
        tables, engine = {"m": {"path": models.model(), "warm_start": False}}, scripted_engine(directory)
        daemons = [stack.enter_context(Daemon(directory / size, tables, engine=engine)) for size in ("small", "large")]

        def run_and_check(daemon):
            daemon.call(*Run().request())
            daemon.api("check", b"")

        rounds = options.rounds or 9
        commands = (
            "requests",
            "runs",
            "runs --model a --tag profile=clean",
            "requests --client pi",
            "show r7",
            "diff r1 r5",
        )
        for command in (
            *commands,
            "manifest r7",
            "alarms",
            "check",
            "check --tag run=r7",
            "report batch=b --by model,client,task",
            "transcript r7",
        ):
            side_by_side(f"served {command}", [lambda d=d, c=command: d.cli(*c.split()) for d in daemons], rounds)
        pages = ("/", "/series?client=pi&model=a&profile=clean", "/runs", "/runs?model=a&page=3", "/show/r7")
        pages += ("/transcript/r7", "/report?batch=b", "/compare?a=task=t1&b=task=t2", "/alarms", "/models")
        for path in (*pages, "/api/requests", "/metrics"):
            side_by_side(f"GET {path}", [lambda d=d, p=path: _get(d, p) for d in daemons], rounds)
        side_by_side("a new run, analysed and checked", [lambda d=d: run_and_check(d) for d in daemons], rounds)
        side_by_side(
            "served --help", [lambda: subprocess.run([SERVED, "--help"], capture_output=True, check=True)], rounds
        )
    for command in ("verify", "export", "rebuild", "compare model=a model=b"):
        action = partial(daemons[0].cli, *command.split())
        side_by_side(f"served {command}, at ten thousand", [action], 1)


def results(directory, options):
    """The report of a batch of 2,000 scored runs and 100,000 requests."""
    traffic, rows = Traffic(directory / "state", now=1_700_000_000.0), ["run,reward"]
    for number in range(100):
        tags = f"batch=b,task=t{number // 4},run=r{number}"
        run = Run(CLIENTS[number % 4], task=f"Task {number // 4}.", tags=tags)
        for _ in range(50):
            traffic.send(run.request(), prompt=900, cached=880, first_token_seconds=0.5, duration_seconds=1)
            run.turn()
        rows.append(f"r{number},{number % 3 % 2}")
    (directory / "scores.csv").write_text("\n".join(rows))
    traffic.cli("import", directory / "scores.csv")
    traffic.firing()
    traffic.ledger.close()
    _multiply(directory / "state", 20, ("batch", "b"))
    assert sum(group["runs"] for group in traffic.json("report", "batch=b")) == 2000
    rounds = options.rounds or 5
    for command in ("report batch=b", "report batch=b --by client,task", "report batch=b --rerun"):
        side_by_side(f"served {command}", [partial(traffic.cli, *command.split())], rounds)
    with Daemon(directory, {"m": {"path": models.model()}}, engine=scripted_engine(directory)) as daemon:
        side_by_side("the page", [partial(_get, daemon, "/report?batch=b")], rounds)


def request_size(directory, options):
    """What served itself spends on a request of the usual size, and on one ten times as large."""
    with Daemon(
        directory, {"m": {"path": models.model()}}, command=("capture", "--tokenizer", models.model())
    ) as daemon:
        for label, analysed in (("answered", False), ("answered and analysed", True)):

            def requests(scale, label=label):
                for number in range(9):
                    run = Run(
                        "claude-code",
                        base_tokens=4000 * scale,
                        tools=50 * scale,
                        task=prose(25000 * scale, f"{label} {number}"),
                    )
                    for turn in range(100 * scale):
                        run.turn(f"result {turn}")
                    yield run.request()

            def action(pending, analysed=analysed):
                daemon.call(*pending.pop())
                if analysed:
                    daemon.api("alarms")

            daemon.api("alarms")
            side_by_side(label, [partial(action, list(requests(scale))) for scale in (1, 10)], 9)
        print("sizes:", [f"{request['body_bytes'] / 1e6:.2f} MB" for request in daemon.requests()[-2:]])


def memory(directory, options):
    """The resident memory of the daemon and its analysis process over 50,000 requests."""

    def megabytes(pid):
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024

    table = {
        "path": models.model("attention", width=64, layers=1),
        "context": 4096,
        "slots": 2,
        "engine_args": ["--threads", "1"],
    }
    with Daemon(directory, {"m": table}) as daemon, ThreadPoolExecutor(2) as pool:

        def one_run(number):
            run = Run(CLIENTS[number % 4], base_tokens=40, tools=1, task=f"Task {number}.", tags=f"run=r{number}")
            for turn in range(5):
                assert daemon.call(*run.request(stream=turn % 2 == 0)).status == 200
                run.turn()

        total = (options.rounds or 50_000) // 5
        for start in range(0, total, total // 5):
            list(pool.map(one_run, range(start, start + total // 5)))
            daemon.api("check", b"")
            worker = daemon.children("served.worker")[0]
            done = int(daemon.metric("served_requests_total"))
            print(
                f"after {done:,}: daemon {megabytes(daemon.process.pid)} MB, analysis {megabytes(worker)} MB",
                flush=True,
            )


def replies(directory, options):
    """What keeping a reply adds to served's work on each token and at each ending."""
    api, text = APIS["chat"], prose(500)
    events = [
        api.encode({"id": "x", "choices": [{"index": 0, "delta": {"content": f" {word}"}}]}) for word in text.split()
    ]
    ending, traffic = Ending(time=0, outcome="ok", counts=Counts()), Traffic(directory)

    def relay(kind):
        stream = ReplyStream(api, "m")
        stream.reply = kind()
        for event in events:
            stream.feed(event)

    class Forgetful(Reply):
        def add(self, to, piece):
            pass

    def record(said):
        with traffic.ledger.transaction():
            facts.end(traffic.ledger, facts.arrive(traffic.ledger, Arrival(time=0, api="chat"), None), ending, said)

    traffic.ledger.run("PRAGMA synchronous = FULL")
    said = ReplyText(reasoning="", text=text, tool_calls=())
    side_by_side(
        f"relaying {len(events)} tokens, dropped and kept", [partial(relay, Forgetful), partial(relay, Reply)], 200
    )
    side_by_side("an ending, without and with them", [partial(record, None), partial(record, said)], 200)


def header(directory, options):
    """Reading the header of a GGUF with a 250,000-token vocabulary."""
    writer, path = gguf.GGUFWriter(None, "llama"), directory / "vocabulary.gguf"
    writer.add_token_list([f"token{number}" for number in range(250_000)])
    writer.add_token_merges([f"token {number}" for number in range(250_000)])
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.close()
    side_by_side(
        "served's reader, and gguf.GGUFReader", [lambda: read_header(str(path)), lambda: gguf.GGUFReader(path)], 1
    )


CASES = (storage, ledger_size, results, request_size, memory, replies, header)
