"""`weir check`: what it shows, warns of and refuses."""

import json

import pytest

from support import Agent, mqtt_sink, mqtt_source, rule, table
from support.load import named

MIB = 1 << 20
BROKERS = table("broker.field", url="mqtt://127.0.0.1:1") + table("broker.cloud", url="mqtt://127.0.0.1:2")
SENSORS = BROKERS + mqtt_source("sensors", "sensors/#")
LAG = "SELECT lag(v) OVER (PARTITION BY device) AS v FROM sensors"


def report(rig, *tables, flags=(), **settings):
    agent = Agent(rig, *tables, **({"commit_interval": None} | settings))
    return json.loads(agent.command("check", "--json", *flags).stdout)


def test_it_shows_streams_requests_and_the_ceiling_without_touching_the_store(rig):
    fields = {name: {"table": "input", "address": at, "type": "u16"} for name, at in (("a", 7), ("b", 8))}
    meter = table("source.meter", type="modbus", bus="plc", unit=1, every="1s", fields=fields)
    tables = (
        SENSORS,
        table("bus.plc", url="tcp://127.0.0.1:3"),
        meter,
        rule("step", LAG),
        mqtt_sink("up", "step"),
    )
    shown = report(rig, *tables)
    step = named(shown["streams"], "step")
    assert (step["inputs"], step["sinks"]) == (["sensors"], ["up"])
    [request] = shown["modbus_requests"]
    assert request["request"].endswith("a, b")
    assert shown["memory_ceiling_bytes"] == sum(part["bytes"] for part in shown["memory_parts"])
    assert named(shown["memory_parts"], "rule step")["bytes"] == MIB

    agent = Agent(rig, *tables)
    text = agent.command("check").stdout
    for expected in ("sensors/#", request["request"], "rule step", "Memory ceiling", "Flash writes"):
        assert expected in text
    assert not agent.state_dir.exists()


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_ceiling_over_the_limit_is_refused_with_its_largest_part(rig, command):
    agent = Agent(rig, SENSORS, rule("step", LAG, memory="64MiB"), memory="32MiB")
    error = agent.command(command, status=2).stderr
    for expected in ("weir.toml:", '"32MiB"', "^", "rule step 64 MiB"):
        assert expected in error


def test_the_flash_estimate_follows_commits_and_warns_of_wear(rig):
    forwarded = SENSORS, mqtt_sink("up", "sensors")
    usual = report(rig, *forwarded)
    assert (usual["commits_per_day"], usual["warnings"]) == (17280, [])
    assert report(rig, *forwarded, commit_interval="1m")["commits_per_day"] == 1440
    assert report(rig, *forwarded, flags=["--message-rate", "0"])["flash_bytes_per_day"] == 0
    old_broker = table("broker.field", url="mqtt://127.0.0.1:1", version="3.1.1") + mqtt_source("s", "s")
    worn = report(rig, old_broker, flags=["--message-rate", "100"])
    assert worn["commits_per_day"] == 864_000
    assert any("wears a card out" in warning for warning in worn["warnings"])
    alarms = report(rig, SENSORS, rule("step", LAG), mqtt_sink("up", "step", max_delay="20ms"))
    assert alarms["flash_bytes_per_day_at_most"] > 3 * alarms["flash_bytes_per_day"]


def test_the_flash_estimate_follows_timers_columns_and_message_sizes(rig):
    def estimate(sql, fields=1, every="30s", flags=("--message-rate", "0")):
        fields = {f"r{at}": {"address": at, "type": "u16"} for at in range(fields)}
        meter = table("source.m", type="modbus", bus="b", unit=1, every=every, table="input", fields=fields)
        tables = SENSORS, table("bus.b", url="tcp://127.0.0.1:1"), meter, rule("r", sql), mqtt_sink("up", "r")
        return report(rig, *tables, flags=list(flags))

    # Each poll is one commit, and the release of its row another.
    assert estimate("SELECT r0 FROM m")["commits_per_day"] == 2 * 2880
    assert (
        estimate("SELECT avg(r0) AS a FROM m GROUP BY WINDOW(OVER 5m EVERY 1s)")["commits_per_day"] == 17280
    )
    narrow, wide = (estimate(f"SELECT {items} FROM m", 600, "1s") for items in ("r0", "*"))
    assert wide["flash_bytes_per_day"] - narrow["flash_bytes_per_day"] > 600 * 5 * 86400
    small, large = (estimate("SELECT * FROM sensors", flags=["--message-size", n]) for n in ("100", "8100"))
    assert large["flash_bytes_per_day"] - small["flash_bytes_per_day"] >= 8000 * 10 * 86400
