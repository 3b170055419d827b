"""The Sparkplug sink, as a host sees it through mosquitto and pysparkplug's decoder."""

import json
import time
from collections import namedtuple

import pysparkplug as sparkplug
import pytest
from pysparkplug import DataType

from support import Agent, Broker, Client, Relay, mqtt_source, rule, table, wait_for
from support.links import link, wait_counted, wait_error
from support.load import assert_within_ceiling

Sample = namedtuple("Sample", "device name value time is_historical kind")


def now_ms():
    return int(time.time() * 1000)


class Host:
    """Follows the node `gw` of the group `plant`, and objects to a message that breaks the protocol."""

    def __init__(self, rig, broker):
        self.client, self.read = Client(rig, broker, "spBv1.0/plant/#"), 0
        self.is_online = self.has_data = False
        self.seq, self.devices = 0, {}
        self.births, self.samples = [], []

    def follow(self):
        for message in self.client.messages[self.read :]:
            self.read += 1
            _, _, kind, node, *device = message.topic.split("/")
            assert node == "gw"
            if kind == "NDEATH":
                assert message.qos == 1
                self.is_online &= [
                    sparkplug.NDeath.decode(message.payload).bd_seq_metric.value
                ] != self.births[-1:]
            elif kind != "NCMD":
                assert message.qos == 0
                self.take(kind, "/".join(device), message.payload)
        return self

    def take(self, kind, device, data):
        if kind == "NBIRTH":
            payload = sparkplug.NBirth.decode(data)
            values = {metric.name: metric.value for metric in payload.metrics}
            assert values["Node Control/Rebirth"] is False
            self.births.append(values["bdSeq"])
            self.is_online, self.has_data, self.seq, self.devices = True, False, -1, {}
        elif kind == "DBIRTH":
            assert not self.has_data
            payload = self.devices[device] = sparkplug.DBirth.decode(data)
        elif kind == "DDEATH":
            payload = sparkplug.DDeath.decode(data)
            del self.devices[device]
        else:
            payload = sparkplug.DData.decode(data, birth=self.devices[device])
            self.has_data = True
        assert self.is_online
        assert payload.seq == (self.seq + 1) % 256
        self.seq = payload.seq
        for metric in payload.metrics if kind in ("DBIRTH", "DDATA") else ():
            assert metric.datatype == self.devices[device].get_dtype(metric.name)
            self.samples.append(
                Sample(device, metric.name, metric.value, metric.timestamp, metric.is_historical, kind)
            )

    def shows(self, device):
        """What an operator's screen has."""
        is_alive = self.follow().is_online and device in self.devices
        return {
            one.name: one.value
            for one in self.samples
            if is_alive and one.device == device and not one.is_historical
        }

    def data(self, name, is_historical):
        wanted = (name, "DDATA", is_historical)
        return [
            one.value for one in self.follow().samples if (one.name, one.kind, one.is_historical) == wanted
        ]

    def command(self, name):
        metric = sparkplug.Metric(now_ms(), name, DataType.BOOLEAN, value=True)
        payload = sparkplug.NCmd(now_ms(), (metric,)).encode(include_dtypes=True)
        self.client.publish("spBv1.0/plant/NCMD/gw", payload)

    def state(self, online, timestamp):
        self.client.publish("spBv1.0/STATE/scada", {"online": online, "timestamp": timestamp}, retain=True)


