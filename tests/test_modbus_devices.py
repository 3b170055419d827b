"""Device lists, aligned polls, SunSpec, wide registers and `weir scan`."""

import json
import struct
import tomllib

import pytest

from support import ROOT, Agent, ModbusServer, rule, table, weir
from support.links import file_sink, link, wait_counted, wait_error, wait_written
from support.modbus import serial_pair
from support.scripted import ScriptedDevice

CASES = {
    case["name"]: case
    for case in map(json.loads, (ROOT / "tests/cases/sunspec.jsonl").read_text().splitlines())
}
WATTS = {"w": {"table": "holding", "address": 0, "type": "u16"}}


def poller(rig, url, *tables, bus=None, **keys):
    source = table("source.m", type="modbus", **({"bus": "b", "every": "100ms"} | keys))
    return Agent(rig, table("bus.b", url=url, **(bus or {})), source, *tables, file_sink("m"))


def wait_row(agent, want, tolerance=0):
    close = {
        name: pytest.approx(value, rel=tolerance)
        for name, value in want.items()
        if tolerance and isinstance(value, float)
    }

    def is_wanted(row):
        return {name: row[name] for name in row if name != "ts" and not name.endswith("_ID")} == want | close

    wait_written(agent, "m", 1, is_wanted)


def test_a_list_spreads_one_source_over_buses_and_urls(rig):
    main, other, own = (ModbusServer(rig, units=(1, 2), rtu=rtu) for rtu in (False, False, True))
    for base, plc in ((100, main), (200, other), (300, own)):
        for number, unit in plc.units.items():
            unit.holding[0] = base + number
    (rig.dir / "list.csv").write_text(
        "Meters, block 4\n\nName;Unit ID;Bus;URL;ct;room\n"
        f"a;1;;;1,250;007\nb;2,0;other;;2,5;\n007;1;;{own.url};;Küche\nd;2;;{own.url};1;3\ne;2;;{main.url};1;4\n"
    )
    more = table("bus.other", url=other.url)
    keys = {"units": "list.csv", "fields": WATTS, "add_columns": {"room": "none"}}
    agent = poller(rig, main.url, more, bus={"lenient": True}, **keys).start()
    wait_row(agent, {"device": "a", "w": 101, "ct": 1.25, "room": "007"})
    wait_row(agent, {"device": "b", "w": 202, "ct": 2.5, "room": "none"})
    wait_row(agent, {"device": "007", "w": 301, "room": "Küche"})
    wait_row(agent, {"device": "d", "w": 302, "ct": 1, "room": 3})
    wait_row(agent, {"device": "e", "w": 102, "ct": 1, "room": 4})
    assert {one["name"] for one in agent.status()["links"] if one["kind"] == "bus"} == {"b", "other", own.url}


def test_inline_units_need_no_bus_and_added_columns_replay(rig):
    plc = ModbusServer(rig)
    plc.units[1].holding[0] = 5
    units = {"a": {"unit": 1, "url": plc.url, "ct": 40}}
    source = table(
        "source.m", type="modbus", every="100ms", units=units, fields=WATTS, add_columns={"site": "n"}
    )
    agent = Agent(rig, source, rule("r", "SELECT w * ct AS w, site FROM m"), file_sink("r")).start()
    assert wait_written(agent, "r", 1)[0] == {"w": 200, "site": "n"}
    (rig.dir / "m.jsonl").write_text('{"ts": 1700000000000, "w": 2, "ct": 3}\n')
    assert '{"w":6,"site":"n"}' in agent.command("replay", "--input", f"m={rig.dir / 'm.jsonl'}").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("device,id\na,1\n", "no header with the columns `device` and `unit`"),
        ("device,unit\n", "no devices"),
        ("device,unit\na,1\na,2\n", "listed twice"),
        ("device,unit\na,256\n", "from 0 to 255"),
        ("device,unit,x\na,,1\n", "has no unit"),
        ("device,unit,w\na,1,2\n", "a field called `w`"),
        ("device,unit,ts\na,1,2\n", "`ts` already"),
        ("device,unit,x,x\na,1,2,3\n", "two columns"),
        ("device,unit,ct\na,1,2,5\n", "no heading"),
        ('device,unit,ct\na,1,"1,250"\n', "thousands separator"),
        ('device,unit,x\na,1,"hall\nb,2,yard\n', "opens a quote"),
        ("device,unit,bus\na,1,c\n", "no bus named `c`"),
        ("device,unit,url\na,1,10.0.0.1\n", "tcp://"),
        ("device,unit\n" + "".join(f"m{n},1\n" for n in range(1001)), "1000 units at most"),
    ],
    ids=lambda text: text[:24],
)
def test_a_faulty_list_is_refused_with_its_place(rig, text, message):
    (rig.dir / "list.csv").write_text(text)
    error = poller(rig, "tcp://127.0.0.1:1", units="list.csv", fields=WATTS).command("check", status=2).stderr
    assert message in error
    assert "list.csv:" in error


