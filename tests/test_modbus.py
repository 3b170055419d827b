"""Modbus against pymodbus, and against a device that misbehaves on cue."""

import itertools
import random
import re

import pytest

from support import ROOT, Agent, ModbusServer, table, wait_for, weir
from support.links import file_sink, link, wait_counted, wait_error, wait_written, written
from support.modbus import serial_pair
from support.scripted import ScriptedDevice

SCHEMES = ["tcp", "rtu+tcp", "rtu"]


def words(*addresses):
    return {f"r{at}": {"address": at, "type": "u16"} for at in addresses}


def poller(rig, url, fields, bus=None, **keys):
    keys = {"unit": None if "units" in keys else 1, "every": "100ms", "table": "holding"} | keys
    source = table("source.m", type="modbus", bus="b", fields=fields, **keys)
    return Agent(rig, table("bus.b", url=url, **(bus or {})), source, file_sink("m"))


def values(agent, count=1, keep=lambda row: True):
    rows = wait_written(agent, "m", count, keep)
    return [{name: value for name, value in row.items() if name != "ts"} for row in rows]


@pytest.mark.parametrize("rtu", [False, True])
def test_all_four_tables_from_units_outside_the_usual_range(rig, rtu):
    units = {"low": 1, "high": 248} if rtu else {"low": 0, "high": 255}
    plc = ModbusServer(rig, units=units.values(), rtu=rtu)
    for unit in plc.units.values():
        unit.coils.update({at: at == 9 for at in range(10)})
        unit.discrete[3], unit.holding[40000], unit.input[0] = True, 7, 8
    fields = {f"c{at}": {"table": "coil", "address": at} for at in range(10)} | {
        "d": {"table": "discrete", "address": 3},
        "h": {"address": 40000, "type": "u16"},
        "i": {"table": "input", "address": 0, "type": "u16"},
    }
    agent = poller(
        rig, plc.url, fields, {"timeout": "5s"}, units=units, order="BADC" if rtu else None
    ).start()
    shift = 256 if rtu else 1
    want = {f"c{at}": at == 9 for at in range(10)} | {"d": True, "h": 7 * shift, "i": 8 * shift}
    for device in units:
        assert values(agent, 1, lambda row, name=device: row["device"] == name)[0] == want | {
            "device": device
        }
    assert plc.units[units["high"]].requests[:4] == [(1, 0, 10), (2, 3, 1), (3, 40000, 1), (4, 0, 1)]


def test_a_dead_unit_on_a_serial_line_costs_the_others_nothing(rig):
    _, ours, theirs = serial_pair(rig)
    plc = ModbusServer(rig, units=(1, 3), serial_port=theirs)
    for number, unit in plc.units.items():
        unit.holding.update({0: number, 10: 10 * number})
    bus = {"timeout": "500ms", "trace": True}
    agent = poller(rig, f"rtu://{ours}", words(0, 10), bus, units={"a": 1, "b": 2, "c": 3}).start()
    rows = values(agent, 30, lambda row: "r10" in row)
    assert {tuple(row.values()) for row in rows} == {("a", 1, 10), ("c", 3, 30)}
    agent.wait_logged("unit 2, function 3 (holding), address 0 (0x0000), count 1 (r0): timeout")
    # It gets one request in a poll, and seldom that.
    asked = " ".join(re.findall(r"> (0\d) 03", agent.log()))
    assert "02 02" not in asked
    assert 0 < 4 * asked.count("02") < asked.count("01")