class Edge:
    """An agent whose stream `s` goes to a host, through a relay."""

    def __init__(self, rig, *tables, broker=None, settings="", **keys):
        field, self.scada = Broker(rig, "field"), Broker(rig, "scada", settings)
        self.host, self.relay, self.sender = Host(rig, self.scada), Relay(rig, self.scada), Client(rig, field)
        keys = {"type": "sparkplug", "broker": "scada", "from_": "s", "group": "plant"} | keys
        self.agent = Agent(
            rig,
            field.table(),
            self.scada.table(url=self.relay.url, **(broker or {})),
            mqtt_source("s", "s", time_field="at"),
            table("sink.edge", **keys),
            *tables,
            memory="128MiB",
        ).start()
        self.agent.wait_for(lambda: " s\n" in field.log(), "the subscription")
        self.last_ms = 0

    def send(self, *rows):
        self.last_ms = max(now_ms(), self.last_ms)
        self.sender.publish("s", *({"at": self.last_ms} | row for row in rows))

    def wait_shown(self, device, **want):
        self.agent.wait_for(
            lambda: want.items() <= self.host.shows(device).items(),
            lambda: f"{want} of {device}, and got {self.host.shows(device)}",
        )

    def wait_history(self, name, values):
        self.agent.wait_for(lambda: set(values) <= set(self.host.data(name, True)), f"history of {name}")

    def wait_queued(self, rows):
        self.agent.wait_for(lambda: link(self.agent, "edge")["backlog_rows"] >= rows, f"{rows} queued rows")


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_rows_become_devices_and_typed_metrics(rig, version):
    counts = rule("counts", "SELECT starts FROM s", schema={"starts": "i64?"})
    edge = Edge(rig, counts, from_=["s", "counts"], broker={"version": version})
    edge.send({"device": "a/+#", "kw": 21, "on": True, "mode": 'é"', "list": [1], "starts": -(2**53) - 1})
    edge.wait_shown("a___", kw=21, on=True, mode='é"', list="[1]")
    edge.wait_shown("counts", starts=-(2**53) - 1)
    assert edge.host.devices["a___"].get_dtype("kw") == DataType.DOUBLE
    assert edge.host.devices["counts"].get_dtype("starts") == DataType.INT64
    assert wait_counted(edge.agent, "edge", "values_rounded") == 1
    edge.send(*({"device": f"m{n % 30}", "n": n} for n in range(600)))
    edge.agent.wait_for(lambda: edge.host.data("n", False) == list(range(600)), "every row, as current data")
    edge.send({"device": "m0", "n": -1, "at": now_ms() - 60_000})
    edge.wait_history("n", [-1])
    assert edge.host.shows("m0")["n"] == 570
    # Sent rows stay in the outbox for two minutes, and are no backlog meanwhile.
    edge.agent.wait_for(lambda: link(edge.agent, "edge")["backlog_rows"] == 0, "an empty backlog", 60)
    edge.agent.stop()
    wait_for(lambda: not edge.host.follow().is_online, "NDEATH")


def test_it_obeys_only_rebirth(rig):
    edge = Edge(rig, flatten=True)
    edge.send({"a": {"b": 1}})
    edge.wait_shown("s", a_b=1)
    births, samples = len(edge.host.births), len(edge.host.samples)
    edge.host.command("Node Control/Reboot")
    edge.host.client.publish("spBv1.0/plant/NCMD/gw", b"\xff", b"\x12\x00" * 50_000)
    edge.host.command("Node Control/Rebirth")
    edge.agent.wait_for(
        lambda: any(
            one[:3] == ("s", "a_b", 1) and one.kind == "DBIRTH"
            for one in edge.host.follow().samples[samples:]
        ),
        "births",
    )
    assert edge.host.births == [0] * (births + 1)
    assert wait_counted(edge.agent, "edge", "commands_ignored") == 3


def test_what_a_dead_link_swallowed_comes_again_as_history(rig):
    edge = Edge(rig)
    edge.send({"device": "quiet", "level": 7}, {"kw": 0})
    edge.wait_shown("s", kw=0)
    edge.relay.silence()
    edge.send(*({"kw": kw} for kw in range(1, 5)))
    wait_counted(edge.agent, "edge", "sent", 6)
    edge.relay.cut()
    edge.agent.wait_for(lambda: not edge.host.follow().is_online, "the will")
    edge.send(*({"kw": kw} for kw in range(5, 9)))
    edge.wait_queued(10)
    edge.agent.kill()
    samples = len(edge.host.samples)
    edge.relay.restore()
    edge.agent.start()
    edge.wait_history("kw", range(9))
    assert [
        one.value for one in edge.host.samples[samples:] if one.name == "kw" and not one.is_historical
    ] == [8]
    assert edge.host.births[-1] > edge.host.births[0]
    edge.wait_shown("quiet", level=7)


def test_rows_wait_for_the_primary_host(rig):
    edge = Edge(rig, primary_host="scada")
    edge.send({"kw": 1}, {"kw": 2})
    wait_error(edge.agent, "edge", "has published no STATE")
    edge.wait_queued(2)
    assert edge.host.follow().births == []
    edge.host.state(True, 1000)
    edge.wait_history("kw", [1, 2])
    edge.host.state(False, 999)
    wait_counted(edge.agent, "edge", "old_states")
    assert edge.host.shows("s")["kw"] == 2
    edge.host.state(False, 1000)
    edge.agent.wait_for(lambda: not edge.host.follow().is_online, "NDEATH")
    edge.send({"kw": 3})
    edge.wait_queued(3)
    assert link(edge.agent, "edge")["health"]["state"] == "down"
    edge.host.state(True, 2000)
    edge.wait_history("kw", [3])