def test_aligned_polls_start_at_multiples_of_their_period(rig):
    device = ScriptedDevice(rig, "tcp")
    agent = poller(rig, device.url, unit=1, fields=WATTS, every="2s", align=True).start()
    # Load can delay a poll, but a grid that starts anywhere else never comes this close.
    wait_written(agent, "m", 2, lambda row: row["ts"] % 2000 < 100)


def load(unit, case, image=None):
    data = bytes.fromhex(image or case["image"])
    words = dict(enumerate(struct.unpack(f">{len(data) // 2}H", data), start=case["base"]))
    unit.holding = (dict.fromkeys(range(2**16), case["elsewhere"]) if "elsewhere" in case else {}) | words


def sunspec(rig, case, rtu=False, **keys):
    plc = ModbusServer(rig, units=[case["unit"]], rtu=rtu)
    load(plc.units[case["unit"]], case)
    keys = {"unit": case["unit"], "map": "sunspec"} | case.get("keys", {}) | keys
    return plc, poller(rig, plc.url, **keys).start()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("max_registers", [125, 20])
def test_sunspec_gives_what_pysunspec2_reads(rig, name, max_registers):
    case = CASES[name]
    plc, agent = sunspec(rig, case, max_registers=max_registers)
    wait_row(agent, case["expect"], case.get("tolerance", 0))
    if "then" in case:
        load(plc.units[case["unit"]], case, case["then"]["image"])
        wait_row(agent, case["then"]["expect"])


def test_sunspec_models_that_move_are_found_again_and_never_misread(rig):
    first, second = CASES["not_implemented_is_null_and_zero_is_a_reading"], CASES["repeating_group"]
    third = CASES["float_inverter_at_base_0"]
    plc, agent = sunspec(rig, first, rtu=True, points=["inverter_W"])
    wait_row(agent, {"inverter_W": 0})
    load(plc.units[1], third | {"base": 40000})
    wait_row(agent, {"inverter_W": 3361})
    plc.stop()
    agent.wait_logged("device m is down")
    load(plc.units[1], second | {"base": 50000})
    plc.start()
    wait_row(agent, {"inverter_W": 1985})
    assert {row["inverter_W"] for row in wait_written(agent, "m", 3)} == {0, 3361, 1985}


def test_sunspec_says_what_it_cannot_read(rig):
    case = CASES["repeating_group"]
    plc, agent = sunspec(rig, case, points=["common_*", "inverter_w"], max_points=2)
    wait_row(agent, {name: case["expect"][name] for name in ("common_Mn", "common_Md")})
    assert wait_counted(agent, "m", "points_left_out") == 4
    assert link(agent, "m")["counters"]["points_unmatched"] == 1
    plc.units[1].holding = {}
    wait_error(agent, "m", "has no SunSpec marker")