def test_a_port_that_is_missing_comes_vanishes_and_returns(rig):
    agent = poller(rig, f"rtu://{rig.dir}/agent-tty", words(0)).start()
    for value in (1, 2):
        wait_error(agent, "b", "agent-tty: No such file or directory; is the adapter plugged in?")
        socat, _, theirs = serial_pair(rig)
        plc = ModbusServer(rig, serial_port=theirs)
        plc.units[1].holding[0] = value
        assert values(agent, 1, lambda row, value=value: row["r0"] == value)
        plc.stop()
        socat.terminate()
        socat.wait()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_no_fault_puts_a_value_in_the_wrong_column(rig, scheme):
    faults = [
        lambda request: [0.2, request.reply()],
        # Later than the timeout and the quiet period together, so it lands in a later request.
        lambda request: [0.45, request.reply()],
        lambda request: [request.reply()[:-3]],
        lambda request: [request.reply(count=2)],
        lambda request: [request.reply(unit=9)],
        lambda request: [request.reply() + request.reply()],
        lambda request: [b"\x17\x03\x02" + request.reply()],
        lambda request: [],
        # Each of these leaves the true reply still to come, after the quiet period.
        lambda request: [b"\x55" * 8, 0.2, request.reply()],
        lambda request: [request.exception(11), 0.2, request.reply()],
        lambda request: [request.exception(5), 0.2, request.reply()],
    ]
    since_fault = []

    def script(request):
        since_fault.append(request.address)
        if faults and since_fault[-5:] == [0, 10, 20, 0, 10]:
            since_fault.clear()
            return faults.pop(0)(request)
        return [step for byte in request.reply() for step in (bytes([byte]), 0.001)]

    device = ScriptedDevice(rig, scheme, script)
    bus = {"timeout": "150ms", "pause": "2ms"} | ({} if scheme == "tcp" else {"quiet": "100ms"})
    agent = poller(rig, device.url, words(0, 10, 20), bus, every="30ms").start()
    agent.wait_for(lambda: not faults and len(since_fault) > 6, "all the faults")
    whole = {"r0": 1000, "r10": 1010, "r20": 1020}
    rows = values(agent, len(written(agent)) + 3)
    assert [row for row in rows if not row.items() <= whole.items()] == []
    assert rows.count(whole) >= 8
    assert link(agent, "m")["counters"].keys() >= {"timeouts", "bad_replies"}


def test_a_unit_that_is_always_late_gives_no_shifted_values(rig):
    device = ScriptedDevice(rig, "rtu", lambda request: [0.3, request.reply()])
    bus = {"timeout": "200ms", "quiet": "10ms", "pause": "0s"}
    agent = poller(rig, device.url, words(0, 10), bus, every="20ms").start()
    wait_for(lambda: len(device.requests) >= 8, "some polls")
    device.script = lambda request: [request.reply()]
    whole = {"r0": 1000, "r10": 1010}
    values(agent, 1, lambda row: "r10" in row)
    assert all(row.items() <= whole.items() for row in values(agent))


def test_a_reply_from_before_a_restart_is_not_taken(rig):
    def script(request):
        if len(device.requests) == 2:
            agent.kill()
            return [0.7, request.reply()]
        return [0.05, request.reply()]

    device = ScriptedDevice(rig, "rtu", script)
    agent = poller(rig, device.url, words(0, 10, 20), {"timeout": "2s"})
    process = agent.start().process
    wait_for(lambda: process.poll() is not None, "the kill")
    assert values(agent.start())[0] == {"r0": 1000, "r10": 1010, "r20": 1020}


def quick_bus(scheme):
    return {"timeout": "200ms", "pause": "0s"} | ({} if scheme == "tcp" else {"quiet": "20ms"})


def assert_reads(agent, addresses):
    """Three polls have just these fields, and no poll has a wrong value."""
    whole = {f"r{at}": 1000 + at for at in addresses}
    values(agent, 3, lambda row: row.keys() == {*whole, "ts"})
    assert [row for row in values(agent) if not row.items() <= whole.items()] == []


FAILURES = {
    "silence": lambda request: [],
    "exception 10": lambda request: [request.exception(10)],
    "exception 11": lambda request: [request.exception(11)],
    "exception 4": lambda request: [request.exception(4)],
    "wrong size": lambda request: [request.reply(count=7)],
    "garbage": lambda request: [b"\x55" * 20],
    "hang-up": lambda request: [None],
}


