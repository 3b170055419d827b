"""Subscribing, against mosquitto."""

import pytest

from support import ROOT, Agent, Broker, Client, Relay, mqtt_source, rule
from support.links import file_sink, link, numbered, wait_counted, wait_error, wait_written, written
from support.scripted import scripted_server

both_versions = pytest.mark.parametrize("version", ["5", "3.1.1"])


def subscriber(rig, field, *tables, **broker_keys):
    agent = Agent(rig, field.table(**broker_keys), *(tables or [mqtt_source("s", "s/#")]), file_sink("*"))
    return agent.start()


@both_versions
def test_oversized_and_broken_messages_cost_only_themselves(rig, version):
    field = Broker(rig, "field")
    agent = subscriber(rig, field, mqtt_source("s", "s/#", max_message="1KiB"), version=version)
    field.wait_subscribed("s/#")
    # More oversized messages than the window of 3.1.1, which they would fill if left unacknowledged.
    large = ["x" * 1025, "x" * 3_000_000, *["x" * 20_000] * 30]
    Client(rig, field).publish("s/1", "1", *large, '{"cut', b"\xff\xfe{", "x" * 1024, "2")
    rows = wait_written(agent, "s", 3, lambda row: row["value"] in (1, 2, "x" * 1024))
    assert [row["value"] for row in rows] == [1, "x" * 1024, 2]
    assert wait_counted(agent, "field", "oversized", 32) == 32
    assert "outages" not in link(agent, "field")["counters"]


@both_versions
def test_retained_messages_are_skipped_or_taken_once(rig, version):
    field = Broker(rig, "field")
    sender = Client(rig, field)
    for topic in ("plain", "state"):
        sender.publish(topic, "old", retain=True)
    sources = mqtt_source("plain", "plain"), mqtt_source("state", "state", retained=True)
    flagged = rule("flagged", "SELECT value, meta(retain) AS retained FROM state")
    agent = subscriber(rig, field, *sources, flagged, version=version)
    wait_written(agent, "state", 1)
    wait_counted(agent, "field", "retained_skipped")
    agent.stop()
    agent.start().wait_logged("field is up", 2)
    for topic in ("plain", "state"):
        sender.publish(topic, "new", retain=True)
    assert wait_written(agent, "plain", 1) == [{"value": "new"}]
    assert wait_written(agent, "flagged", 2) == [
        {"value": "old", "retained": True},
        {"value": "new", "retained": False},
    ]


@both_versions
def test_it_subscribes_again_when_the_broker_forgets_or_the_filters_change(rig, version):
    field = Broker(rig, "field", settings="log_type unsubscribe")
    agent = subscriber(rig, field, version=version)
    field.wait_subscribed("s/#")
    field.stop()
    field.start()
    field.wait_subscribed("s/#", 2)
    sender = Client(rig, field)
    sender.publish("s/1", "1")
    wait_written(agent, "s", 1)
    agent.stop()
    sender.publish("s/1", "queued under the old filter")
    agent.configure(field.table(version=version), mqtt_source("s", "t/#"), file_sink("s"))
    agent.start()
    field.wait_subscribed("t/#")
    field.wait_logged("weir-gw-field-in s/#\n")
    sender.publish("t/1", "2")
    assert wait_written(agent, "s", 2) == [{"value": 1}, {"value": 2}]
    assert wait_counted(agent, "field", "unmatched") == 1


def test_topic_levels_become_columns(rig):
    field = Broker(rig, "field")
    source = mqtt_source("s", ["+/+/#"], topic_columns={"site": 0, "last": -1, "absent": 9})
    agent = subscriber(rig, field, source)
    field.wait_subscribed("+/+/#")
    Client(rig, field).publish("übersee/hall 2/t", "21.5")
    assert wait_written(agent, "s", 1) == [{"value": 21.5, "site": "übersee", "last": "t"}]


def test_a_devices_own_time_is_read_in_the_stated_format_and_zone(rig):
    field = Broker(rig, "field")
    local = mqtt_source("local", "s", time_field="Time", time_zone="+01:00")
    seconds = mqtt_source("seconds", "s", time_field="params.ts", time_format="epoch_s")
    agent = subscriber(rig, field, local, seconds)
    field.wait_subscribed("s")
    Client(rig, field).publish("s", {"Time": "2020-01-01T01:00:00", "params": {"ts": 1577836800.42}})
    wait_written(agent, "seconds", 1)
    wait_written(agent, "local", 1)
    times = {envelope["stream"]: envelope["ts"] for envelope in written(agent)}
    assert times == {"local": 1577836800000, "seconds": 1577836800420}


