"""Wall clocks that step, start in 1970 or run far ahead. libfaketime moves the agent's."""

from support import Agent, Broker, Client, ModbusServer, mqtt_sink, rule, table
from support.clock import DAY_S, WallClock
from support.load import Flood, sensors, stream_status

HOURLY = rule("hourly", "SELECT sum(v) AS v FROM sensors GROUP BY TumblingWindow(hh, 1)")


def started(rig, day, *tables):
    field, cloud, clock = Broker(rig, "field"), Broker(rig, "cloud"), WallClock(rig)
    receiver = Client(rig, cloud, "#")
    clock.set(day)
    agent = Agent(rig, sensors(field), cloud.table(), *tables).start(env=clock.environment)
    field.wait_subscribed("sensors/#")
    return agent, clock, Flood(rig, field), receiver


def take(agent, flood, value):
    before = stream_status(agent, "sensors")["rows_in"]
    flood.send([{"v": value}])
    agent.wait_for(lambda: stream_status(agent, "sensors")["rows_in"] > before, "the message")


def test_each_step_closes_the_open_window_once_and_polls_go_on(rig):
    plc = ModbusServer(rig)
    plc.units[1].holding[0] = 1
    fields = {"v": {"table": "holding", "address": 0, "type": "u16"}}
    agent, clock, flood, receiver = started(
        rig,
        21000,
        table("bus.plc", url=plc.url),
        table("source.meter", type="modbus", bus="plc", unit=1, every="100ms", fields=fields),
        HOURLY,
        rule("counts", "SELECT count(*) AS n FROM sensors GROUP BY WINDOW(EVERY 1h)"),
        rule("steps", "SELECT value FROM weir_events WHERE kind = 'clock_step'"),
        table("[rollup]", from_="sensors", value_column="v", time="1h", encoding="bounds"),
        mqtt_sink("up", ["hourly", "counts", "steps", "bounds_sensors"]),
    )
    for count, day in enumerate([21400, 20900, 20901], 1):
        take(agent, flood, count)
        clock.set(day)
        receiver.wait_rows("steps", count)
        polls = len(plc.units[1].requests)
        agent.wait_for(lambda polls=polls: len(plc.units[1].requests) > polls + 1, "more polls")
    assert [round(row["value"] / 1000 / DAY_S) for row in receiver.rows("steps")] == [400, -500, 1]
    assert receiver.rows("hourly") == [{"v": 1}, {"v": 2}, {"v": 3}]
    assert receiver.rows("counts") == [{"n": 1}] * 3
    assert [row["avg_val"] for row in receiver.rows("bounds_sensors")] == [1, 2, 3]
    assert agent.status()["clock"]["steps"] == 3


def test_a_boot_in_1970_keeps_state_and_marks_its_rows(rig):
    total = rule("total", "SELECT acc_sum(v) AS total FROM sensors")
    agent, clock, flood, receiver = started(rig, 21000, total, HOURLY, mqtt_sink("up", ["total", "hourly"]))
    take(agent, flood, 1)
    agent.stop()
    clock.set(0)
    agent.start(env=clock.environment)
    take(agent, flood, 10)
    assert not agent.status()["clock"]["synchronised"]
    clock.set(21001)
    agent.wait_logged("stepped forward")
    take(agent, flood, 100)
    assert receiver.wait_rows("total", 3) == [{"total": 1}, {"total": 11}, {"total": 111}]
    assert receiver.rows("hourly") == [{"v": 1}, {"v": 10}]
    in_1970 = {
        sent["seq"]: sent["ts"] < DAY_S * 1000 for sent in receiver.envelopes() if sent["stream"] == "total"
    }
    assert in_1970 == {1: False, 2: True, 3: False}
    assert all(sent.get("unsynced", False) == (sent["ts"] < DAY_S * 1000) for sent in receiver.envelopes())


def test_a_device_in_2099_is_set_aside_and_makes_no_other_row_late(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    receiver = Client(rig, cloud, "#")
    agent = Agent(
        rig, sensors(field, time_field="ts"), cloud.table(), HOURLY, mqtt_sink("up", "hourly")
    ).start()
    field.wait_subscribed("sensors/#")
    times = ["2025-05-01T10:10:00", "2099-01-01T00:00:00", "2025-05-01T10:20:00", "2025-05-01T11:10:00"]
    Flood(rig, field).send({"ts": ts, "v": 10**index} for index, ts in enumerate(times))
    assert receiver.wait_rows("hourly", 1) == [{"v": 101}]
    assert stream_status(agent, "sensors")["counters"]["future"] == 1
    assert stream_status(agent, "hourly")["late"] == 0


def test_event_time_windows_recover_from_a_wrong_gateway_clock_across_a_restart(rig):
    field, cloud, clock = Broker(rig, "field"), Broker(rig, "cloud"), WallClock(rig)
    receiver = Client(rig, cloud, "#")
    clock.set(0)
    agent = Agent(rig, sensors(field, time_field="ts"), cloud.table(), HOURLY, mqtt_sink("up", "hourly"))
    agent.start(env=clock.environment)
    field.wait_subscribed("sensors/#")
    flood = Flood(rig, field)
    flood.send([{"ts": "2099-01-01T00:00:00", "v": 1000}])
    agent.wait_for(lambda: stream_status(agent, "hourly")["rows_in"], "the wild row")
    agent.stop()
    clock.set(21000)
    agent.start(env=clock.environment)
    flood.send({"ts": f"2025-05-01T{time}:00", "v": 1} for time in ["10:10", "10:20", "11:10"])
    assert receiver.wait_rows("hourly", 2) == [{"v": 1000}, {"v": 2}]
    assert stream_status(agent, "hourly")["counters"]["clock_resets"] == 1
    assert agent.status()["health"] == "warning"
