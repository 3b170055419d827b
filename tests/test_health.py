"""Every loss shows in the health, on the page, in /metrics and in weir_events."""

import urllib.request

import pytest

from support import HOST, Agent, Broker, Client, free_port, mqtt_source, rule, table
from support.links import file_sink, link, wait_written
from support.load import stream_status
from support.scripted import ScriptedDevice, WebServer


class Watched:
    def __init__(self, rig, *tables):
        self.address = f"{HOST}:{free_port()}"
        self.agent = Agent(rig, *tables, file_sink("weir_events"), listen=self.address).start()
        self.agent.wait_logged(f"http://{self.address}/")

    def get(self, path):
        with urllib.request.urlopen(f"http://{self.address}{path}", timeout=60) as response:
            return response.read().decode()

    def assert_shown(self, subject, cause):
        name = subject.split()[1]
        wait_written(
            self.agent, "weir_events", 1, lambda row: (row["name"], row.get("cause")) == (name, cause)
        )
        status = self.agent.status()
        assert status["health"] != "ok"
        assert (subject, cause) in [(problem["subject"], problem["cause"]) for problem in status["problems"]]
        assert f'"subject":"{subject}","cause":"{cause}"' in self.get("/api/status")
        assert f'subject="{subject}",cause="{cause}"}} 1' in self.get("/metrics")


@pytest.mark.parametrize(
    ("message", "subject", "cause"),
    [
        ({"picture": "x" * 2000}, "broker field", "oversized"),
        ("{cut", "source s", "failed"),
        ({"when": "11.03.2025 08:00"}, "source s", "undated"),
        ({"v": 1}, "source s", "undated"),
        ({"when": 1_750_000_000}, "source s", "dated_1970"),
        ('{"when": 1750000000000, "v": nan}', "source s", "invalid_values"),
        ({"when": 1_750_000_000_000, "v": "text"}, "rule mean", "invalid_values"),
    ],
)
def test_input_that_is_dropped_or_altered_shows_in_every_view(rig, message, subject, cause):
    field = Broker(rig, "field")
    source = mqtt_source("s", "s/#", max_message="1KiB", time_field="when")
    mean = rule("mean", "SELECT avg(v) AS v FROM s GROUP BY CountWindow(5)")
    site = Watched(rig, field.table(), source, mean)
    field.wait_subscribed("s/#")
    assert subject not in [problem["subject"] for problem in site.agent.status()["problems"]]
    Client(rig, field).publish("s/a", message)
    site.assert_shown(subject, cause)


def meter(rig, script, **fields):
    fields = {"a": {"address": 0, "type": "u16"}} | fields
    source = table("source.m", type="modbus", bus="b", unit=1, every="100ms", table="input", fields=fields)
    return Watched(rig, table("bus.b", url=ScriptedDevice(rig, "tcp", script).url), source)


def test_a_field_that_is_refused_at_every_poll_shows_in_every_view(rig):
    site = meter(rig, lambda r: [r.exception(2) if r.address else r.reply()], b={"address": 9, "type": "u16"})
    site.assert_shown("device m", "polls_partial")


def test_rows_with_old_times_have_not_waited_long(rig):
    field, server = Broker(rig, "field"), WebServer(rig, lambda body: 503)
    sink = table("sink.up", type="http", from_="s", url=server.url)
    agent = Agent(rig, field.table(), mqtt_source("s", "s/#", time_field="ts"), sink).start()
    field.wait_subscribed("s/#")
    Client(rig, field).publish("s/a", {"ts": 1_000_000_000_000})
    agent.wait_for(lambda: link(agent, "up")["backlog_wait_ms"] > 0, "the row to wait")
    assert link(agent, "up")["backlog_wait_ms"] <= agent.status()["uptime_ms"]
    server.answer = lambda body: 204
    agent.wait_for(lambda: link(agent, "up")["backlog_wait_ms"] == 0, "the row to leave")


def test_a_message_that_would_outlast_the_watchdog_is_cut_short_and_counted(rig):
    field = Broker(rig, "field")
    # Each result goes through the whole window.
    distinct = "cardinality(array_distinct(collect(v)))"
    slow = [rule(f"r{n}", f"SELECT {distinct} AS v FROM s GROUP BY CountWindow(3000, 1)") for n in range(40)]
    agent = Agent(rig, field.table(), mqtt_source("s", "s/#"), *slow, memory="1GiB").start()
    field.wait_subscribed("s/#")
    Client(rig, field).publish("s/a", [{"v": n} for n in range(15_000)])
    agent.wait_logged("10 s of CPU time")
    source = stream_status(agent, "s")
    assert source["rows_in"] + source["failed"] == 15_000 and source["failed"] > 0
