"""The status page in a real browser."""

import re
from urllib.parse import urlencode

import pytest

from support import (
    HOST,
    Agent,
    Broker,
    Client,
    Relay,
    free_port,
    mqtt_sink,
    mqtt_source,
    rule,
    table,
    wait_for,
)
from support.browser import Browser

MARKUP = '<img src=x onerror="window.broken_in = true"><script>window.broken_in = true</script>'


class Plant:
    def __init__(self, rig, **settings):
        self.field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
        self.uplink = Relay(rig, cloud)
        address = f"{HOST}:{free_port()}"
        self.url = f"http://{address}/"
        rollup = {"value_column": "level", "by": ["tank"], "time": "3650d", "thresholds": {"max": 90}}
        self.agent = Agent(
            rig,
            self.field.table(),
            cloud.table(url=self.uplink.url),
            mqtt_source("tanks", "tanks/#"),
            rule("high", "SELECT tank, level FROM tanks WHERE level > 50 AND tank != '<b>'"),
            table("[rollup]", from_="tanks", encoding="bounds", **rollup),
            mqtt_sink("up", ["high", "tanks"]),
            listen=address,
            **settings,
        ).start()
        self.field.wait_subscribed("tanks/#")
        self.agent.wait_logged(self.url)
        self.sensor, self.browser = Client(rig, self.field), Browser(rig)
        self.browser.emulate(1280)
        self.browser.open(self.url)


@pytest.fixture
def plant(rig):
    return Plant(rig)


def test_the_page_follows_rows_an_outage_and_the_agent_stopping(plant):
    browser = plant.browser
    plant.sensor.publish(
        "tanks/1", {"tank": "north", "level": 20, "serial": 2**63 - 1}, {"tank": "north", "level": 95.5}
    )
    browser.wait_text('[data-stream="high"] td', "95.5")
    browser.wait_text('[data-stream="tanks"] td', str(2**63 - 1))
    assert sorted(browser.texts(".box b")) == ["bounds_tanks", "field", "high", "tanks", "up"]
    browser.wait_text(".chart title", "max 95.5")
    assert browser.texts(".chart text.threshold") == ["max 90"]
    assert [len(browser.texts(f".chart {part}")) for part in (".band", ".average", ".breach")] == [1, 1, 1]
    browser.wait_text("#gauges .big", "MiB of")

    def rate_shows():
        plant.sensor.publish("tanks/1", {"tank": "north", "level": 60})
        return browser.texts("#edges .flowing") and browser.texts('[data-id="stream high"] .figure') != [
            "0/s"
        ]

    wait_for(rate_shows, "a rate on the rule's box")

    plant.uplink.cut()
    plant.sensor.publish("tanks/1", {"tank": "south", "level": 70})
    browser.wait_text("#problems .error", "sink up")
    browser.wait_text(".box.error", "queued")
    assert browser.errors() == []
    assert all(url.startswith(plant.url) for url in browser.requested())

    plant.agent.stop()
    browser.wait_text(".pill", "No contact")


def test_markup_stays_text_and_fits_a_phone_in_light_and_dark(plant):
    browser = plant.browser
    plant.sensor.publish("tanks/1", {"tank": MARKUP, "level": 99, MARKUP: 1, "long": "w" * 500}, "{" + MARKUP)
    for place in ('[data-stream="high"] td', '[data-stream="tanks"] th'):
        browser.wait_text(place, MARKUP)
    for place in (".key", ".incident", "#problems .problem"):
        browser.wait_text(place, "<img src=x")
    browser.wait_text('[data-stream="high"] code', "'<b>'")
    assert browser.texts("main img, main script, code b") == []
    for view in ("find", "key", "device"):
        browser.open(f"{plant.url}#{urlencode({view: MARKUP})}")
        browser.wait_text("#detail", MARKUP)
        assert browser.texts("main img, main script") == []
    browser.open(f"{plant.url}#")
    assert browser.run("window.broken_in") is None

    brightness = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    for width, scheme in ((1280, "light"), (360, "dark")):
        browser.emulate(width, scheme=scheme)
        wait_for(lambda w=width: browser.run("document.documentElement.scrollWidth") == w, "the page to fit")
        assert (browser.run(brightness) > 128) == (scheme == "light")
    browser.run("document.getElementById('theme').click()")
    assert browser.run(brightness) > 128
    assert browser.errors() == []


def test_the_input_rate_is_that_of_whole_polls(plant):
    """Forty devices are polled every 10 s, and the page looks every 2 s."""
    plant.browser.wait_text("#gauges", "Memory")
    rates = plant.browser.run("""import('./rates.js').then(({ takeSample, inputRates }) => {
        takeSample({ uptime_ms: -1, streams: [], sinks: [] });
        inputRates.length = 0;
        for (let at = 1000; at < 90000; at += 2000) {
            const polls = Math.ceil(at / 10000);
            const last_row_at = 10000 * polls - 9900;
            const meters = { name: 'm', kind: 'source', rows_out: 40 * polls, last_row_at };
            takeSample({ uptime_ms: at, taken_at: at, streams: [meters], sinks: [] });
        }
        return [...inputRates];
    })""")
    assert rates == [4] * 40


def test_a_full_outbox_says_that_it_drops_and_one_with_room_does_not(rig):
    plant = Plant(rig, outbox="1MiB")
    plant.uplink.cut()
    row = {"tank": "north", "level": 1, "note": "x" * 1000}
    plant.sensor.publish("tanks/1", *[row] * 500)
    plant.browser.wait_text("#gauges", "500 rows queued")
    assert re.fullmatch(r"\d+[ms]( \d+s)? ", plant.browser.texts(".gauge .big")[3])
    plant.sensor.publish("tanks/1", *[row] * 1000)
    plant.browser.wait_text(".gauge .big", "dropping")
    assert "dropping" in plant.agent.command("status").stdout


def test_a_table_stands_before_its_users_unless_they_feed_it_and_like_problems_are_one(plant):
    step = (
        "SELECT t.tank, t.level, t.level - l.level AS rise FROM tanks t LEFT JOIN last l ON l.tank = t.tank"
    )
    plant.agent.configure(
        plant.field.table(),
        mqtt_source("tanks", "tanks/#"),
        rule("step", step),
        table("table.last", key="tank", from_="step"),
        rule("user", "SELECT l.level FROM tanks t JOIN last l ON l.tank = t.tank"),
        *(rule(f"bad{n}", "SELECT level + 'a' AS x FROM tanks") for n in range(3)),
    )
    plant.agent.reload()
    browser = plant.browser
    browser.wait_text('[data-id="stream user"]', "looks up last")
    stages = [browser.texts(f".stage:nth-child({n}) .box b") for n in (3, 4, 5)]
    assert "step" in stages[0] and stages[1:] == [["last"], ["user"]]
    assert len(browser.texts("#edges .lookup")) == 2

    plant.sensor.publish("tanks/1", {"tank": "north", "level": 20})
    browser.wait_text("#problems .problem", "3 rules have the same problem. The first: rule bad0 1 failed")
    assert browser.texts("#problems .chip") == ["bad0", "bad1", "bad2"]
    browser.open(f"{plant.url}#stream=last")
    browser.wait_text("#detail td", "north")
