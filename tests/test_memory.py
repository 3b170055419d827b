"""Peak RSS against the ceiling that `weir check` prints, and the policies at a cap.

An unoptimised build has code that it never runs, so these tests also compare without code on both sides.
WEIR_SOAK_MESSAGES=10000000 makes the test of flat memory a long one.
"""

import json
import os
import random
import subprocess
import urllib.request

import pytest

from support import HOST, WEIR, Agent, Broker, Client, Relay, free_port, from_lines, mqtt_sink, rule, table
from support.load import Flood, assert_within_ceiling, data_bytes, named, sensors, sink_status, stream_status

KIB = 1024
SOAK_MESSAGES = int(os.environ.get("WEIR_SOAK_MESSAGES", "60000"))
GREEDY = {
    "keys": "SELECT lag(note) OVER (PARTITION BY device) AS note FROM sensors",
    "waits": "SELECT note, lead(v) OVER (PARTITION BY device WHEN v < 0) AS later FROM sensors",
    "grows": "SELECT cardinality(acc_collect(note)) AS n FROM sensors",
    "groups": "SELECT device, count(*) AS n FROM sensors GROUP BY device, TumblingWindow(dd, 3650)",
    "spans": "SELECT increase(v) FROM sensors GROUP BY WINDOW(EVERY 1y ZONE 'Asia/Baku' HOLD 1d BY device)",
    "bands": "SELECT v FROM sensors WHERE NOT deadband(note, 1) OVER (PARTITION BY device)",
    "holds": "SELECT cardinality(collect(note)) AS n FROM sensors GROUP BY TumblingWindow(dd, 3650)",
}


def wait_taken(agent, count):
    def taken():
        source = stream_status(agent, "sensors")
        return source["rows_in"] >= count

    agent.wait_for(taken, f"{count} rows to be taken")


def reload_repeatedly(agent, times):
    agent.status()
    for count in range(1, times + 1):
        agent.reload()
        agent.wait_logged("reloaded", count)


def counted(agent):
    parts = json.loads(agent.command("check", "--json").stdout)["memory_parts"]
    return {part["name"]: part["bytes"] for part in parts}


def hostile(draw, count):
    return (
        {"device": draw.randbytes(40).hex(), "v": 1, "note": draw.randbytes(150).hex()} for _ in range(count)
    )


