"""Writes to pymodbus and to a device that misbehaves on cue, and the server as mbpoll reads it."""

import json
import re
import socket
import subprocess
import time

import pytest
from pymodbus.client import ModbusTcpClient

from support import HOST, Agent, Broker, Client, ModbusServer, free_port, mqtt_source, rule, table
from support.links import feed, file_sink, link, wait_counted, wait_error, wait_written
from support.modbus import serial_pair
from support.rig import PATIENCE_S
from support.scripted import ScriptedDevice

OUTCOMES = rule("w", "SELECT * FROM weir_events WHERE kind = 'write'") + file_sink("w")
SPEED = {"speed": {"address": 1, "type": "u16"}}
METER = table(
    "source.m",
    type="modbus",
    bus="b",
    unit=1,
    every="50ms",
    fields={"level": {"table": "input", "address": 0, "type": "u16"}},
)


def writer(fields, name="act", **keys):
    defaults = {"bus": "b", "from_": "s", "table": "holding", "expires": "10m"}
    defaults["unit"] = None if "units" in keys else 1
    return table(f"sink.{name}", type="modbus", fields=fields, **(defaults | keys))


def outcomes(agent, count):
    return [(row["field"], row["detail"]) for row in wait_written(agent, "w", count)]


def writes_of(device):
    return [request.count for request in device.requests if request.function == 6]


def obey(request):
    return [request.raw if request.function == 6 else request.reply()]


@pytest.mark.parametrize("scheme", ["tcp", "rtu+tcp", "rtu"])
def test_each_function_writes_on_a_bus_that_is_polled(rig, scheme):
    _, ours, theirs = serial_pair(rig)
    plc = ModbusServer(rig, (1, 2), scheme == "rtu+tcp", theirs if scheme == "rtu" else None)
    for unit in plc.units.values():
        unit.holding, unit.coils, unit.input = dict.fromkeys(range(9), 0), {3: False}, {0: 7}
    fields = {
        "on": {"table": "coil", "address": 3},
        "kw": {"address": 0, "type": "i16", "scale": 0.1, "min": -5, "max": 5},
        "total": {"address": 2, "type": "u64", "order": "CDAB"},
        "absent": {"address": 20, "type": "u16"},
    }
    bus = table("bus.b", url=f"rtu://{ours}" if scheme == "rtu" else plc.url, timeout="10s")
    old = writer({"old_on": fields["on"], "old_kw": fields["kw"]}, "old", unit=2, function=[15, 16])
    agent, send = feed(rig, bus, METER, writer(fields), old, OUTCOMES, file_sink("m", "polls"))
    send({"on": True, "kw": -0.26, "total": 2**64 - 2, "absent": 1, "address": 7})
    assert outcomes(agent, 4) == [("on", "done"), ("kw", "done"), ("total", "done"), ("absent", "failed")]
    send({"on": 2, "kw": 5.01, "total": -1, "old_on": 1, "old_kw": 5})
    assert [detail for _, detail in outcomes(agent, 9)[4:]] == ["refused"] * 3 + ["done"] * 2
    assert plc.units[1].writes == [(5, 3, [True]), (6, 0, [65533]), (16, 2, [65534, 65535, 65535, 65535])]
    assert plc.units[2].writes == [(15, 3, [True]), (16, 0, [50])]
    assert wait_counted(agent, "act", "writes_refused") == 3
    assert link(agent, "m")["counters"].get("polls_failed", 0) == 0
    assert agent.status()["health"] == "warning"


def test_a_rows_device_chooses_among_the_listed_units_only(rig):
    plc = ModbusServer(rig, units=(1, 2))
    for unit in plc.units.values():
        unit.holding[1] = 0
    agent, send = feed(
        rig, table("bus.b", url=plc.url, timeout="30s"), writer(SPEED, units={"a": 1, "7": 2}), OUTCOMES
    )
    send({"speed": 1}, {"device": "c", "unit": 1, "speed": 2}, {"device": 7, "speed": 3})
    assert [detail for _, detail in outcomes(agent, 3)] == ["refused", "refused", "done"]
    assert (plc.units[1].writes, plc.units[2].writes) == ([], [(6, 1, [3])])


@pytest.mark.parametrize("scheme", ["tcp", "rtu+tcp", "rtu"])
def test_an_unanswered_write_is_retried_between_polls_until_a_newer_one_replaces_it(rig, scheme):
    device = ScriptedDevice(rig, scheme, lambda request: [] if request.count == 11 else obey(request))
    agent, send = feed(rig, table("bus.b", url=device.url, timeout="300ms"), METER, writer(SPEED), OUTCOMES)
    send({"speed": 11})
    agent.wait_for(lambda: len(writes_of(device)) >= 4, "retries")
    wait_error(agent, "act", "unit 1, address 1: timeout")
    assert re.search("64+6", "".join(str(request.function) for request in device.requests))
    send({"speed": 12})
    assert outcomes(agent, 1) == [("speed", "done")]
    assert writes_of(device) == sorted(writes_of(device))
    assert link(agent, "act")["health"]["state"] == "up"