def test_new_rows_go_ahead_of_a_slow_backlog(rig):
    edge = Edge(rig, primary_host="scada", broker={"max_rate": 10})
    edge.send(*({"kw": kw} for kw in range(2000)))
    edge.wait_queued(2000)
    edge.host.state(True, 1)
    edge.wait_history("kw", [0])
    edge.send({"kw": -1})
    edge.wait_shown("s", kw=-1)
    history = edge.host.data("kw", True)
    assert history == list(range(len(history)))
    assert len(history) < 2000


def test_a_type_follows_its_values_but_not_to_and_fro(rig):
    edge = Edge(rig)
    edge.send({"v": "unavailable"})
    edge.wait_shown("s", v="unavailable")
    edge.send({"v": 21.5})
    edge.wait_shown("s", v=21.5)
    edge.send({"v": "unavailable"})
    edge.wait_shown("s", v=None)
    assert wait_counted(edge.agent, "edge", "values_refused") == 1


def test_a_silent_device_dies_and_its_next_row_revives_it(rig):
    edge = Edge(rig, silent_for="1s")
    for kw in (1, 2):
        edge.send({"kw": kw})
        edge.agent.wait_for(
            lambda kw=kw: kw in edge.host.data("kw", False) + edge.host.data("kw", True), "data"
        )
        edge.agent.wait_for(lambda: not edge.host.follow().devices, "DDEATH")
    assert edge.host.is_online


def test_an_expired_row_is_neither_data_nor_a_birth(rig):
    edge = Edge(rig, expires="10m")
    edge.send({"device": "old", "kw": 1, "at": now_ms() - 3_600_000}, {"kw": 2})
    edge.wait_shown("s", kw=2)
    assert wait_counted(edge.agent, "edge", "expired") == 1
    assert "old" not in edge.host.devices


def test_a_birth_over_the_brokers_limit_holds_up_no_other_device(rig):
    edge = Edge(rig, settings="max_packet_size 500", broker={"status_topic": "status"})
    edge.send({"device": "wide"} | {f"m{n}": n for n in range(40)}, {"kw": 1})
    edge.wait_shown("s", kw=1)
    assert wait_counted(edge.agent, "edge", "set_aside") == 1
    status = Client(rig, edge.scada, "status")
    edge.agent.wait_for(lambda: [message.payload for message in status.messages] == [b"online"], "the status")


def test_endless_devices_and_metrics_stay_within_the_ceiling(rig):
    edge = Edge(rig, flatten=True)
    edge.send({"device": "wide", "": [0] * 2500}, {"device": "wider", "": [0] * 12_000})
    # If these rows were still a backlog, newer ones would go ahead, and this error would be the last.
    wait_error(edge.agent, "edge", "larger than a message may be")
    edge.send(*({"device": n, "note": "x" * 3000} for n in range(300)), {"device": "wide", "_0": 1})
    edge.wait_shown("wide", _0=1)
    assert wait_counted(edge.agent, "edge", "set_aside", 200) < 300
    wait_error(edge.agent, "edge", "fill the sink's `memory`")
    parts = json.loads(edge.agent.command("check", "--json").stdout)["memory_parts"]
    assert "edge node edge" in [part["name"] for part in parts]
    assert_within_ceiling(edge.agent)


@pytest.mark.parametrize(
    ("keys", "more", "error"),
    [
        ({"group": "a/b"}, "", "without `/`"),
        ({"group": "STATE"}, "", "hosts publish under STATE"),
        ({}, mqtt_source("all", "spBv1.0/#"), "would receive what `edge` publishes"),
        (
            {},
            table("sink.twin", type="sparkplug", broker="field", from_="s", group="g"),
            "the same edge node",
        ),
    ],
)
def test_a_slip_in_the_config_is_refused(rig, keys, more, error):
    sink = table("sink.edge", **({"type": "sparkplug", "broker": "field", "from_": "s", "group": "g"} | keys))
    agent = Agent(rig, table("broker.field", url="mqtt://127.0.0.1:1"), mqtt_source("s", "s"), sink, more)
    assert error in agent.command("check", status=2).stderr
