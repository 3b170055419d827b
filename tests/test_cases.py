"""Every file in tests/cases, against the binary."""

import re
import tomllib

import pytest

from support import (
    ROOT,
    Agent,
    Broker,
    Client,
    ModbusServer,
    Rig,
    assert_rows,
    from_lines,
    mqtt_sink,
    mqtt_source,
    rule,
    table,
    to_lines,
    weir,
)

CASES = {path.stem: from_lines(path.read_text()) for path in (ROOT / "tests/cases").glob("*.jsonl")}


def each_case(*files):
    cases = [pytest.param(case, id=f"{file}-{case['name']}") for file in files for case in CASES[file]]
    assert cases
    return pytest.mark.parametrize("case", cases)


@each_case("sql", "windows", "time", "dialect")
def test_query(case):
    flags = ["--time-field", case["time_field"]] if "time_field" in case else []
    refused = case.get("error")
    done = weir("query", *flags, case["sql"], input=to_lines(case["input"]), status=2 if refused else 0)
    if refused:
        assert done.stdout == ""
        assert "^" in done.stderr
    else:
        rows = from_lines(done.stdout)
        assert_rows(rows, case["expect"], case.get("tolerance", 1e-9), ordered=not case.get("unordered"))


def replay(rig, case, config, status):
    """Each input that the config does not define is an MQTT source, and a row's `at` is its arrival."""
    own = tomllib.loads(config)
    tables = [config]
    if "field" not in own.get("broker", {}):
        tables.append(table("broker.field", url="mqtt://127.0.0.1:1"))
    flags = ["--time-field", "at"]
    for name, text in case.get("files", {}).items():
        (rig.dir / name).write_bytes(text.encode())
    for stream, rows in case["inputs"].items():
        if stream not in own.get("source", {}):
            time_field = case.get("event_time", {}).get(stream)
            tables.append(mqtt_source(f'"{stream}"', stream, time_field=time_field))
        recording = rig.dir / f"{stream}.recording"
        recording.write_text(to_lines(rows))
        flags += ["--input", f"{stream}={recording}"]
    return Agent(rig, *tables, memory="512MiB").command("replay", *flags, status=status)


@each_case("streams", "alarms")
def test_config(rig, case):
    if case.get("error"):
        refusal = replay(rig, case, case["config"], 2).stderr.replace(str(rig.dir), "")
        assert re.search(case.get("mentions", "error"), refusal), refusal
        replay(rig, case, case["mended"], 0)
        return
    for config in (case[key] for key in ("config", "also") if key in case):
        done = replay(rig, case, config, None if case.get("capped") else 0)
        for stream, expected in case["expect"].items():
            envelopes = [envelope for envelope in from_lines(done.stdout) if envelope["stream"] == stream]
            rows = [envelope["values"] for envelope in envelopes]
            assert_rows(rows, expected, case.get("tolerance", 1e-9), ordered=not case.get("unordered"))
            if stream in case.get("times", {}):
                assert sorted(envelope["ts"] for envelope in envelopes) == sorted(case["times"][stream])


@each_case("rollups")
def test_rollup(rig, case):
    recording = rig.dir / "recording.jsonl"
    recording.write_text(to_lines(case["input"]))
    tolerance = case["tolerance"] if case["encoding"] == "arle" else None
    agent = Agent(
        rig,
        table("broker.field", url="mqtt://127.0.0.1:1"),
        mqtt_source("raw", "raw"),
        table(
            "[rollup]",
            from_="raw",
            target="rolled",
            time=case["time"],
            encoding=case["encoding"],
            tolerance=tolerance,
        ),
    )
    printed = agent.command("replay", "--input", f"raw={recording}", "--time-field", "timestamp").stdout
    assert_rows([envelope["values"] for envelope in from_lines(printed)], case["expect"])


@pytest.fixture(scope="module")
def decoded_payloads(tmp_path_factory):
    """Each payload goes to a source of its own, and a last message shows that the source got past it."""
    with Rig(tmp_path_factory.mktemp("payloads")) as rig:
        broker = Broker(rig, "field")
        tables = [broker.table(), mqtt_sink("up", "out_*", broker="field")]
        for case in CASES["payloads"]:
            name = case["name"]
            tables.append(mqtt_source(f"in_{name}", f"{name}/#"))
            tables.append(rule(f"out_{name}", f"SELECT {case['select']}, is_last FROM in_{name}"))
        client = Client(rig, broker, "weir/#")
        agent = Agent(rig, *tables).start()
        for case in CASES["payloads"]:
            broker.wait_subscribed(f"{case['name']}/#")
            client.publish(f"{case['name']}/{case['topic']}", case["payload"])
            client.publish(f"{case['name']}/last", {"is_last": True})

        def rows_before_the_last(name):
            agent.wait_for(lambda: any("is_last" in row for row in client.rows(f"out_{name}")), name)
            return client.rows(f"out_{name}")[:-1]

        return {case["name"]: rows_before_the_last(case["name"]) for case in CASES["payloads"]}


@each_case("payloads")
def test_payload(decoded_payloads, case):
    assert_rows(decoded_payloads[case["name"]], [] if case.get("rejected") else case["expect"])


def field_of(case, address):
    field = {key: value for key, value in case.items() if key not in ("name", "words", "expect")}
    if case["type"] == "string":
        field["words"] = len(case["words"])
    if "invalid" in case:
        field["invalid"] = [value if value < 1 << 63 else str(value) for value in case["invalid"]]
    return {"table": "input", "address": address, **field}


@pytest.fixture(scope="module")
def polled_row(tmp_path_factory):
    """One device holds the words of all cases back to back, so that reads are merged."""
    with Rig(tmp_path_factory.mktemp("registers")) as rig:
        broker, device = Broker(rig, "cloud"), ModbusServer(rig)
        registers, fields = device.units[1].input, {}
        for case in CASES["registers"]:
            fields[case["name"]] = field_of(case, len(registers))
            registers.update(enumerate(case["words"], len(registers)))
        client = Client(rig, broker, "weir/#")
        agent = Agent(
            rig,
            broker.table(),
            table("bus.plc", url=device.url),
            table("source.device", type="modbus", bus="plc", unit=1, every="1s", fields=fields),
            mqtt_sink("up", "device"),
        ).start()
        return agent.wait_for(lambda: client.rows("device"), "a poll")[0]


@each_case("registers")
def test_register(polled_row, case):
    assert_rows([{"value": polled_row.get(case["name"])}], [{"value": case["expect"]}], tolerance=0)