def test_what_waits_outlasts_a_crash_but_not_its_time_or_a_change(rig):
    plc, field = ModbusServer(rig), Broker(rig, "field")
    unit = plc.units[1]
    unit.holding = dict.fromkeys(range(9), 0)
    plc.stop()
    common = [
        field.table(),
        mqtt_source("s", "s", time_field="at"),
        table("bus.b", url=plc.url, timeout="30s"),
        OUTCOMES,
    ]
    brief = writer({"brief": {"address": 2, "type": "u16"}}, "brief", expires="2s")

    def edited(address):
        return writer({"edited": {"address": address, "type": "u16"}}, "edited")

    agent = Agent(rig, *common, writer(SPEED), brief, edited(3)).start()
    field.wait_subscribed("s")
    now = int(time.time() * 1000)
    rows = [{"speed": 1, "at": now - 2}, {"speed": 2, "at": now}, {"speed": 3, "at": now - 1}]
    Client(rig, field).publish("s", *rows, {"brief": 4, "edited": 5, "at": now})
    wait_error(agent, "edited", "cannot connect")
    agent.kill()
    time.sleep(2)
    plc.start()
    agent.configure(*common, writer(SPEED), brief, edited(4))
    agent.start()
    wanted = {("speed", "done"), ("speed", "expired"), ("brief", "expired"), ("edited", "expired")}
    agent.wait_for(lambda: set(outcomes(agent, 1)) == wanted, "every outcome")
    agent.stop()
    agent.start()
    assert link(agent, "act")["backlog_rows"] == 0
    agent.stop()
    assert unit.writes == [(6, 1, [2])]


def test_an_old_value_follows_no_newer_one_from_a_fast_sender_or_after_an_edit(rig):
    device, field = ScriptedDevice(rig, "tcp", obey), Broker(rig, "field")
    tables = (
        field.table(),
        mqtt_source("s", "s", time_field="ts", max_future="1h"),
        table("bus.b", url=device.url, timeout="30s"),
    )
    agent = Agent(rig, *tables, writer(SPEED), OUTCOMES, commit_interval="100ms").start()
    field.wait_subscribed("s")
    client = Client(rig, field)

    def send(speed, minutes_ahead):
        client.publish("s", {"speed": speed, "ts": round((time.time() + 60 * minutes_ahead) * 1000)})
        return outcomes(agent, speed)[-1][1]

    assert [send(1, 4), send(2, 0), send(3, -8)] == ["done", "expired", "expired"]
    agent.stop()
    agent.config.write_text(agent.config.read_text().replace('"10m"', '"11m"'))
    agent.start()
    assert [send(4, -1), send(5, 4.5)] == ["expired", "done"]
    assert writes_of(device) == [1, 5]


@pytest.mark.parametrize("qos", [0, 1])
def test_an_alarm_that_would_make_a_queued_reading_look_new_gets_a_warning(rig, qos):
    agent = Agent(
        rig,
        table("broker.field", url="mqtt://127.0.0.1:1"),
        mqtt_source("s", "s", time_field="ts", qos=qos),
        table("alarm.high", from_="s", when="kw > 50"),
        rule("shed", "SELECT active AS speed FROM high"),
        table("bus.b", url="tcp://127.0.0.1:1"),
        writer(SPEED, from_="shed"),
    )
    assert ("the alarm `high` dates its rows by arrival" in agent.command("check").stderr) == (qos == 1)


def test_only_run_writes_and_check_lists_what_it_can(rig):
    device = ScriptedDevice(rig, "tcp", obey)
    fields = {"level": {"address": 40, "type": "f32", "max": 9}}
    agent = Agent(rig, table("bus.b", url=device.url), METER, writer(fields, from_="m"))
    request = "function 16 (holding), address 40 (0x0028), count 2: level, max 9"
    assert request in agent.command("check").stdout
    listed = json.loads(agent.command("check", "--json").stdout)["modbus_writes"]
    assert listed == [{"bus": "b", "sink": "act", "units": [1], "request": request}]
    (rig.dir / "m.jsonl").write_text('{"ts": 1700000000000, "level": 2}\n')
    agent.command("replay", "--input", f"m={rig.dir / 'm.jsonl'}")
    assert device.connected_at == []
    agent.command("probe", "b", "--address", "40")
    agent.command("scan", "b", "--units", "1")
    assert {request.function for request in device.requests} == {3}