@pytest.mark.parametrize("scheme", ["tcp", "rtu+tcp"])
@pytest.mark.parametrize("failure", FAILURES)
def test_blocks_that_always_fail_do_not_starve_the_others(rig, scheme, failure):
    device = ScriptedDevice(rig, scheme, lambda r: FAILURES[failure](r) if r.address < 20 else [r.reply()])
    agent = poller(rig, device.url, words(0, 10, 20, 30), quick_bus(scheme)).start()
    assert_reads(agent, [20, 30])
    wait_counted(agent, "m", "polls_partial")


@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
@pytest.mark.parametrize("limit", [50, 20])
def test_a_device_that_ignores_long_reads_is_read_in_parts(rig, scheme, limit):
    device = ScriptedDevice(rig, scheme, lambda r: [r.reply()] if r.count <= limit else [])
    agent = poller(rig, device.url, words(*range(80)), quick_bus(scheme)).start()
    assert_reads(agent, range(80))
    assert "`max_registers`" in agent.log()


@pytest.mark.parametrize("hole", [0, 2])
def test_an_address_that_is_ignored_costs_only_its_field(rig, hole):
    device = ScriptedDevice(rig, "tcp", lambda r: [] if 0 <= hole - r.address < r.count else [r.reply()])
    assert_reads(poller(rig, device.url, words(*range(4)), quick_bus("tcp")).start(), {0, 1, 2, 3} - {hole})


def test_a_unit_that_was_off_is_read_whole_again(rig):
    device = ScriptedDevice(rig, "tcp", lambda request: [])
    agent = poller(rig, device.url, words(0, 1, 2, 3), quick_bus("tcp")).start()
    wait_counted(agent, "m", "polls_failed", 6)
    device.script = lambda request: [request.reply()]
    assert_reads(agent, range(4))
    assert device.requests[-1].count == 4


@pytest.mark.parametrize("close_after_poll", [False, True])
@pytest.mark.parametrize("first", ["lost", "after a stale frame", "replaced by a stale frame", "garbled"])
def test_trouble_with_the_first_reply_of_each_connection_is_no_loop(rig, first, close_after_poll):
    greeted = set()

    def script(request):
        if len(device.connected_at) in greeted:
            return [request.reply()]
        greeted.add(len(device.connected_at))
        # What a gateway still owed the last connection, with a value that would be wrong.
        old_id = device.requests[-2].raw[:2] if len(device.requests) > 1 else b"\xff\xff"
        stale = request.reply(transaction=old_id)[:-2] + b"\0\0"
        return {
            "lost": [],
            "after a stale frame": [stale + request.reply()],
            "replaced by a stale frame": [stale],
            "garbled": [b"login: "],
        }[first]

    device = ScriptedDevice(rig, "tcp", script)
    bus = quick_bus("tcp") | {"close_after_poll": close_after_poll}
    assert_reads(poller(rig, device.url, words(0, 10), bus).start(), [0, 10])


@pytest.mark.parametrize("header", [b"\0\4\1", b"\0\x40\1", b"\0\5\xff"])
def test_a_wrong_length_or_unit_needs_a_lenient_bus(rig, header):
    def script(request):
        frame = request.exception(2) if request.address == 10 else request.reply()
        return [frame[:4] + header + frame[7:]]

    url = ScriptedDevice(rig, "tcp", script).url
    strict = poller(rig, url, words(0), quick_bus("tcp")).start()
    wait_error(strict, "m", "set lenient = true")
    strict.stop()
    assert_reads(poller(rig, url, words(0, 10, 20), {"lenient": True}).start(), [0, 20])


@pytest.mark.parametrize(("scheme", "is_broadcast"), [("tcp", False), ("rtu+tcp", True)])
def test_check_warns_of_unit_0_on_rtu(rig, scheme, is_broadcast):
    agent = poller(rig, ScriptedDevice(rig, scheme).url, words(0), units={"a": 1, "b": 0})
    assert ("broadcast" in agent.command("check").stderr) == is_broadcast


