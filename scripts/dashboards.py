"""Writes the Grafana dashboards. Run it after a change here: .venv/bin/python scripts/dashboards.py"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import LineInterpolation, StackingMode
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

DIRECTORY = Path(__file__).parents[1] / "configs/grafana/dashboards"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
BOX = 'instance=~"$instance"'
MODEL = f'{BOX}, model=~"$model"'
CLIENT = f'{MODEL}, client=~"$client"'
SERIES = "{{client}} on {{model}} {{profile}} ({{instance}})"
WHERE = "{{model}} ({{instance}})"
GPU = "GPU {{gpu}} ({{instance}})"
ANNOTATION_TEXTS = {
    "Alarms": f"{{{{rule}}}}: {SERIES}",
    "Condition changes": WHERE
    + ": weights {{weights_sha256}}, engine {{engine_build}}, context {{context}}, MTP {{mtp}}",
}


def rate(metric, labels=CLIENT, by="instance, model"):
    return f"sum by ({by}) (rate({metric}{{{labels}}}[$__rate_interval]))"


def quantiles(metric, labels=CLIENT):
    buckets = rate(f"{metric}_bucket", labels, "instance, model, le")
    return [(f"histogram_quantile({q / 100}, {buckets})", f"p{q} {WHERE}") for q in (50, 95)]


def panel(title, unit, *queries, width=12, stacked=False, steps=False, least=0, most=None):
    built = timeseries.Panel().title(title).unit(unit).datasource(SOURCE).span(width).height(9)
    built.legend(common.VizLegendOptions().show_legend(True))
    for letter, (expression, legend) in zip("ABCD", queries, strict=False):
        built.with_target(prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend))
    if least is not None:
        built.min(least)
    if most := 1 if unit == "percentunit" else most:
        built.max(most)
    if stacked:
        built.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(60)
    if steps:
        built.line_interpolation(LineInterpolation.STEP_AFTER)
    return built


def variable(name, metric):
    built = dashboard.QueryVariable(name).datasource(SOURCE).query(f"label_values({metric}, {name})")
    return built.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).multi(True).include_all(True).all_value(".*")


def board(title, uid, since, panels):
    built = dashboard.Dashboard(f"served: {title}").uid(uid).tags(["served"]).refresh("30s").time(since, "now")
    built.with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    built.with_variable(variable("instance", "served_recording"))
    for name in ("model", "client"):
        built.with_variable(variable(name, f"served_requests_total{{{BOX}}}"))
    for each in panels:
        built.with_panel(each)
    return built


def annotation(name, colour, expression):
    return dashboard.AnnotationQuery().name(name).datasource(SOURCE).enable(True).icon_color(colour).expr(expression)


def prompt_growth():
    preamble = (f"sum without (part) (served_preamble_tokens{{{CLIENT}}})", SERIES)
    reference = (f"served_preamble_reference_tokens{{{CLIENT}}}", f"reference: {SERIES}")
    parts = (f"avg by (part) (served_preamble_tokens{{{CLIENT}}})", "{{part}}")
    hit_rate = (f"{rate('served_cached_tokens_total')} / {rate('served_prompt_tokens_total')}", WHERE)
    panels = [
        panel("The preamble against its reference", "short", preamble, reference, width=24, steps=True),
        panel("The preamble by part (mean of the chosen series)", "short", parts, stacked=True, steps=True),
        panel("Room left to work", "short", (f"served_room_tokens{{{CLIENT}}}", SERIES), steps=True, least=None),
        panel("Cache hit rate", "percentunit", hit_rate),
        panel(
            "Tokens lost to cache misses, per second",
            "short",
            (rate("served_cache_lost_tokens_total", by="cause"), "{{cause}}"),
        ),
    ]
    # Over a long range Grafana's steps are far apart, so each looks back over its whole step.
    firing = f"max_over_time(served_alarm_firing{{{MODEL}}}[$__interval]) == 1"
    info = f"served_model_info{{{MODEL}}}"
    # A model that comes back after a swap has a condition that was seen before.
    changed = f"last_over_time({info}[$__interval]) unless last_over_time({info}[7d] offset $__interval)"
    return (
        board("Prompt growth", "served-growth", "now-7d", panels)
        .annotation(annotation("Alarms", "red", firing))
        .annotation(annotation("Condition changes", "blue", changed))
    )


def serving():
    accepted = f"{rate('served_draft_accepted_tokens_total', MODEL)} / {rate('served_draft_tokens_total', MODEL)}"
    thinking = f"{rate('served_reasoning_tokens_total')} / {rate('served_output_tokens_total')}"
    cut_off = rate("served_replies_cut_off_total", by="instance, model, reason")
    endings = (f"sum by (ending) (served_run_endings{{{CLIENT}}})", "{{ending}}")
    marks = rate("served_reply_marks_total", by="instance, model, mark")
    tokens = [(rate(f"served_{kind}_tokens_total"), f"{kind} {WHERE}") for kind in ("prompt", "cached", "output")]
    requests = [(f"served_requests_{state}{{{MODEL}}}", f"{state} {WHERE}") for state in ("running", "queued")]
    memory = [(f"served_gpu_memory_{what}_bytes{{{BOX}}}", f"{what} {GPU}") for what in ("used", "size")]
    panels = [
        panel("Time to first token", "s", *quantiles("served_first_token_seconds")),
        panel("Decode rate, tokens per second", "short", *quantiles("served_decode_tokens_per_second")),
        panel(
            "Requests by outcome", "reqps", (rate("served_requests_total", by="outcome"), "{{outcome}}"), stacked=True
        ),
        panel("Tokens per second", "short", *tokens),
        panel("Share of output that is reasoning", "percentunit", (thinking, WHERE)),
        panel("Replies cut off, per hour", "short", (f"3600 * {cut_off}", "{{reason}} " + WHERE)),
        panel("Runs by how they ended", "short", endings, stacked=True, steps=True),
        panel("Marked replies, per hour", "short", (f"3600 * {marks}", "{{mark}} " + WHERE)),
        panel("MTP acceptance", "percentunit", (accepted, WHERE)),
        panel("Loaded models", "short", (f"served_model_loaded{{{MODEL}}}", WHERE), stacked=True, steps=True),
        panel("Queue time", "s", *quantiles("served_queue_seconds")),
        panel("Open requests", "short", *requests, steps=True),
        panel("GPU memory", "bytes", *memory, (f"served_gpu_model_memory_bytes{{{MODEL}}}", WHERE)),
        panel("GPU utilisation", "percentunit", (f"served_gpu_utilization_ratio{{{BOX}}}", GPU)),
        panel("GPU power", "watt", (f"served_gpu_power_watts{{{BOX}}}", GPU), width=8),
        panel("GPU temperature", "celsius", (f"served_gpu_temperature_celsius{{{BOX}}}", GPU), width=8),
        panel(
            "GPU throttling",
            "short",
            (f"served_gpu_throttled{{{BOX}}}", "{{reason}} " + GPU),
            width=8,
            steps=True,
            most=1,
        ),
    ]
    return board("Serving", "served-serving", "now-6h", panels)


def rendered():
    files = {}
    for name, built in (("prompt-growth.json", prompt_growth()), ("serving.json", serving())):
        document = json.loads(JSONEncoder().encode(built.build()))
        for each in document["annotations"].get("list", []):  # these keys are the data source's, which the SDK lacks
            each |= {"titleFormat": each["name"], "textFormat": ANNOTATION_TEXTS[each["name"]], "step": "1m"}
        files[name] = json.dumps(document, sort_keys=True, indent=2) + "\n"
    return files


if __name__ == "__main__":
    for name, text in rendered().items():
        (DIRECTORY / name).write_text(text)
