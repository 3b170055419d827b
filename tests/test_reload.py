"""SIGHUP, and what the agent tells systemd."""

import itertools
import os
import signal
import socket

import pytest

from support import (
    Agent,
    Broker,
    Client,
    ModbusServer,
    Relay,
    assert_rows,
    mqtt_sink,
    mqtt_source,
    rule,
    table,
    wait_for,
)
from support.load import Flood, sensors, sink_status, stream_status

TOTAL = rule("total", "SELECT acc_sum(v) AS total FROM sensors")


def reload(agent):
    done = agent.status()["config"]["reloads"]
    agent.reload()
    agent.wait_for(lambda: agent.status()["config"]["reloads"] > done, "the reload")


def test_reloads_under_load_keep_state_and_links_and_lose_or_double_nothing(rig):
    field, cloud, plc = Broker(rig, "field", "log_type unsubscribe"), Broker(rig, "cloud"), ModbusServer(rig)
    links = inlet, uplink, bus = Relay(rig, field), Relay(rig, cloud), Relay(rig, plc)
    receiver = Client(rig, cloud, "#")
    plc.units[1].holding[0] = 1
    fields = {"v": {"table": "holding", "address": 0, "type": "u16"}}
    agent = Agent(
        rig,
        field.table(url=inlet.url) + mqtt_source("sensors", "sensors/#"),
        cloud.table(url=uplink.url) + mqtt_sink("up", ["total*"]),
        table("bus.plc", url=bus.url, timeout="30s"),
        table("source.meter", type="modbus", bus="plc", unit=1, every="50ms", fields=fields),
        TOTAL,
    ).start()
    field.wait_subscribed("sensors/#")
    values = range(1, 4001)
    load = Flood(rig, field).send_in_background([{"v": value} for value in values], 500)
    extra = rig.dir / "conf.d/extra.toml"
    extra.parent.mkdir()
    for turn in range(6):
        if turn % 2:
            extra.write_text(
                rule("total_polls", "SELECT acc_count(v) AS n FROM meter")
                + table("[rollup]", from_="sensors", value_column="v", time="1s")
                + mqtt_source("more", "more/#")
            )
        else:
            extra.unlink(missing_ok=True)
        reload(agent)
        # Each subscription and each unsubscription is logged. Without this wait, the two might cancel out.
        field.wait_subscribed("more/#", turn)
    load.join()
    assert_rows(receiver.wait_rows("total", 4000), [{"total": n} for n in itertools.accumulate(values)])
    assert receiver.wait_rows("total_polls", 1)[0] == {"n": 1}
    Flood(rig, field, "more/1").send([{"v": 1}])
    agent.wait_for(lambda: stream_status(agent, "more")["rows_in"], "a row of the new source")
    assert [link.connections for link in links] == [1, 1, 1]
    assert stream_status(agent, "total")["rows_out"] == 4000
    assert sum(envelope["stream"] == "total" for envelope in receiver.envelopes()) == 4000


