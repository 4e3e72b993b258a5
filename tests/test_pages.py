"""The page over HTTP, on a ledger of 13 series and 470 runs. tests/test_browser.py looks at it."""

import html
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from served.prompt.diff import text_diff
from tests.conftest import hosted
from tests.support import models
from tests.support.busy_ledger import write_day
from tests.support.daemon import Daemon
from tests.support.shapes import Run

SERIES = "/series?client=opencode&model=m"


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    directory = tmp_path_factory.mktemp("day")
    write_day(directory / "state").ledger.close()
    with Daemon(directory, {"own": hosted(models.model("attention"))}, env={"TZ": "America/Los_Angeles"}) as daemon:
        yield daemon


def markup(daemon, path, status=200):
    answer = daemon.call(path, None, {"authorization": f"Bearer {daemon.token}", "accept": "text/html"})
    assert (answer.status, answer.headers["content-type"]) == (status, "text/html; charset=utf-8")
    return answer.raw.decode().partition("</style>")[2]


def words(daemon, path, status=200):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup(daemon, path, status))).split())


def test_a_day(day):
    """One test, so that one worker builds the ledger."""
    for check in (home, growth, filters, times, a_run, batch, models_page, sign_in):
        check(day)


def home(day):
    page, firing = markup(day, "/"), [alarm for alarm in day.api("alarms") if alarm["state"] == "firing"]
    assert len(firing) == 12
    assert {int(number) for number in re.findall(r'href="/alarms/(\d+)"', page)} == {a["id"] for a in firing}
    rules = re.findall(r'data-name="firing">(.*?)</td>', page)
    assert rules == ["jump"] * 12 + [""]
    states = re.findall(r'class="card (\w+)"', markup(day, "/alarms"))
    assert states == ["firing"] * 12 + ["resolved"]


def growth(day):
    (alarm,) = [a for a in day.api("alarms") if (a["model"], a["state"]) == ("m", "firing")]
    grown, page = alarm["tokens"] - alarm["reference_tokens"], markup(day, SERIES)
    assert 300 < grown < 330
    assert re.findall(r'class="mark (\w+)" style', page) == ["failed", "firing", "firing"]
    assert f"<span>+{grown}</span>" in page
    assert f"+{grown}</td>" in re.search(r"(?s)>opencode on m<.*?(<tr>|</table>)", markup(day, "/"))[0]
    assert re.findall(r"<h2>(\S+) <span", markup(day, f"/alarms/{alarm['id']}")) == ["/home/bench/.claude/CLAUDE.md"]
    assert day.json("diff", alarm["reference_request"], alarm["request"])["changes"][0]["name"].endswith("CLAUDE.md")
    assert "The chart has 120 runs" in words(day, html.unescape(re.search(r'href="([^"]*)">Earlier', page)[1]))
    gauges = (day.metric(f"served_preamble_{name}", model="m") for name in ("tokens", "reference_tokens"))
    assert next(gauges) - next(gauges) == grown


def filters(day):
    pages = [markup(day, f"/runs?batch=b1&page={number}") for number in (1, 2, 3, 4)]
    assert ("50 of 180 runs" in pages[0], [">Next<" in page for page in pages]) == (True, [True, True, True, False])
    assert len({name for page in pages for name in re.findall(r'"/show/run:([^"]*)"', page)}) == 180
    assert "server_error" in pages[2]
    slowest = re.findall(r'data-name="requests">(\d+)', markup(day, "/runs?sort=runs:-requests"))
    assert (slowest[0], len(slowest)) == ("31", 50)
    assert "50 of 90 runs" in words(day, "/runs/?select=batch%3Db1+task%3Dt0")
    assert "1 of 1 runs" in words(day, "/runs?select=run-1")
    for query, cause in (("select=client%3Dpi,client%3Dcodex", "client is given twice"), ("since=soon", "not a time")):
        assert re.search(
            f'(?s)<option value="pi".*</form>.*role="alert">[^<]*{cause}', markup(day, f"/runs?{query}", 400)
        )
    assert "no such page" in words(day, "/run", 404)