@pytest.mark.parametrize("invalid", [None, ["nan"]])
def test_nan_is_a_problem_unless_it_is_declared(rig, invalid):
    plc = ModbusServer(rig)
    plc.units[1].holding.update({0: 5, 1: 0x7FC0, 2: 0})
    fields = words(0) | {"f": {"address": 1, "type": "f32"} | ({"invalid": invalid} if invalid else {})}
    agent = poller(rig, plc.url, fields).start()
    assert values(agent)[0] == {"r0": 5}
    assert ("invalid_values" in link(agent, "m")["health"].get("troubles", {})) == (invalid is None)


def test_a_unit_that_keeps_missing_polls_is_a_problem_while_it_is_up(rig):
    device = ScriptedDevice(
        rig, "tcp", lambda r: [r.reply() if len(device.requests) % 2 else r.exception(11)]
    )
    agent = poller(rig, device.url, words(0)).start()
    wait_counted(agent, "m", "relapses")
    assert "relapses" in [problem["cause"] for problem in agent.status()["problems"]]


def test_another_units_late_reply_is_passed_over(rig):
    device = ScriptedDevice(rig, "rtu", lambda request: [request.reply(unit=2), 0.01, request.reply()])
    agent = poller(rig, device.url, words(0)).start()
    assert values(agent)[0] == {"r0": 1000}
    wait_counted(agent, "b", "stray_replies")


@pytest.mark.parametrize(
    ("scheme", "script", "cause"),
    [
        ("rtu", lambda request: [request.reply()[:-2] + b"no"], "CRC error"),
        ("rtu", lambda request: [request.raw, request.reply()], "set echo = true"),
        ("rtu", lambda request: [request.reply()[:4]], "cut short after 4 bytes"),
        ("tcp", lambda request: [request.reply(transaction=b"\0\x63")], "id 99, and the request had"),
        ("tcp", lambda request: [request.reply(count=3)], "6 bytes of data, not 2"),
        ("tcp", lambda request: [request.exception(11)], "exception 11"),
        ("tcp", lambda request: [None], "another client"),
    ],
)
def test_a_fault_is_named_and_gives_no_row(rig, scheme, script, cause):
    agent = poller(rig, ScriptedDevice(rig, scheme, script).url, words(0)).start()
    wait_error(agent, "m", cause)
    assert written(agent) == []


def test_malformed_tcp_replies_never_end_the_agent(rig):
    draw = random.Random(1)

    def script(request):
        if request.address == 0:
            return [request.reply()]
        body = bytes([1, draw.choice([draw.randrange(48), 3, 0x83])])
        body = (body + bytes(draw.choice([0, 1, 2, 3, 14, 255]) for _ in range(12)))[: draw.randrange(14)]
        return [request.raw[:4] + len(body).to_bytes(2, "big") + body, None]

    device = ScriptedDevice(rig, "tcp", script)
    agent = poller(rig, device.url, words(0, 10), every="2ms").start()
    assert {row["r0"] for row in values(agent, 500)} == {1000}


def test_an_adapters_echo_is_removed(rig):
    device = ScriptedDevice(rig, "rtu", lambda r: [r.raw[:5], 0.01, r.raw[5:] + r.reply()])
    assert values(poller(rig, device.url, words(0), {"echo": True}).start())[0] == {"r0": 1000}


def test_a_device_that_closes_idle_connections_loses_no_poll(rig):
    device = ScriptedDevice(rig, "tcp", lambda request: [request.reply(), None])
    agent = poller(rig, device.url, words(0), {"timeout": "20s"}).start()
    values(agent, 4)
    assert "polls_failed" not in link(agent, "m")["counters"]


def test_a_refused_block_splits_once_and_nulls_only_the_refused_field(rig):
    plc = ModbusServer(rig)
    plc.units[1].holding.update({0: 10, 1: 11, 3: 13})
    agent = poller(rig, plc.url, words(0, 1, 2, 3), {"timeout": "20s"}).start()
    assert values(agent, 3)[:3] == [{"r0": 10, "r1": 11, "r3": 13}] * 3
    asked = [request[1:] for request in plc.units[1].requests]
    assert asked[:8] == [(0, 4), (0, 2), (2, 2), (2, 1), (3, 1), (0, 2), (2, 1), (3, 1)]
    wait_error(agent, "m", "address 2 (0x0002), count 1 (r2): exception 2 (illegal data address)")