def test_text_on_a_numeric_topic_is_never_taken_for_zero(rig):
    field = Broker(rig, "field")
    mean = rule("mean", "SELECT avg(value) AS v FROM s GROUP BY CountWindow(4)")
    double = rule("twice", "SELECT 2 * value AS v FROM s")
    agent = subscriber(rig, field, mqtt_source("s", "s"), mean, double)
    field.wait_subscribed("s")
    Client(rig, field).publish("s", "10", "unavailable", "nan", "20")
    assert wait_written(agent, "mean", 1) == [{"v": 15}]
    assert wait_written(agent, "twice", 2) == [{"v": 20}, {"v": 40}]


@both_versions
def test_clashing_client_ids_are_named(rig, version):
    field = Broker(rig, "field")
    tables = field.table(version=version), mqtt_source("s", "s/#")
    agent = Agent(rig, *tables).start()
    Agent(rig, *tables, name="twin").start()
    wait_error(agent, "field", "client id")


def test_a_broker_that_keeps_hanging_up_is_a_warning(rig):
    def serve(connection, _hello):
        connection.sendall(b"\x20\x02\x00\x00")
        packet_id = connection.recv(1000)[2:4]
        connection.sendall(b"\x90\x03" + packet_id + b"\x01")

    broker = f'[broker.field]\nurl = "{scripted_server(rig, serve)}"\nversion = "3.1.1"'
    agent = Agent(rig, broker, mqtt_source("s", "s/#")).start()
    wait_counted(agent, "field", "relapses")
    assert "relapses" in [problem["cause"] for problem in agent.status()["problems"]]


@pytest.mark.parametrize("answer_to_5", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_it_falls_back_to_3_1_1_and_reports_a_refused_subscription(rig, answer_to_5):
    def serve(connection, hello):
        if b"MQTT\x05" in hello:
            return connection.sendall(answer_to_5)
        connection.sendall(b"\x20\x02\x00\x00")
        while connection.recv(1000):
            connection.sendall(b"\x90\x03\x00\x01\x80")

    agent = Agent(
        rig, f'[broker.field]\nurl = "{scripted_server(rig, serve)}"', mqtt_source("s", "s/#")
    ).start()
    wait_error(agent, "field", "refused the subscription to s/#")
    assert "MQTT 3.1.1 forces a commit every 10 messages" in agent.log()


def test_a_subscription_that_is_granted_only_qos_0_is_reported(rig):
    agent = subscriber(rig, Broker(rig, "field", settings="max_qos 0"))
    wait_error(agent, "field", "grants s/# only QoS 0")


def test_a_silent_link_is_found_by_its_keep_alive(rig):
    field = Broker(rig, "field")
    relay = Relay(rig, field)
    agent = subscriber(rig, field, url=relay.url, keep_alive="1s")
    agent.wait_logged("field is up")
    relay.silence()
    Client(rig, field).publish("s/1", *numbered(5))
    agent.wait_logged("no word from the broker for 2s")
    relay.restore()
    assert wait_written(agent, "s", 5) == numbered(5)


def test_acknowledging_on_receipt_needs_no_commit(rig):
    """No commit is due, and the broker stops after 20 unacknowledged messages."""
    field = Broker(rig, "field")
    tables = field.table(version="3.1.1", ack="receipt", window=1000), mqtt_source("s", "s/#"), file_sink("s")
    agent = Agent(rig, *tables, commit_interval="1h").start()
    field.wait_subscribed("s/#")
    Client(rig, field).publish("s/1", *numbered(100))
    wait_counted(agent, "field", "messages", 100)
    agent.stop()
    assert wait_written(agent, "s", 100) == numbered(100)


@pytest.mark.parametrize(
    ("example", "topic", "payloads", "stream", "want"),
    [
        (
            "tasmota",
            "tele/pump/SENSOR",
            ['{"AM2301":{"Temperature":nan}}', {"ENERGY": {"Power": 742, "Total": 8.5}}],
            "power",
            [{"device": "pump", "watts": 742, "kwh": 8.5}],
        ),
        (
            "zigbee2mqtt",
            "zigbee2mqtt/dock door",
            [{"contact": True}, {"contact": True}, {"battery": 80}, {"contact": False}],
            "doors",
            [{"device": "dock door", "contact": True}, {"device": "dock door", "contact": False}],
        ),
    ],
)
def test_the_example_sensors(rig, example, topic, payloads, stream, want):
    field = Broker(rig, "field")
    text = (ROOT / f"examples/{example}.toml").read_text().replace("mqtt://127.0.0.1:1883", field.url)
    agent = Agent(rig, text.replace('"-"', '"out.jsonl"')).start()
    agent.wait_logged("field is up")
    Client(rig, field).publish(topic, *payloads)
    assert wait_written(agent, stream, len(want)) == want