@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
def test_wide_registers_are_counted_by_address(rig, scheme):
    def script(request):
        data = b"".join(struct.pack(">I", 2**31 + request.address + n) for n in range(request.count))
        return [request.frame(bytes([request.unit, 3, len(data)]) + data)]

    device = ScriptedDevice(rig, scheme, script)
    fields = {f"n{at}": {"address": at, "type": "u32"} for at in range(70)}
    fields |= {"pair": {"address": 68, "type": "u64"}, "top": {"address": 3, "bit": 31}}
    agent = poller(
        rig, device.url, bus={"timeout": "5s"}, unit=1, register_bits=32, table="holding", fields=fields
    ).start()
    pair = (2**31 + 68 << 32) + 2**31 + 69
    wait_row(agent, {f"n{at}": 2**31 + at for at in range(70)} | {"pair": pair, "top": True})
    assert [(request.address, request.count) for request in device.requests[:2]] == [(0, 62), (62, 8)]


@pytest.mark.parametrize("is_serial", [False, True])
def test_a_scan_prints_a_config_that_polls_what_it_found(rig, is_serial):
    _, ours, theirs = serial_pair(rig)
    plc = ModbusServer(rig, units=(1, 2, 4, 5), serial_port=theirs if is_serial else None)
    load(plc.units[1], CASES["repeating_group"])
    plc.units[2].holding[0] = 22
    plc.units[4].input[0] = 44
    found = weir(
        "scan", f"rtu://{ours}" if is_serial else plc.url, "--units", "1-5", "--timeout", "2s"
    ).stdout
    units = {name: list(source["units"].values()) for name, source in tomllib.loads(found)["source"].items()}
    assert units == {"sunspec_units": [1], "holding_units": [2], "input_units": [4], "unknown_units": [5]}
    assert not any(unit.writes for unit in plc.units.values())
    agent = Agent(rig, found, file_sink("*_units")).start()
    assert wait_written(agent, "sunspec_units", 1)[0]["inverter_W"] == 1985
    assert wait_written(agent, "input_units", 1)[0]["first"] == 44


@pytest.mark.parametrize(
    ("unit", "setting", "flags"),
    [(1, (19200, "even"), []), (9, (2400, "odd"), []), (9, (1200, "even"), ["--baud", "1200"])],
)
def test_a_scan_finds_the_speed_and_parity_of_a_line(rig, unit, setting, flags):
    def script(request):
        # An exception from a gateway finds no unit, and spares the test the timeouts.
        return [request.reply() if device.line_setting() == setting else request.exception(11)]

    device = ScriptedDevice(rig, "rtu", script)
    found = tomllib.loads(weir("scan", device.url, "--units", unit, "--timeout", "10s", *flags).stdout)
    assert (found["bus"]["scanned"]["baud"], found["bus"]["scanned"]["parity"]) == setting
    assert found["source"]["holding_units"]["units"] == {f"unit_{unit}": unit}


def test_a_scan_that_finds_nothing_fails(rig):
    gateway = ScriptedDevice(rig, "tcp", lambda request: [request.exception(11)])
    done = weir("scan", gateway.url, "--timeout", "10s", status=1)
    assert (done.stdout, "no unit answers" in done.stderr) == ("", True)
    assert {request.unit for request in gateway.requests} == set(range(1, 248))


def test_a_sunspec_recording_replays_by_its_own_ts(rig):
    agent = poller(rig, "tcp://127.0.0.1:1", rule("r", "SELECT * FROM m"), unit=1, map="sunspec")
    (rig.dir / "m.jsonl").write_text('{"ts": 1700000000000, "inverter_W": 2}\n')
    replayed = agent.command("replay", "--input", f"m={rig.dir / 'm.jsonl'}").stdout
    assert json.loads(replayed)["values"]["inverter_W"] == 2


@pytest.mark.parametrize("cell", ["n/a", "NaN"])
def test_a_word_among_numbers_and_a_row_of_sums_get_warnings(rig, cell):
    (rig.dir / "list.csv").write_text(
        f"device,unit,ct,room\na,1,40,007\nb,2,{cell},2\nc,4,5,3\nTotal,7,45,\n"
    )
    report = (
        poller(rig, "tcp://127.0.0.1:1", units="list.csv", fields=WATTS).command("check", "--json").stdout
    )
    word, total = (warning for warning in json.loads(report)["warnings"] if "list.csv" in warning)
    assert "list.csv:3" in word and "most of `ct` are numbers" in word
    assert "list.csv:5" in total and "sum of the others" in total
