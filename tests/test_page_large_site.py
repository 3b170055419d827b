"""The status page in a real browser, on a site of 80 meters and 60 rules with long names."""

import json
import signal
import struct

import pytest

from support import (
    HOST,
    ROOT,
    Agent,
    Broker,
    Client,
    ModbusServer,
    Relay,
    free_port,
    mqtt_sink,
    mqtt_source,
    rule,
    table,
    wait_for,
)
from support.browser import Browser

METERS = range(1, 41)
SDM630 = {"type": "modbus", "table": "input", "map": ROOT / "examples/maps/sdm630.csv", "max_gap": 100}
SDM630_FIELDS = len(SDM630["map"].read_text().splitlines()) - 2
PREFIX = "north_building_distribution_board_feeder"


def meters(rig):
    """Each has 200 volts and its unit id in every value."""
    server = ModbusServer(rig, units=METERS)
    for number, unit in server.units.items():
        words = struct.unpack(">HH", struct.pack(">f", 200.5 + number))
        unit.input.update((address, words[address % 2]) for address in range(400))
        unit.coils[0] = False
    return server


class Site:
    def __init__(self, rig, every="2s"):
        self.main, self.annex = meters(rig), meters(rig)
        field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
        self.uplink = Relay(rig, cloud)
        tenants = "".join(f"m{n},{'Bakery' if n == 23 else 'Offices'},{100 + n}\n" for n in METERS)
        (rig.dir / "tenants.csv").write_text(f"device,tenant,max_kw\n{tenants}")
        address = f"{HOST}:{free_port()}"
        self.url = f"http://{address}/"
        feeders = [f"SELECT device, power * {n} AS load FROM meters WHERE device = 'm{n}'" for n in range(60)]
        close = {"min": 229.9, "avg": 230, "max": 230.1}
        self.agent = Agent(
            rig,
            table("bus.main", url=self.main.url, timeout="30s"),
            table("bus.annex", url=self.annex.url, timeout="30s"),
            table("source.meters", bus="main", units={f"m{n}": n for n in METERS}, every=every, **SDM630),
            *(table(f"source.annex_{n}", bus="annex", unit=n, every="10s", **SDM630) for n in METERS),
            field.table(),
            cloud.table(url=self.uplink.url),
            mqtt_source("sensors", "sensors/#"),
            *(rule(f"{PREFIX}_{n}", sql) for n, sql in enumerate(feeders)),
            table("table.tenants", key="device", file="tenants.csv"),
            rule(
                "billed",
                "SELECT device, tenant, power FROM meters JOIN tenants t ON t.device = meters.device",
            ),
            rule("shed", "SELECT celsius > 30 AS off FROM sensors"),
            table("alarm.high", from_="meters", by="device", when="voltage_l1 > 238"),
            table(
                "[rollup]",
                from_="meters",
                value_column="power",
                time="100ms",
                intervals=600,
                thresholds=close,
            ),
            table(
                "sink.relay",
                type="modbus",
                bus="annex",
                unit=1,
                from_="shed",
                fields={"off": {"table": "coil", "address": 0}},
            ),
            mqtt_sink("up", ["billed", "high"]),
            listen=address,
            memory="1GiB",
        ).start()
        field.wait_subscribed("sensors/#")
        self.agent.wait_logged(self.url)
        self.sensor, self.browser = Client(rig, field), Browser(rig)
        self.browser.emulate(1280)
        self.browser.open(self.url)
        self.browser.wait_text("#gauges", "Memory")

    def find(self, text):
        self.browser.run("document.getElementById('find').select()")
        self.browser.call("Input.insertText", text=text)

    def click(self, selector):
        self.browser.run(f"document.querySelector({json.dumps(selector)}).click()")

    def values(self, key):
        """What the card of a device or key shows, once it is there."""
        pairs = f'[data-key="{key}"] .values div'
        self.browser.wait_text(pairs, "")
        return dict(zip(self.browser.texts(f"{pairs} dt"), self.browser.texts(f"{pairs} dd"), strict=True))

    def is_in_view(self, selector):
        box = self.browser.run(
            f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()"
        )
        width, height = self.browser.run("[innerWidth, innerHeight]")
        return 0 <= box["left"] < box["right"] <= width and 0 <= box["top"] < box["bottom"] <= height


@pytest.fixture
def site(rig):
    return Site(rig)


