"""Stores that a released binary wrote open whole, and go on to give the rows that it gave."""

import gzip
import json
from hashlib import sha256

import pytest

from support import ROOT, Agent, Broker, Client, assert_rows, from_lines
from support.clock import WallClock
from support.load import sink_status, stream_status

FIXTURES = ROOT / "tests/fixtures/released-0.1.0"
# The stores were written on the day before. Windows and rollups in arrival time are a day long.
DAY = 20500


def unpacked(name):
    return gzip.decompress((FIXTURES / name).read_bytes())


def continued(rig, store, edit=lambda config: config, **options):
    """Runs the rest of the input on a store. Gives the agent, each stream's rows by seq, and the history."""
    field, cloud, clock = Broker(rig, "field"), Broker(rig, "cloud"), WallClock(rig)
    sender, receiver = Client(rig, field), Client(rig, cloud, "#")
    agent = Agent(rig, **options)
    config = edit((FIXTURES / "weir.toml").read_text())
    config = config.replace("mqtt://127.0.0.1:1883", field.url).replace("mqtt://127.0.0.1:1884", cloud.url)
    agent.config.write_text(config)
    (rig.dir / "state").mkdir()
    (rig.dir / "state/weir.redb").write_bytes(unpacked(f"{store}.redb.gz"))
    clock.set(DAY)
    agent.start(env=clock.environment)
    field.wait_subscribed("sensors/#")
    field.wait_subscribed("slow")

    def produced(stream):
        return stream_status(agent, stream)["rows_out"]

    for message in from_lines(unpacked("input.jsonl.gz").decode()):
        sender.publish(message["topic"], message["payload"])
    agent.wait_for(lambda: produced("slow") and produced("idle") and produced("expiring"), "the last message")
    clock.set(DAY + 1)
    agent.wait_for(lambda: produced("daily") == 2, "the day to close")
    agent.wait_for(lambda: ("daily", 2) in ((e["stream"], e["seq"]) for e in receiver.envelopes()), "its row")
    agent.wait_for(lambda: sink_status(agent, "up")["backlog_rows"] == 0, "delivery")
    sender_of_end = Client(rig, cloud)
    sender_of_end.publish("end", "end")
    agent.wait_for(lambda: receiver.messages[-1].payload == b"end", "the broker to pass on all it has")
    rows = {}
    for envelope in receiver.envelopes():
        # A time that comes from arrival is the same only to the day.
        day = envelope["ts"] // 86_400_000
        ts = day if day >= DAY - 1 else envelope["ts"]
        row = {"epoch": envelope["epoch"], "seq": envelope["seq"], "ts": ts, "values": envelope["values"]}
        rows.setdefault(envelope["stream"], []).append(row)
    return agent, rows, from_lines(agent.command("history", "sensors").stdout)


def assert_as_released(store, agent, rows, history):
    expected = json.loads(unpacked(f"{store}.expected.json.gz"))
    assert sorted(rows) == sorted(expected["rows"])
    for stream, expected_rows in expected["rows"].items():
        print(stream)
        assert_rows(rows[stream], expected_rows)
    assert history == expected["history"]
    status = agent.status()["store"]
    assert (status["errors"], status["notices"]) == ([], [])


@pytest.mark.parametrize("store", ["stopped", "killed"])
def test_a_released_store_continues_as_it_did_under_its_own_binary(rig, store):
    assert_as_released(store, *continued(rig, store))


def test_a_rule_may_be_respelt_in_the_same_step_as_the_upgrade(rig):
    def respell(config):
        return config.replace("IS NOT NULL", "is not null").replace("RANGE 15d", "range 15d")

    assert_as_released("killed", *continued(rig, "killed", respell))


def test_no_released_fixture_has_changed():
    folder = FIXTURES.parent
    listed = dict(reversed(line.split()) for line in (folder / "SHA256SUMS").read_text().splitlines())
    found = {
        str(path.relative_to(folder)): sha256(path.read_bytes()).hexdigest() for path in folder.glob("*/*")
    }
    assert found == listed