def greedy_agent(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    uplink = Relay(rig, cloud)
    uplink.silence()
    agent = Agent(
        rig,
        sensors(field),
        cloud.table(url=uplink.url),
        *(rule(name, sql) for name, sql in GREEDY.items()),
        table("[rollup]", from_="sensors", value_column="v", by=["device"], time="3650d", target="rings"),
        table("alarm.quiet", from_="sensors", by="device", silent_for="1d", columns="note"),
        mqtt_sink("up", [*GREEDY, "rings", "sensors"]),
        table("sink.events", type="history", from_="weir_events"),
        outbox="4MiB",
        commit_interval="1s",
    ).start()
    field.wait_subscribed("sensors/#")
    return agent, Flood(rig, field), uplink, cloud


def test_endless_keys_and_a_dead_uplink_stay_under_the_ceiling_and_every_cap_shows(rig):
    agent, flood, _, _ = greedy_agent(rig)
    draw = random.Random(1)
    flood.send(hostile(draw, 20_000))
    wait_taken(agent, 20_000)
    assert_within_ceiling(agent)
    policies = {
        "keys": "evicted_keys",
        "waits": "released_early",
        "grows": "dropped_values",
        "groups": "evicted_keys",
        "holds": "dropped_values",
        "rings": "evicted_keys",
        "spans": "evicted_keys",
        "bands": "evicted_keys",
        "quiet": "evicted_keys",
    }
    status = agent.status()
    for name, counter in policies.items():
        stream = named(status["streams"], name)
        assert stream["counters"][counter] > 0
        assert any(problem["subject"] == f"{stream['kind']} {name}" for problem in status["problems"])
        assert 1 <= agent.log().count(f"{stream['kind']} {name}: ") <= 5
    agent.kill()
    agent.start()
    assert stream_status(agent, "keys")["memory"]["used_bytes"] > 900 * KIB
    events = from_lines(agent.command("history", "weir_events").stdout)
    assert {event["name"] for event in events if event["kind"] == "limit"} == {*policies, "up"}
    flood.send(hostile(draw, 3000))
    wait_taken(agent, 3000)
    agent.reload()
    agent.wait_logged("reloaded")
    assert_within_ceiling(agent)


def test_messages_at_the_size_limit_stay_under_the_ceiling(rig):
    agent, flood, uplink, cloud = greedy_agent(rig)
    size = 256 * KIB - 100
    shapes = [
        {"device": "text", "v": 1, "note": "x" * size},
        {"device": "k" * size, "v": 1},
        {"device": "array", "v": 1, "note": [1] * (size // 3)},
        {"device": "nested", "v": 1, "note": [[]] * (size // 4)},
        {f"{key:x}": 1 for key in range(size // 12)},
        [{"v": 1}] * (size // 10),
    ]
    assert all(200 * KIB < len(json.dumps(shape)) <= 256 * KIB for shape in shapes)
    flood.send(shapes * 2 + [{"device": "over", "note": "x" * 4096 * KIB}, {"device": "last"}])
    receiver = Client(rig, cloud, "weir/gw/sensors")
    uplink.restore()
    agent.wait_for(lambda: any(b'"last"' in sent.payload for sent in receiver.messages[-1:]), "the last row")
    assert_within_ceiling(agent)


def test_a_filter_on_small_messages_stays_under_its_small_ceiling(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    uplink = Relay(rig, cloud)
    uplink.silence()
    tables = [sensors(field, max_message="16KiB"), cloud.table(url=uplink.url), mqtt_sink("up", "hot")]
    agent = Agent(rig, *tables, rule("hot", "SELECT note, v FROM sensors WHERE v > 0"), outbox="8MiB").start()
    field.wait_subscribed("sensors/#")
    agent.status()
    # Nobody reads what these print, so the agent's buffers for them fill.
    for number, stream in enumerate(["sensors", "hot"] * 2):
        command = [*WEIR, "tail", stream, "--config", agent.config]
        rig.spawn(f"tail{number}", command, stdout=subprocess.PIPE)
    agent.wait_for(lambda: all("following" in rig.log(f"tail{number}") for number in range(4)), "the tails")
    elements = ["1e20", "[" * 60 + "]" * 60, '{"":0}', "0"]
    notes = [",".join([element] * (16_000 // (len(element) + 1))) for element in elements]
    Flood(rig, field).send([f'{{"v":1,"note":[{note}]}}'.encode() for note in notes] * 100)
    wait_taken(agent, 400)
    agent.reload()
    agent.wait_logged("reloaded")
    uplink.restore()
    agent.wait_for(lambda: sink_status(agent, "up")["backlog_rows"] == 0, "the backlog")
    assert stream_status(agent, "hot")["rows_out"] == 400
    assert_within_ceiling(agent)
    assert sum(size for name, size in counted(agent).items() if name != "program code") < 7.7 * KIB * KIB


@pytest.mark.parametrize(("columns", "sinks"), [(16, 24), (1000, 0)])
def test_long_topics_in_columns_stay_under_the_ceiling(rig, columns, sinks):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    uplink = Relay(rig, cloud)
    uplink.cut()
    source = sensors(field, max_message=64, topic_columns={f"c{n}": 1 for n in range(columns)})
    outputs = [mqtt_sink(f"up{n}", "sensors", max_message="1KiB") for n in range(sinks)]
    agent = Agent(rig, source, cloud.table(url=uplink.url), *outputs, memory="1GiB").start()
    field.wait_subscribed("sensors/#")
    Flood(rig, field, "sensors/" + '"' * 8000).send([{"v": 1}] * 5)
    wait_taken(agent, 5)
    agent.wait_for(lambda: all(sink["backlog_rows"] == 5 for sink in agent.status()["sinks"]), "a commit")
    assert_within_ceiling(agent)


def test_a_long_list_in_sql_stays_under_the_ceiling_through_reloads(rig):
    sql = f"SELECT v FROM sensors WHERE v IN ({','.join('1' * 30_000)})"
    agent = Agent(rig, sensors(Broker(rig, "field"), max_message=64), rule("r", sql)).start()
    reload_repeatedly(agent, 6)
    assert_within_ceiling(agent)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT note, note AS again FROM sensors",
        "SELECT *, note AS again FROM sensors",
        "SELECT concat(note, note) AS note FROM sensors",
        "SELECT meta(topic) AS topic FROM sensors",
        "SELECT lag(note) AS note FROM sensors",
    ],
)
def test_the_ceiling_has_room_for_the_largest_row_once_a_rule_can_make_rows_grow(rig, sql):
    def store_bytes(sql):
        tables = [sensors(field, max_message="16KiB"), mqtt_sink("up", "r", broker="field"), rule("r", sql)]
        return counted(Agent(rig, *tables))["store"]

    field = Broker(rig, "field")
    assert store_bytes(sql) == store_bytes("SELECT lpad('', 250000) AS wide FROM sensors")
    assert store_bytes(sql) > store_bytes("SELECT * FROM (SELECT note AS n FROM sensors WHERE v > 0)")


@pytest.mark.timeout(900 + SOAK_MESSAGES // 10_000)
def test_memory_is_flat_once_the_caps_are_reached(rig):
    field = Broker(rig, "field")
    agent = Agent(
        rig,
        sensors(field),
        rule("step", "SELECT v - lag(v) OVER (PARTITION BY device) AS step FROM sensors", memory="256KiB"),
        rule(
            "mean",
            "SELECT avg(v) AS v FROM sensors GROUP BY device, TumblingWindow(ms, 200)",
            memory="256KiB",
        ),
        table(
            "sink.out", type="file", from_=["sensors", "step", "mean"], path=rig.dir / "out", max_size="8MiB"
        ),
        commit_interval="1s",
    ).start()
    field.wait_subscribed("sensors/#")
    flood, step, resident = Flood(rig, field), min(SOAK_MESSAGES // 6, 100_000), []
    for first in range(0, SOAK_MESSAGES, step):
        flood.send({"device": f"d{n // 3}", "v": n % 97} for n in range(first, first + step))
        wait_taken(agent, first + step)
        resident.append(data_bytes(agent, "VmRSS") // KIB)
    print("KiB:", resident)
    half = len(resident) // 2
    assert max(resident[half:]) <= max(resident[:half]) + 768
    assert_within_ceiling(agent)


def test_a_large_config_stays_under_the_ceiling_through_reloads(rig):
    fields = {f"r{at}": {"table": "holding", "address": at, "type": "u16"} for at in range(200)}
    sources = (
        table(f"source.m{unit}", type="modbus", bus="b", unit=unit, every="1h", fields=fields)
        for unit in range(1, 31)
    )
    agent = Agent(rig, table("bus.b", url=f"tcp://{HOST}:{free_port()}"), *sources).start()
    reload_repeatedly(agent, 8)
    assert_within_ceiling(agent)


def test_the_ceiling_counts_the_code_of_this_very_build(rig):
    agent = Agent(rig).start()
    code = counted(agent)["program code"]
    sizes = subprocess.run(
        ["size", f"/proc/{agent.process.pid}/exe"], capture_output=True, text=True, check=True
    )
    text, data = map(int, sizes.stdout.splitlines()[1].split()[:2])
    # A release build has sections for the features that this config does not use.
    sections = subprocess.check_output(["size", "-A", f"/proc/{agent.process.pid}/exe"], text=True)
    optional = sum(int(line.split()[1]) for line in sections.splitlines() if ".if." in line)
    borders = min(optional, 256 * KIB)
    assert text + data - optional <= code <= text + data - optional + borders + 2100 * KIB
    assert agent.status()["memory"]["rss_bytes"] - data_bytes(agent, "VmRSS") <= code


def fed(rig, tables, messages, rows=None, **settings):
    field = Broker(rig, "field")
    agent = Agent(rig, sensors(field), *tables, memory="1GiB", **settings).start()
    field.wait_subscribed("sensors/#")
    Flood(rig, field).send(messages)
    wait_taken(agent, rows or len(messages))
    return agent


@pytest.mark.parametrize("items", ["*", "*, lag(a) AS before", "unnest(array_create(1)) AS one, *"])
def test_a_wide_row_through_a_chain_stays_under_the_ceiling(rig, items):
    rules = [rule(f"c{n}", f"SELECT {items} FROM {f'c{n - 1}' if n else 'sensors'}") for n in range(20)]
    agent = fed(rig, rules, [{f"{key:x}": 1 for key in range(22_000)}] * 2)
    assert stream_status(agent, "c19")["rows_out"] == 2
    assert_within_ceiling(agent)


def test_patterns_from_a_column_stay_under_the_ceiling(rig):
    patterns = ["." * 250_000, "()" * 125_000, "()" * 330, "(.)" * 200, "x"]
    sql = "SELECT regexp_replace(a, p, '') AS b FROM sensors"
    agent = fed(rig, [rule("r", sql)], [{"a": "x" * 300, "p": pattern} for pattern in patterns])
    assert (stream_status(agent, "r")["failed"], stream_status(agent, "r")["rows_out"]) == (4, 1)
    assert_within_ceiling(agent)


def test_unnest_refuses_to_multiply_a_large_row(rig):
    message = {"note": "x" * 100_000, "list": [1] * 30_000}
    agent = fed(rig, [rule("r", "SELECT note, unnest(list) AS n FROM sensors")], [message])
    assert "select fewer columns" in stream_status(agent, "r")["last_failure"]["message"]


def test_views_of_long_keys_stay_under_the_ceiling(rig):
    address = f"{HOST}:{free_port()}"
    rollups = [table("[rollup]", from_="sensors", by="k", target=f"t{n}", memory="256KiB") for n in range(14)]
    keys = [str(n) + "\1" * 40_000 for n in range(5)]
    agent = fed(rig, rollups, [{"k": key, "value": 1} for key in keys], listen=address)
    with urllib.request.urlopen(f"http://{address}/api/rollups", timeout=60) as charts:
        assert [len(view["rings"][0]["key"]["k"]) <= 103 for view in json.load(charts)] == [True] * 14
    (view,) = json.loads(agent.command("rollups", "t0", "--json").stdout)
    assert [ring["key"]["k"] for ring in view["rings"]] == keys
    assert_within_ceiling(agent)


def test_the_latest_values_of_endless_wide_keys_stay_under_the_ceiling(rig):
    address = f"{HOST}:{free_port()}"
    messages = [{"device": f"d{n}"} | {f"\1{n}_{k}": '"' * 500 for k in range(50)} for n in range(90)]
    agent = fed(rig, [rule("r", "SELECT * FROM sensors")], messages, listen=address)
    with urllib.request.urlopen(f"http://{address}/api/latest?stream=sensors", timeout=60) as answer:
        found = json.load(answer)
    assert found["streams"]["sensors"]["forgotten"] > 0 and len(found["keys"]) == 2
    assert_within_ceiling(agent)


def test_the_median_of_a_full_window_stays_under_the_ceiling(rig):
    sql = "SELECT median(v) AS v FROM sensors GROUP BY CountWindow(600000)"
    agent = fed(rig, [rule("r", sql, memory="16MiB")], [[{"v": n} for n in range(10_000)]] * 60, rows=600_000)
    assert stream_status(agent, "r")["limit_hits"] > 0 and stream_status(agent, "r")["rows_out"] == 1
    assert_within_ceiling(agent)