def test_a_field_that_no_row_can_have_gets_a_warning(rig):
    sink = writer({"levle": {"address": 1, "type": "u16"}}, from_="m")
    warnings = Agent(rig, table("bus.b", url="tcp://127.0.0.1:1"), METER, sink).command("check").stderr
    assert "no stream of the sink `act` has a column `levle`" in warnings
    assert "did you mean `level`?" in warnings


@pytest.mark.parametrize(
    ("sinks", "message"),
    [
        (writer({"x": {"address": 1, "bit": 2}}), "only a part of a register"),
        (writer({"x": {"address": 1, "type": "u8"}}), "only a part of a register"),
        (writer({"x": {"address": 1, "type": "string", "words": 2}}), "a type of number"),
        (writer({"x": {"address": 1, "type": "u16", "table": "input"}}), "cannot be written"),
        (writer({"x": {"address": 1, "type": "u16", "min": 2, "max": 1}}), "no higher than `max`"),
        (writer({"x": {"address": 0, "type": "u32"}} | SPEED), "`speed` overlaps `x`"),
        (writer(SPEED) + writer(SPEED, "other"), "of the sink `act`"),
        (
            writer(
                {"x": {"address": 0, "type": "u16", "scale_factor": "f"}, "f": {"address": 1, "type": "i16"}}
            ),
            "only to reading",
        ),
        (writer(SPEED, unit=0), "broadcast"),
        (writer(SPEED, units={"a": 1, "b": 1}), "two devices are unit 1"),
        (writer(SPEED, units={"a": 1, "b": {"unit": 2, "url": "tcp://127.0.0.1:2"}}), "another bus"),
    ],
    ids=range(11),
)
def test_a_sink_that_could_write_the_wrong_thing_is_refused(rig, sinks, message):
    agent = Agent(
        rig, table("bus.b", url="rtu+tcp://127.0.0.1:1"), METER.replace("source.m", "source.s"), sinks
    )
    assert message in agent.command("check", status=2).stderr


def server(port, **keys):
    fields = {
        "kw": {"table": "input", "address": 0, "type": "f32"},
        "celsius": {"table": "holding", "address": 10, "type": "i16", "scale": 0.1, "invalid": [-32768]},
        "count": {"table": "holding", "address": 12, "type": "u16", "invalid": [9]},
        "running": {"table": "discrete", "address": 2},
    }
    return table("sink.bms", type="modbus_server", from_="s", listen=f"{HOST}:{port}", fields=fields, **keys)


def mbpoll(port, kind, address, count=1, write=()):
    """The values that mbpoll prints, or its error."""
    command = ["mbpoll", "-1", "-0", "-B", "-o", "10", "-a", "77", "-p", port, "-t", kind, "-r", address]
    command += [HOST, *write] if write else ["-c", count, HOST]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE_S)
    return re.findall(r"^\[\d+\]:\s+(\S+)", done.stdout, re.MULTILINE) or done.stderr.strip()


def test_mbpoll_reads_the_latest_values_through_a_crash(rig):
    port = free_port()
    agent, send = feed(rig, server(port))
    agent.wait_logged("sink bms is up")
    assert "Slave device or server failure" in mbpoll(port, "3:float", 0)
    assert mbpoll(port, 4, 10, 3) == ["32768", "0", "9"]
    send({"kw": 12.5, "celsius": 21.46, "running": True, "count": 1}, {"kw": None, "count": 70000})
    wait_counted(agent, "bms", "values_refused")
    for _ in range(2):
        assert mbpoll(port, "3:float", 0) == ["12.5"]
        assert mbpoll(port, 4, 10, 3) == ["215", "0", "9"]
        assert mbpoll(port, 1, 2) == ["1"]
        assert "Illegal data address" in mbpoll(port, 4, 9, 2)
        assert "Illegal function" in mbpoll(port, 4, 10, write=[5])
        agent.kill()
        agent.start()
        agent.wait_for(lambda: link(agent, "bms")["health"]["state"] == "up", "the server")


def test_the_server_waits_for_its_port_forgets_old_values_and_outlives_bad_clients(rig):
    port = free_port()
    with socket.create_server((HOST, port)):
        agent, send = feed(rig, server(port, expires="3s", max_connections=2))
        wait_error(agent, "bms", "cannot listen")
    agent.wait_logged("sink bms is up")
    idle = [rig.enter_context(socket.create_connection((HOST, port), PATIENCE_S)) for _ in range(3)]
    assert idle[0].recv(1) == b""
    idle[1].sendall(b"GET / HTTP/1.1\r\n\r\n")
    wait_counted(agent, "bms", "bad_requests")
    client = rig.enter_context(ModbusTcpClient(HOST, port=port, timeout=PATIENCE_S))

    def count():
        return client.read_holding_registers(12).registers

    agent.wait_for(lambda: send({"count": 4}) or count() == [4], "the value")
    agent.wait_for(lambda: count() == [9], "the value to expire")
