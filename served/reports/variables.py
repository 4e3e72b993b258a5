"""Every value that each variable took in one run."""

import posixpath
from typing import NamedTuple

from served import variables
from served.ledger import facts, findings, fingerprints, parts, requests
from served.ledger.store import Ledger
from served.prompt.parts import digest, preamble_digest
from served.records import Json, Record
from served.reports.later_parts import later_parts
from served.variables import Values, canonical
from served.verdicts.settings import client_values, is_adapted_limit, shapes_result

Taken = dict[str, list[Json]]  # by variable, its distinct values in order


class RunVariables(NamedTuple):
    main: Taken
    subagents: dict[str, Taken]  # by kind of sub-agent: where it differed from the main agent
    subagents_in_full: dict[str, Taken]
    task: str | None  # what `project files` belong to
    unseen: set[str]  # behind an upstream
    first: Record
    of_server: set[str]  # the variables that the client has no say in
    from_file: set[str]  # the sampler's keys that the weights' file supplied
    missing: str | None  # why the values are not all there


def run_variables(ledger: Ledger, records: list[Record]) -> RunVariables:
    by_id, leaders = {record.request.id: record for record in records}, dict[str | None, tuple[Record, str]]()
    main, subagents, unseen, missing = list[Values](), dict[str, list[Values]](), set[str](), None
    from_file, of_server, by_launch = set[str](), set[str](), dict[int | None, Values]()
    for record in filter(shapes_result, records):
        fingerprint, condition = fingerprints.get(ledger, record.request.id), facts.condition_of(ledger, record.ending)
        leader, kind = leaders.setdefault(fingerprint.identity.agent, (record, fingerprint.tools or ""))
        values, launch = client_values(record, fingerprint, condition), record.ending.launch if record.ending else None
        if launch not in by_launch:
            by_launch[launch] = variables.of_server(condition) if condition else {}
        server = dict(by_launch[launch])
        if is_adapted_limit(leader, record, condition, by_id.get(record.request.parent or 0)):
            values["output limit"] = client_values(leader, fingerprint, condition)["output limit"]
        server.pop("max_output_tokens", None)  # it shows in the output limit
        if fingerprint.settings is None:
            missing = "its settings are not known"
        if not condition or not (condition.weights_sha256 or condition.upstream_model):
            server["weights"] = server.get("weights", {}) | {"model": record.arrival.model_asked}
        sources = (condition and condition.sampler_sources) or {}
        from_file |= {key for key, source in sources.items() if source == "gguf" and key not in values["sampler"]}
        of_server |= server.keys() - {"sampler"}
        unseen.update(variables.unseen(condition) if condition else ())
        values = server | values | {"sampler": server.get("sampler", {}) | values["sampler"]}
        if "seed" in values["sampler"]:
            values["seed"] = {"seed": values["sampler"].pop("seed")}
        (subagents.setdefault(kind, []) if record.request.kind == "subagent" else main).append(values)
    taken, task = _taken(main), None
    first = requests.first_of(ledger, records[0].request.run)
    if first.opens and (found := parts.of(ledger, first.id)):
        later_findings = [e.finding for e in findings.of_run(ledger, first.run) if e.line == findings.OF_REQUEST]
        gained = (finding.causes[0] for finding in later_findings if finding.rule == "jump")
        # Reading every request's parts is slow, and needless where the rule has done so and found nothing.
        was_searched = records[0].arrival.source == "live" and not any(c.off for _, c in findings.rule_settings(ledger))
        came = later_parts(ledger, records, first.id) if later_findings or not was_searched else []
        outside = (part.name for part in came if part.origin == "outside")
        later = sorted({*(posixpath.basename(name) for name in outside), *gained})
        shared = preamble_digest(part for part in found if part.origin != "project")
        taken["preamble"] = [{"preamble": shared} | ({"gained later": tuple(later)} if later else {})]
        taken["project files"] = [{"project files": preamble_digest(p for p in found if p.origin == "project")}]
        text_digest = digest(*(part.stable_digest for part in found if part.kind == "task"))
        task = by_id[first.id].arrival.tags.get("task") or f"the task {text_digest[:8]}"
    else:
        missing = "its preamble is not known"
    apart = {kind: _taken([_beside(main[0] if main else {}, one) for one in each]) for kind, each in subagents.items()}
    if open_request := next((record.request.id for record in records if not record.ending), None):
        missing = f"request {open_request} is in flight"
    in_full = {kind: _taken(each) for kind, each in subagents.items()}
    return RunVariables(
        taken,
        apart,
        in_full,
        task,
        unseen,
        by_id[first.id],
        of_server,
        from_file,
        missing if main else "none of its requests was answered",
    )


def _beside(main: Values, own: Values) -> Values:
    apart: Values = {}
    for name, facet, _, value in variables.changes(main, own):
        apart.setdefault(name, {})[facet] = "unset" if value is None else value
    return apart


def _taken(requests_values: list[Values]) -> Taken:
    distinct = [values for n, values in enumerate(requests_values) if not n or values != requests_values[n - 1]]
    names = dict.fromkeys(name for values in distinct for name in values)
    return {name: list({canonical(v.get(name, {})): v.get(name, {}) for v in distinct}.values()) for name in names}