def test_changed_links_reconnect_under_load_and_lose_or_double_nothing(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    receiver = Client(rig, cloud, "#")

    def tables(turn):
        source = field.table(keep_alive=f"{30 + turn // 2}s") + mqtt_source(
            "sensors", ["sensors/#", f"other/{turn}"]
        )
        return source, cloud.table(), TOTAL, mqtt_sink("up", "total", topic=f"plant/{turn}")

    agent = Agent(rig, *tables(0)).start()
    field.wait_subscribed("sensors/#")
    load = Flood(rig, field).send_in_background([{"v": 1}] * 2000, 500)
    for turn in range(1, 4):
        agent.configure(*tables(turn))
        reload(agent)
    load.join()
    Flood(rig, field, "other/0").send([{"v": 1_000_000}])
    field.wait_subscribed("other/3")
    Flood(rig, field, "other/3").send([{"v": 1}])
    assert_rows(receiver.wait_rows("total", 2001), [{"total": n} for n in range(1, 2002)])
    assert receiver.messages[-1].topic == "plant/3"


def test_an_edited_rule_starts_afresh_and_its_numbers_go_on(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    receiver, flood = Client(rig, cloud, "#"), Flood(rig, field)
    rest = sensors(field), cloud.table(), mqtt_sink("up", "total")
    agent = Agent(rig, *rest, TOTAL).start()
    field.wait_subscribed("sensors/#")
    edits = ["select  acc_sum( v ) as total from sensors", "SELECT acc_sum(v * 10) AS total FROM sensors"]
    for count, sql in enumerate(edits, 1):
        flood.send([{"v": 1}])
        receiver.wait_rows("total", count)
        agent.configure(*rest, rule("total", sql))
        reload(agent)
    flood.send([{"v": 1}])
    assert_rows(receiver.wait_rows("total", 3), [{"total": 1}, {"total": 2}, {"total": 10}])
    assert agent.log().count("starts afresh") == 1


@pytest.mark.parametrize(
    ("tables", "settings", "cause"),
    [
        ([rule("total", "SELECT acc_summ(v) FROM sensors")], {}, "acc_summ"),
        ([rule("total", "SELECT lag(v) FROM sensors", memory="1GiB")], {}, "memory ceiling"),
        ([TOTAL], {"state_dir": "elsewhere"}, "restart"),
        ([TOTAL], {"id": "other"}, "the client id `weir-gw-field-in` has changed"),
    ],
)
def test_a_bad_config_leaves_the_old_one_running_and_shows(rig, tables, settings, cause):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    receiver = Client(rig, cloud, "#")
    rest = sensors(field), cloud.table(), mqtt_sink("up", "total")
    agent = Agent(rig, *rest, TOTAL, socket=rig.dir / "control").start()
    field.wait_subscribed("sensors/#")
    good = agent.config.read_text()
    agent.configure(*rest, *tables, **settings)
    agent.reload()
    assert cause in agent.wait_for(lambda: agent.status()["config"]["reload_error"], "the refusal")["message"]
    Flood(rig, field).send([{"v": 2}])
    assert_rows(receiver.wait_rows("total", 1), [{"total": 2}])
    agent.config.write_text(good)
    reload(agent)
    assert agent.status()["config"]["reload_error"] is None


def test_a_reload_onto_a_busy_port_is_refused(rig):
    field = Broker(rig, "field")
    agent = Agent(rig, sensors(field)).start()
    field.wait_subscribed("sensors/#")
    agent.configure(sensors(field), listen=field.url.removeprefix("mqtt://"))
    agent.reload()
    refusal = agent.wait_for(lambda: agent.status()["config"]["reload_error"], "the refusal")
    assert "cannot listen" in refusal["message"]


def test_a_removed_sink_keeps_its_backlog_for_its_return(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    uplink, receiver = Relay(rig, cloud), Client(rig, cloud, "#")
    uplink.cut()
    sink = cloud.table(url=uplink.url) + mqtt_sink("up", "sensors")
    agent = Agent(rig, sensors(field), sink).start()
    field.wait_subscribed("sensors/#")
    Flood(rig, field).send([{"v": 1}, {"v": 2}])
    agent.wait_for(lambda: sink_status(agent, "up")["backlog_rows"] == 2, "the backlog")
    agent.configure(sensors(field))
    reload(agent)
    notice = agent.status()["store"]["notices"][0]["message"]
    assert "sink up" in notice
    assert "2 rows" in notice
    assert notice in agent.log()
    uplink.restore()
    agent.configure(sensors(field), sink)
    reload(agent)
    assert receiver.wait_rows("sensors", 2) == [{"v": 1}, {"v": 2}]
    assert agent.status()["store"]["notices"] == []


@pytest.mark.parametrize("prefix", ["", "@"], ids=["path", "abstract"])
def test_systemd_hears_of_readiness_status_reload_watchdog_and_stop(rig, prefix):
    address = f"{prefix}{rig.dir}/notify"
    manager = rig.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(address.replace("@", "\0", len(prefix)))
    manager.settimeout(60)

    def hear(*words):
        def is_next():
            message = manager.recv(4096).decode()
            return all(word in message for word in words)

        wait_for(is_next, f"a notification with {words}")

    field = Broker(rig, "field")
    field.stop()
    # The socket queues ten messages, so a faster beat would crowd one out if this process stalled.
    environment = os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "3000000"}
    agent = Agent(rig, sensors(field)).start(env=environment)
    hear("READY=1")
    hear("down", "STATUS=", "field")
    for _ in range(3):
        hear("WATCHDOG=1")
    agent.reload()
    hear("RELOADING=1", "MONOTONIC_USEC=")
    hear("READY=1")
    agent.process.send_signal(signal.SIGTERM)
    hear("STOPPING=1")
    assert agent.process.wait() == 0