def times(day):
    began = datetime.fromisoformat(day.api("show/run-1")["time"]).astimezone(ZoneInfo("America/Los_Angeles"))
    page = words(day, f"/runs?until={began:%Y-%m-%dT%H:%M:%S}.999999")
    assert (f"{began:%Y-%m-%d %H:%M:%S}" in page, "1 of 1 runs" in page) == (True, True)
    assert "run-1 " in words(day, f"/runs?until={began:%Y-%m-%d}&sort=runs:started")
    assert re.search(r"Times in P[SD]T \(UTC-0[78]:00\)", page)


def a_run(day):
    name = "run:%3Cb%3Er%2F2%3F"
    page = words(day, f"/show/{name}")
    assert [each in page for each in ("Run <b>r/2?", "clean", "compaction", "cache miss of", "weights sha256")] == [
        True
    ] * 5
    whole, end = (words(day, f"/transcript/{name}?turn={turn}") for turn in (1, 26))
    assert [page.count("Working directory") for page in (whole, end)] == [1, 0]
    link = re.search(r'href="(/part/\d+/\d+)">[^<]*AGENTS.md', markup(day, f"/show/{name}"))[1]
    assert "Instructions from: /work/project/AGENTS.md" in words(day, link)
    assert "First request failed" in words(day, "/show/run-251")
    for run in ("x", "run:x", "request:1"):
        day.call(*Run(model="own", tags=f"run={run},profile=names").request())
    assert [f"Run {run} Verdict" in words(day, f"/show/run:{run}") for run in ("x", "run:x", "request:1")] == [True] * 3
    assert day.api("show/request:1")["id"] == 1


def batch(day):
    page, (group,) = words(day, "/report?batch=b0&model=m"), day.json("report", "batch=b0,model=m")
    assert f"m opencode {group['prompt_tokens']:,}" in page
    assert re.findall(r'href="/report\?batch=(\w+)"', markup(day, "/report")) == ["b0", "b2", "b1"]
    assert "Not comparable" in words(day, "/compare?a=b2&b=b0&model=m")
    assert "between 180 runs of A and 60 of B" in words(day, "/compare?a=b0&b=b2&model=m")
    assert "Comparable: nothing differs" in words(day, "/compare?a=run-1&b=run-3")


def models_page(day):
    page, condition = words(day, "/models"), day.model("own")["condition"]
    assert [each in page for each in (condition["weights_sha256"], "top_k 40", "have no MTP heads")] == [True] * 3


def sign_in(day):
    for token, cookie in (("wrong", "-refused=yes"), (day.token, f"={day.token}")):
        for answer in (
            day.call(f"/runs?batch=b1&token={token}"),
            day.call("/runs?batch=b1", f"token={token}".encode()),
        ):
            assert (answer.status, answer.headers["location"]) == (303, "/runs?batch=b1")
            sent = answer.headers["set-cookie"].partition(";")[0]
            assert cookie in sent
            page = day.call("/runs?batch=b1", None, {"cookie": sent})
            assert (page.status, b"not this daemon" in page.raw) == ((401, True) if token == "wrong" else (200, False))


def test_a_change_of_line_endings_shows_in_a_diff():
    assert text_diff("a\nb\n", "a\r\nb\n") == ["-a", "+a\N{SYMBOL FOR CARRIAGE RETURN}", " b"]
    assert text_diff("a\n", "a") == [" a", "-"]


def test_an_alarm_about_a_condition_is_on_the_first_screen(traffic, tmp_path):
    traffic.send(Run().request())
    traffic.launch(context=4096 * 32)
    (alarm,) = traffic.firing(Run().request())
    with Daemon(tmp_path, {"m": hosted(), "b": hosted()}) as daemon:
        assert (alarm["rule"], "context: 65536 -> 131072" in words(daemon, "/")) == ("condition", True)