def test_any_device_or_key_is_found_and_shows_all_its_values(site):
    browser = site.browser
    assert site.is_in_view("#find")
    site.find("Meter 17 ")
    values = site.values("meters/m17")
    assert list(values.values()).count("217.5") == SDM630_FIELDS
    assert browser.texts(".key-card .name")[0] == "m17"
    site.find("annex_31")
    assert list(site.values("annex_31").values()).count("231.5") == SDM630_FIELDS
    site.find("bakery")
    assert site.values("billed/m23")["tenant"] == "Bakery"
    browser.wait_text("table.rows td", "123")

    wide = {"device": "gas", "total": 1234568.89, "wifi": {"rssi": -60}} | {f"k{n}": n for n in range(60)}
    site.sensor.publish("sensors/gas", wide, {"device": "gas", "battery": 80}, {"celsius": 31})
    site.find("gas")
    browser.wait_text(".values dt", "battery")
    values = {name: text.split()[0] for name, text in site.values("sensors/gas").items()}
    assert [values[name] for name in ("total", "wifi.rssi", "k59", "battery")] == [
        "1234568.89",
        "-60",
        "59",
        "80",
    ]

    browser.open("about:blank")
    browser.open(f"{site.url}#stream=meters")
    browser.wait_text("table.rows a", "m40")
    assert browser.texts("table.rows a") == [f"m{n}" for n in METERS]

    site.click(".back")
    browser.wait_text('[data-stream="annex_1"] td', "201.5")
    browser.wait_text("#alarms", "device = m38")
    browser.wait_text("#writes", "off = 1done")
    browser.wait_text("#tables", "40 from its file")
    browser.wait_text("#rollups .aside", "600 × 100ms")
    site.click('[data-toggle="stage 1"]')
    site.click('[data-toggle="stage 2"]')
    assert {f"{PREFIX}_{n}" for n in range(60)} <= set(browser.texts(".box b"))
    assert browser.run("[...document.querySelectorAll('.box b')].every(b => b.scrollWidth <= b.clientWidth)")
    assert browser.texts('[data-id="stream billed"] .lookups') == ["looks up tenants"]
    assert len(browser.texts("#edges .lookup")) == 1

    box = '[data-id="stream billed"]'
    browser.run(f"document.querySelector('{box}').focus()")
    site.click(box)
    browser.wait_text("#detail code", "JOIN tenants")
    browser.run("history.back()")
    wait_for(lambda: browser.run(f"document.activeElement.matches('{box}')"), "the focus to return")
    assert site.is_in_view(box)
    assert browser.errors() == []


def test_a_dead_bus_is_one_problem_that_leads_to_its_devices_also_on_a_phone(site):
    browser = site.browser
    browser.emulate(360, 700)
    browser.wait_text("#gauges", "rows since start")
    site.agent.wait_for(
        lambda: all(link["health"]["state"] == "up" for link in site.agent.status()["links"]), "links"
    )
    site.sensor.publish("sensors/a", {"celsius": "warm"})
    site.main.stop()
    # A device that had answered a part of its poll is down only after the next.
    browser.wait_text('.box.error[data-id="stream meters"]', "meters")
    browser.wait_text("#problems .error", "with 40 devices")
    browser.wait_text("#problems .warning", "rule shed")
    assert len(browser.texts("#problems .error")) == 1
    assert site.is_in_view('#problems a[href="#stream=shed"]')
    assert browser.run("document.documentElement.scrollWidth") == 360

    site.click('#problems a[href="#device=meters%2Fm2"]')
    assert site.values("meters/m2")["power"] == "202.5"
    assert "down for" in browser.texts("#detail .problem")[0] and site.is_in_view("#detail .problem")
    assert browser.run("document.documentElement.scrollWidth") == 360


def test_a_frozen_agent_shows_and_so_does_an_outage_in_a_hidden_tab(site):
    browser = site.browser
    browser.wait_text("#devices small", "")
    site.agent.process.send_signal(signal.SIGSTOP)
    browser.wait_text("#contact", "No contact with the agent since")
    assert "does not answer" in browser.texts("#contact")[0]
    assert "just now" not in browser.texts("#devices small")
    site.agent.process.send_signal(signal.SIGCONT)
    wait_for(lambda: browser.texts("#contact") == [""], "contact")

    browser.run("Object.defineProperty(document, 'hidden', {value: true})")
    site.uplink.cut()
    browser.wait_text("#problems .error", "sink up")
    assert "problem" in browser.run("document.title")
