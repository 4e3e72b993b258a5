"""Each screen in Chromium, on a desktop and a phone, light and dark. Opt in with `scripts/test -m stack`.

With SCREENSHOTS set to a directory, a picture of each is left there.
"""

import os
import shutil
import socket
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.conftest import hosted
from tests.support.busy_ledger import MARKUP, write_day
from tests.support.daemon import Daemon, until

pytestmark = pytest.mark.stack

RUN = "run:%3Cb%3Er%2F2%3F"
SCREENS = {
    "home": ("/", "12 alarms are firing"),
    "series": ("/series?client=opencode&model=m", "first request failed"),
    "runs": ("/runs?batch=b2", "50 of 108 runs"),
    "run": (f"/show/{RUN}", "cache miss of"),
    "transcript": (f"/transcript/{RUN}", "31 requests"),
    "part": ("/part/1/2", "Instructions from:"),
    "batches": ("/report", "b2"),
    "batch": ("/report?batch=b2", "How runs ended"),
    "compare": ("/compare?a=b0&b=b2", "Not comparable"),
    "alarms": ("/alarms", "resolved"),
    "alarm": ("/alarms/3", MARKUP),
    "diff": ("/diff/1/2", "AGENTS.md"),
    "models": ("/models", "temperature 0.35 (gguf)"),
    "missing": ("/show/nothing", "there is no request"),
}
MEASURE = """
const all = selector => [...document.querySelectorAll(selector)];
const shown = all('body *').filter(each => each.checkVisibility() && each.textContent.trim());
const lines = each => each.getBoundingClientRect().height / parseFloat(getComputedStyle(each).lineHeight);
return {
  overflow: document.documentElement.scrollWidth - innerWidth,
  smallest: Math.min(...shown.map(each => parseFloat(getComputedStyle(each).fontSize))),
  squeezed: all('td.words, dd').filter(each => each.offsetWidth < 90 && lines(each) > 3).length,
  injected: document.querySelectorAll('main img, main script:not(#now + script), main i').length,
  loaded: performance.getEntriesByType('resource').map(each => each.name),
  paper: getComputedStyle(document.body).backgroundColor,
};
"""


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    directory = tmp_path_factory.mktemp("day")
    write_day(directory / "state").ledger.close()
    with Daemon(directory, {"own": hosted()}) as daemon:
        until(lambda: daemon.model("own")["state"] == "loaded")
        yield daemon


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in (*flags.split(), "disable-sync", *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def text(browser):
    return browser.execute_script("return document.querySelector('main')?.innerText ?? ''")


@pytest.mark.parametrize(("width", "height"), [(1280, 900), (390, 844)])
@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(15, 19, 25)")])
def test_each_screen_fits_and_is_readable_and_markup_stays_text(day, browser, width, height, scheme, paper):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    browser.get(f"{day.url}/?token={day.token}")
    for name, (path, expected) in SCREENS.items():
        browser.get(day.url + path)
        if directory := os.environ.get("SCREENSHOTS"):
            browser.save_screenshot(Path(directory, f"{name}-{width}-{scheme}.png"))
        assert expected in text(browser), name
        found = browser.execute_script(MEASURE)
        assert (found["overflow"] <= 0, found["smallest"] >= 13, found["paper"]) == (True, True, paper), (name, found)
        assert (found["squeezed"], found["injected"], found["loaded"]) == (0, 0, []), name


def test_from_signing_in_on_a_filtered_link_to_an_alarms_diff(day, browser):
    browser.get(start := f"{day.url}/runs?batch=b1")
    for token, expected in (("wrong", "not this daemon's admin token"), (day.token, "50 of 180 runs")):
        browser.find_element(By.NAME, "token").send_keys(token + "\n")
        until(lambda expected=expected: expected in text(browser))
        assert browser.current_url == start
    Select(browser.find_element(By.NAME, "task")).select_by_value("t1")
    browser.find_element(By.TAG_NAME, "button").click()
    until(lambda: "50 of 90 runs" in text(browser))
    for link, expected in (("Report on these", "How runs ended"), ("Now", "firing"), ("opencode on m", "reference")):
        browser.find_element(By.LINK_TEXT, link).click()
        until(lambda expected=expected: expected in text(browser))
    browser.find_element(By.CSS_SELECTOR, "a.mark.firing").click()
    until(lambda: "+Instructions from: /home/bench/.claude/CLAUDE.md" in text(browser))
    assert day.token not in day.log


def test_a_heading_sorts_and_a_whole_row_is_a_link(day, browser):
    browser.set_window_size(1280, 900)
    browser.get(f"{day.url}/runs?token={day.token}")
    browser.find_element(By.LINK_TEXT, "requests").click()
    until(lambda: "sort=" in browser.current_url)
    cell = browser.find_element(By.CSS_SELECTOR, "td[data-name=requests]")
    assert cell.text == "31"
    ActionChains(browser).click(cell).perform()
    until(lambda: "Run <b>r/2?" in text(browser))


def test_the_first_screen_says_when_it_is_out_of_date_and_recovers(serve, browser):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    daemon = serve(listen=address)
    browser.get(f"{daemon.url}/?token={daemon.token}")
    assert "out of date" not in text(browser)
    daemon.stop()
    until(lambda: "out of date" in text(browser))
    daemon.start().chat(tags="batch=back")
    until(lambda: "Batch back" in text(browser) and "out of date" not in text(browser))
