"""The payload formats of MQTT sources: live, in a replay, and at their limits."""

import json
import time

import pytest

from support import ROOT, Agent, Broker, Client, assert_rows, from_lines, mqtt_source, rule, table, to_lines
from support.links import file_sink, wait_written, written
from support.load import assert_within_ceiling, named, stream_status

CASES = from_lines((ROOT / "tests/cases/formats.jsonl").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
NO_BROKER = table("broker.field", url="mqtt://127.0.0.1:1")
ARRIVED_MS = 1741690000000


def tables_of(case):
    source = mqtt_source("device", ["in/#", "spBv1.0/#"], **case["keys"])
    return source, rule("chosen", f"SELECT {case.get('select', '*')} FROM device")


def check_rows(case, envelopes, earliest_ms, latest_ms):
    """In a case, a time of 0 or less counts from the row's arrival."""
    chosen = sorted({one["seq"]: one for one in envelopes if one["stream"] == "chosen"}.items())
    assert_rows([envelope["values"] for _, envelope in chosen], case["expect"], tolerance=0)
    for (_, envelope), want in zip(chosen, case.get("times", []), strict=False):
        if want > 0:
            assert envelope["ts"] == want
        else:
            assert earliest_ms <= envelope["ts"] - want <= latest_ms


class Live:
    def __init__(self, rig, *tables, streams, **settings):
        broker = Broker(rig, "field")
        tables = broker.table(), *tables, mqtt_source("marks", "marks"), file_sink([*streams, "marks"])
        self.agent = Agent(rig, *tables, **settings).start()
        self.agent.wait_for(lambda: " marks\n" in broker.log(), "the subscriptions")
        self.publish = Client(rig, broker).publish
        self.marks = 0

    def settle(self):
        """A mark is written only once all before it is committed."""
        self.marks += 1
        self.publish("marks", {"n": self.marks})
        wait_written(self.agent, "marks", self.marks)


@each_case
def test_live(rig, case):
    live = Live(rig, *tables_of(case), streams=["chosen"])
    started_ms = time.time() * 1000
    for message in case["messages"]:
        if message.get("crash"):
            live.settle()
            live.agent.kill()
            live.agent.start()
        else:
            payload = message["text"] if "text" in message else bytes.fromhex(message["hex"])
            live.publish(message.get("topic", "in/a"), payload)
    live.settle()
    check_rows(case, written(live.agent), started_ms - 1000, time.time() * 1000 + 1000)
    status = stream_status(live.agent, "device")
    assert status["failed"] == case.get("failed", 0)
    assert "undated" not in status["counters"]
    if case["keys"].get("format") == "sparkplug":
        assert 0 < status["memory"]["used_bytes"] < status["memory"]["cap_bytes"]


def replay(rig, tables, records, *flags):
    recording = rig.dir / "recording.jsonl"
    recording.write_text(to_lines(records))
    done = Agent(rig, NO_BROKER, *tables).command("replay", "--input", f"device={recording}", *flags)
    return from_lines(done.stdout)


@each_case
def test_replay(rig, case):
    records = [{"topic": "of/another/source", "payload": "1", "at": ARRIVED_MS}]
    for message in case["messages"]:
        if not message.get("crash"):
            payload = {"payload": message["text"]} if "text" in message else {"hex": message["hex"]}
            records.append({"topic": message.get("topic", "in/a"), "at": ARRIVED_MS} | payload)
    envelopes = replay(rig, tables_of(case), records, "--messages", "--time-field", "at")
    check_rows(case, envelopes, ARRIVED_MS, ARRIVED_MS)


def test_a_recording_for_rows_may_have_whole_messages_or_their_rows(rig):
    tables = tables_of({"keys": {"rows": "list", "time_field": "t"}})
    rows = [{"line": "a", "t": ARRIVED_MS + n} for n in range(2)]
    message = {"line": "a", "list": [{"t": row["t"]} for row in rows]}
    for records in [message], rows:
        assert [envelope["values"] for envelope in replay(rig, tables, records)] == rows


def test_a_row_with_no_time_is_in_the_window_of_its_arrival(rig):
    tables = (
        mqtt_source("device", "in", format="influx", max_future="1h"),
        rule("counts", "SELECT count(*) AS n FROM device GROUP BY TumblingWindow(mi, 1)"),
    )
    lines = f"m v=1 {ARRIVED_MS - 120_000}000000\nm v=2 {ARRIVED_MS}000000\nm v=3"
    envelopes = replay(rig, tables, [{"ts": ARRIVED_MS, "payload": lines}], "--messages")
    assert [envelope["values"]["n"] for envelope in envelopes] == [1, 2]


def protobuf(field, body):
    length, size = b"", len(body)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([field << 3 | 2]) + length + bytes([size]) + body


def birth(count):
    return b"".join(protobuf(2, protobuf(1, b"%x" % n) + b"\x70\x01") for n in range(count))


WORST = {
    "rows": ({"rows": "a"}, [json.dumps({"a": [0, 1], "b": [{}] * 12_000}), json.dumps({"a": [0] * 80_000})]),
    "hex": ({"format": "hex"}, [bytes(256 << 10)]),
    "csv": ({"format": "csv"}, ["," * 250_000, (",".join(["a" * 30] * 4096) + "\n1") + ",1" * 4095]),
    "influx": ({"format": "influx"}, ["m " + ",".join(f"{n:x}=t" for n in range(36_000))]),
    "senml": ({"format": "senml"}, [json.dumps([{"n": "a", "v": 1, "x": [{}] * 12_000}] * 5)]),
    "sparkplug": ({"format": "sparkplug"}, [birth(24_000), birth(9000), b"\x12\x00" * 32_768]),
}


@pytest.mark.parametrize("name", WORST)
def test_the_worst_payloads_stay_within_the_ceiling(rig, name):
    keys, payloads = WORST[name]
    live = Live(rig, *tables_of({"keys": keys}), streams=["device"], memory="128MiB")
    for node in range(3):
        live.publish(f"spBv1.0/g/NBIRTH/{node}", *payloads)
    live.settle()
    status = stream_status(live.agent, "device")
    assert status["rows_in"] >= 3
    assert status["dropped"] == 0
    assert named(json.loads(live.agent.command("check", "--json").stdout)["memory_parts"], "decoding")
    assert_within_ceiling(live.agent)