def test_a_scale_factor_is_read_with_its_value(rig):
    plc = ModbusServer(rig)
    holding = plc.units[1].holding
    holding.update({0: 2301, 1: 0, 2: 0xFFFF})
    fields = {
        "w": {"address": 0, "type": "i16", "scale_factor": "sf"},
        "sf": {"address": 2, "type": "sunssf"},
    }
    agent = poller(rig, plc.url, fields).start()
    for raw, power, watts in [(0xFFFF, -1, 230.1), (2, 2, 230100), (0x8000, -32768, None)]:
        holding[2] = raw
        assert values(agent, 1, lambda row, power=power: row["sf"] == power)[0].get("w") == watts
    assert set(plc.units[1].requests) == {(3, 0, 3)}


def test_pauses_are_kept_and_overruns_counted(rig):
    device = ScriptedDevice(rig, "tcp")
    bus = {"unit_pause": "150ms", "connect_delay": "100ms", "close_after_poll": True, "timeout": "20s"}
    agent = poller(rig, device.url, words(0, 10), bus, units={"a": 1, "b": 2}, pause="60ms")
    assert "cannot fit" in agent.command("check").stderr
    values(agent.start(), 6)
    for earlier, later in itertools.pairwise(device.requests[:12]):
        assert later.at - earlier.at >= (0.06 if earlier.unit == later.unit else 0.15)
    assert len(device.connected_at) >= 3
    wait_counted(agent, "b", "overruns")


def pzem_frame():
    return dict(enumerate([0x08FD, 0x1689, 1, 0x2D9A, 2, 0xE240, 1, 0x01F3, 0x57, 0]))


@pytest.mark.parametrize(
    ("example", "registers", "stream", "want"),
    [
        ("sdm630", {at: 0x199A if at % 2 else 0x4366 for at in range(344)}, "meter", {"total_kwh": 230.1}),
        ("pzem-004t", pzem_frame(), "meter", {"current": 71.305, "power": 14274.6, "energy_wh": 123456}),
        ("xy-md02", {1: 0xFFB7, 2: 0x0264}, "climate", {"temperature": -7.3, "humidity": 61.2}),
    ],
)
def test_the_example_devices(rig, example, registers, stream, want):
    _, ours, theirs = serial_pair(rig)
    for unit in ModbusServer(rig, units=(1, 2), serial_port=theirs).units.values():
        unit.input.update(registers)
    text = (ROOT / f"examples/{example}.toml").read_text().replace("/dev/ttyUSB0", str(ours))
    agent = Agent(
        rig, text.replace('"maps/', f'"{ROOT}/examples/maps/').replace('"-"', '"out.jsonl"')
    ).start()
    assert wait_written(agent, stream, 1, lambda row: want.keys() <= row.keys())[0].items() >= want.items()


def test_probe_shows_every_reading_of_the_words_and_their_neighbours(rig):
    plc = ModbusServer(rig)
    plc.units[1].input.update({15: 0xFFB7, 16: 0x199A, 17: 0x4366})
    done = weir("probe", plc.url, "--table", "input", "--address", "0x10", "--trace", "--timeout", "20s")
    for line in [r"14 +refused", r"15 +0xFFB7 +65463 +-73 ", r"\* 16 +CDAB +1130764698 +1130764698 +230.1\n"]:
        assert re.search(line, done.stdout), done.stdout
    assert "> 00 00 00 00 00 06 01 04 00 10 00 02" in done.stderr


def test_probe_takes_a_bus_from_the_config_and_shows_what_lies_beside_a_refusal(rig):
    plc = ModbusServer(rig)
    plc.units[1].holding.update({0: 5})
    done = poller(rig, plc.url, words(0), {"timeout": "20s"}).command("probe", "b", "--address", 1, status=1)
    assert "address 1 (0x0001), count 2: exception 2" in done.stderr
    assert re.search(r" 0 +0x0005", done.stdout)
