"""The keys that several kinds of sink share: `expires`, `flatten`, `measurement` and bare values."""

import time

import pytest

from support import Agent, Broker, Client, Relay, from_lines, mqtt_sink, mqtt_source, rule, table
from support.links import feed, file_sink, link, wait_counted, wait_written

NO_BROKER = table("broker.field", url="mqtt://127.0.0.1:1")
RELAY = table("bus.b", url="tcp://127.0.0.1:1") + table(
    "sink.relay", type="modbus", bus="b", unit=1, from_="r", fields={"on": {"table": "coil", "address": 0}}
)


def payloads(client):
    return [message.payload.decode() for message in client.messages]


def test_an_old_row_reaches_no_sink_with_expires_and_the_health_says_so(rig):
    field = Broker(rig, "field")
    sinks = (
        file_sink("s", expires="10m"),
        mqtt_sink("up", "s", broker="field", expires="10m"),
        table("sink.kept", type="history", from_="s", expires="10m"),
    )
    agent = Agent(rig, field.table(), mqtt_source("s", "s", time_field="at"), *sinks).start()
    field.wait_subscribed("s")
    client, now_ms = Client(rig, field, "weir/#"), int(time.time() * 1000)
    client.publish("s", {"n": 1, "at": now_ms}, {"n": 2, "at": now_ms - 3_600_000})
    for name in ("out", "up", "kept"):
        assert wait_counted(agent, name, "expired") == 1
        assert f"sink {name}: expired: 1" in agent.command("status", status=None).stdout
    assert [row["n"] for row in wait_written(agent, "s", 1) + client.wait_rows("s", 1)] == [1, 1]
    assert len(from_lines(agent.command("history", "s", "--format", "json").stdout)) == 1


def test_commands_that_waited_through_an_outage_do_not_fire(rig):
    site = Broker(rig, "site")
    relay, device = Relay(rig, site), Client(rig, site, "relay")
    sink = mqtt_sink("act", "s", broker="site", topic="relay", format="value", expires="5s")
    agent, send = feed(rig, site.table(url=relay.url), sink)
    agent.wait_for(lambda: link(agent, "act")["health"]["state"] == "up", "the connection")
    relay.silence()
    send({"value": "on"}, {"value": "off"})
    agent.wait_for(lambda: link(agent, "act")["backlog_rows"] == 2, "the backlog")
    expired_at = time.time() + 5
    agent.wait_for(lambda: time.time() > expired_at, "the rows to expire")
    relay.restore()
    assert wait_counted(agent, "act", "expired", 2) == 2
    send({"value": "new"})
    assert agent.wait_for(lambda: payloads(device), "a command") == ["new"]


@pytest.mark.parametrize(
    ("source", "sink", "warns"),
    [
        ({}, RELAY, True),
        ({}, file_sink("r", expires="1m"), True),
        ({"qos": 0, "retained": True}, RELAY, True),
        ({"time_field": "at"}, RELAY, False),
        ({"qos": 0}, RELAY, False),
        ({}, file_sink("r"), False),
    ],
)
def test_check_warns_of_commands_that_would_look_new(rig, source, sink, warns):
    agent = Agent(rig, NO_BROKER, mqtt_source("s", "s", **source), rule("r", "SELECT * FROM s"), sink)
    assert ("the source `s` has no `time_field`" in agent.command("check").stderr) == warns


def test_a_value_goes_bare_however_large_its_row(rig):
    agent, send = feed(rig, file_sink("s", format="value", max_message="64B"))
    send({"value": "on", "note": "x" * 100}, {"value": ""}, {"other": 1}, {"value": 21.5}, {"value": [1]})
    wait_counted(agent, "out", "sent", 4)
    assert (rig.dir / "out.jsonl").read_text() == "on\n\n21.5\n[1]\n"
    assert link(agent, "out")["set_aside"] == 1


def test_flattened_columns_can_be_tags_and_levels_of_a_topic(rig):
    cloud = Broker(rig, "cloud")
    client = Client(rig, cloud, "#")
    keys = {"format": "influx", "measurement": "site energy", "tags": "id_0", "topic": "by/{values.id_0}"}
    agent, send = feed(rig, cloud.table(), mqtt_sink("up", "s", flatten=True, **keys))
    send({"id": ["d3"], "power": {"l1": 1.5, "l2": None}})
    (line,) = agent.wait_for(lambda: payloads(client), "a line")
    assert line.startswith("site\\ energy,gateway=gw,id_0=d3 power_l1=1.5 ")
    assert client.messages[0].topic == "by/d3"


@pytest.mark.parametrize(
    ("keys", "status", "text"),
    [
        ({"format": "value", "batch": 2}, 2, 'does not apply to format = "value"'),
        ({"measurement": "m"}, 2, 'needs format = "influx"'),
        ({"format": "influx", "measurement": "#m"}, 2, "a comment"),
        ({"format": "value"}, 0, "has a column `value`"),
    ],
)
def test_check_points_out_a_slip(rig, keys, status, text):
    agent = Agent(rig, NO_BROKER, mqtt_source("s", "s"), rule("r", "SELECT a FROM s"), file_sink("r", **keys))
    assert text in agent.command("check", status=status).stderr
