"""Writes requests straight into a ledger, with a clock of its own, and runs the real analysis and rules on them."""

import json

import msgspec
from msgspec.structs import replace

from served.alarms import decisions
from served.alarms.job import update_alarms
from served.analysis.analyser import Analyser
from served.config.schema import AlarmConfig
from served.ledger import facts, outbox
from served.ledger.selection import Selection
from served.ledger.store import Ledger
from served.records import Arrival, Condition, Counts, Ending, Launch
from served.reports import detail
from served.reports.alarms import firing_alarms
from served.reports.compare import compare
from served.reports.manifest import manifest
from served.reports.names import run_named
from served.reports.requests import selected_requests
from served.reports.runs import selected_runs
from served.weights.header import read_header
from served.wire import APIS
from served.wire.tags import parse_tags
from tests.support import models
from tests.support.daemon import run_served


class Traffic:
    def __init__(self, state_dir, now=1_900_000_000.0):
        self.ledger, self.now, self.config = Ledger(state_dir, create=True), now, AlarmConfig()
        vocabulary = str(models.model())
        self.condition = Condition(
            weights_sha256="a" * 64,
            vocabulary_sha256=read_header(vocabulary).vocabulary_sha256,
            tokenizer_path=vocabulary,
            context=65536,
            sampler={"temperature": 0.6},
            sampler_sources={"temperature": "config"},
            mtp=False,
        )
        self.launches = {}

    def launch(self, model="m", reason="start", **changes):
        with self.ledger.transaction():
            launch = Launch(time=self.now, model=model, condition=replace(self.condition, **changes), reason=reason)
            self.launches[model] = facts.append(self.ledger, launch)

    def begin(self, request, **fields):
        path, body, headers = request
        tags, _, path = path.removeprefix("/t/").partition("/") if path.startswith("/t/") else ("", "", path[1:])
        api = next(api for api in APIS.values() if api.path == f"/{path.partition('?')[0]}")
        self.now += 1
        arrival = Arrival(
            time=self.now,
            api=api.name,
            source="live",
            model=body["model"],
            model_asked=body["model"],
            tags=parse_tags(tags),
            headers=headers,
        )
        arrival = replace(arrival, sampler_overrides=api.sampler_overrides(body), output_limit=api.output_limit(body))
        with self.ledger.transaction():
            facts.set_rules(self.ledger, self.config.rule_settings, self.now)
            return facts.arrive(self.ledger, replace(arrival, **fields), json.dumps(body).encode())

    def end(self, number, outcome="ok", prompt=None, cached=None, said=None, **fields):
        model = facts.get(self.ledger, Arrival, number).model
        if model not in self.launches:
            self.launch(model)
        self.now += 1
        ending = Ending(
            time=self.now,
            outcome=outcome,
            counts=Counts(prompt_tokens=prompt, cached_tokens=cached, output_tokens=prompt and 10),
            launch=self.launches[model],
            sampler_changes={},
        )
        with self.ledger.transaction():
            facts.end(self.ledger, number, replace(ending, **fields), said)
        return number

    def send(self, request, outcome="ok", **fields):
        return self.end(self.begin(request), outcome, **fields)

    def analyse(self):
        Analyser(self.ledger).catch_up()
        return self.ledger

    def show(self, name):
        return json.loads(msgspec.json.encode(detail.show(self.analyse(), str(name))))

    def accept(self, alarm):
        return decisions.accept(self.ledger, alarm["id"], self.now)

    def placed(self):
        """Each request's run, numbered from 0, and its kind."""
        requests = msgspec.to_builtins(selected_requests(self.analyse(), Selection(), None))
        runs = list(dict.fromkeys(request["run"] for request in requests))
        return [(runs.index(request["run"]), request["kind"]) for request in requests]

    def firing(self, *requests):
        """Sends these, runs the alarm job, and returns the alarms that fire."""
        for request in requests:
            self.send(request)
        update_alarms(self.analyse())
        return msgspec.to_builtins(firing_alarms(self.ledger))

    def verdict(self, run):
        """After the alarm job has run."""
        self.firing()
        return manifest(self.ledger, run_named(self.ledger, run)).verdict

    def verdicts(self):
        """Of every run, in the order in which they began."""
        self.firing()
        return [run.verdict for run in selected_runs(self.ledger, Selection(), None)]

    def differences(self, a, b):
        self.firing()
        found = compare(self.ledger, [Selection.parse_or_run(side, self.now) for side in (a, b)])
        return [difference.variable for difference in found.differences]

    def notifications(self):
        return [each.event for each in outbox.pending(self.ledger) if each.channel == "webhook"]

    def cli(self, *arguments, expect=0):
        return run_served(*arguments, "--state-dir", self.ledger.state_dir, expect=expect).stdout.decode()

    def json(self, *arguments, expect=0):
        return json.loads(self.cli(*arguments, "--json", expect=expect))
