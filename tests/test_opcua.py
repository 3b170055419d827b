"""The OPC UA source against asyncua: rows, recovery, maps and `weir probe`."""

import csv
import json
import time
from datetime import UTC, datetime

import pytest
from asyncua import ua

from support import HOST, Agent, Relay, free_port, rule, table, values_of, wait_for, weir
from support.links import file_sink, link, wait_counted, wait_error, wait_written, written
from support.opcua import PLANT, OpcUaServer, node, reading, start_agent, wait_row


def causes(agent):
    return {problem["cause"] for problem in agent.status()["problems"]}


def test_a_row_has_the_latest_of_every_field_and_comes_only_after_a_change(rig):
    served = {
        "speed": 1450.5,
        "running": True,
        "order": 'Auftrag "Süd"\n2',
        "parts": 2**53 + 1,
        "level": ua.Variant(0.1, ua.VariantType.Float),
        "wave": [0.5, 1.5],
        "raw": b"\x0b\xc4",
        "since": datetime(2026, 1, 1, tzinfo=UTC),
    }
    row = served | {"level": 0.1, "raw": "0bc4", "since": 1767225600000}
    plc = OpcUaServer(rig, served)
    agent = start_agent(rig, plc.source())
    wait_row(agent, row)
    # Ten periods in which nothing changes.
    time.sleep(1)
    plc.set(running=False)
    wait_row(agent, row | {"running": False})
    rows = values_of(written(agent), "line")
    assert len(rows) == 2
    assert abs(rows[1]["ts"] - time.time() * 1000) < 120_000
    assert agent.status()["health"] == "ok"
    agent.stop()
    # Well before the session would run out by itself.
    wait_for(lambda: plc.sessions() == 0, "the session to be closed", 20)


def test_each_change_is_a_row_in_the_servers_time_and_replay_agrees(rig):
    start = int(time.time() - 600) // 10 * 10_000
    plc = OpcUaServer(rig, {"a": reading(1.0, start), "b": reading(2.0, start + 1000)})
    counts = rule("counts", "SELECT count(*) AS n FROM line GROUP BY TumblingWindow(ss, 10)")
    agent = Agent(rig, plc.source(changes=True), counts, file_sink(["line", "counts"])).start()
    wait_written(agent, "line", 2)
    plc.set(
        {"a": reading(3.0, start + 2000), "b": reading(4.0, start + 3000, "UncertainLastUsableValue")},
        {"a": reading(5.0, start + 30_000), "b": reading(6.0, start + 4000, "BadSensorFailure")},
    )
    rows = wait_written(agent, "line", 6)
    assert [(row["name"], row.get("value"), row["good"], row["ts"] - start) for row in rows] == [
        ("a", 1.0, True, 0),
        ("b", 2.0, True, 1000),
        ("a", 3.0, True, 2000),
        ("b", 4.0, False, 3000),
        ("b", None, False, 4000),
        ("a", 5.0, True, 30_000),
    ]
    assert wait_written(agent, "counts", 1) == [{"n": 5}]
    assert "bad_values" in causes(agent)

    recording = rig.dir / "line.jsonl"
    recording.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    replayed = agent.command("replay", "--input", f"line={recording}").stdout
    assert '"n":5' in next(line for line in replayed.splitlines() if '"counts"' in line)


def test_a_missing_bad_late_or_deleted_node_costs_only_its_column(rig):
    plc = OpcUaServer(rig, {"sound": 1, "broken": 2, "doomed": 3})
    fields = {name: node(name) for name in ("sound", "broken", "doomed", "late")}
    agent = start_agent(rig, plc.source(fields=fields | {"nowhere": "nsu=urn:example:absent;i=1"}))
    wait_row(agent, {"sound": 1, "broken": 2, "doomed": 3})
    wait_error(agent, "line", "`late` (BadNodeIdUnknown), `nowhere` (no such namespace)")
    plc.set(broken=reading(2, status="BadSensorFailure"))
    plc.delete("doomed")
    wait_row(agent, {"sound": 1})
    assert {"nodes_missing", "bad_values"} <= causes(agent)
    plc.set(broken=4, doomed=5, late=6)
    wait_row(agent, {"sound": 1, "broken": 4, "doomed": 5, "late": 6})
    assert "outages" not in link(agent, "line")["counters"]


def test_data_resumes_after_a_late_start_and_a_restart_that_moves_the_namespace(rig):
    plc = OpcUaServer(rig, {"speed": 1})
    agent = start_agent(rig, plc.source())
    wait_row(agent, {"speed": 1})
    plc.stop()
    agent.wait_for(lambda: "down" in causes(agent), "the outage")
    agent.kill()
    agent.start()
    wait_error(agent, "line", "refused")
    plc.values["speed"] = 2
    plc.start()
    wait_row(agent, {"speed": 2})
    plc.stop()
    plc.values["speed"] = 3
    plc.start(namespaces=["urn:example:other", PLANT])
    wait_row(agent, {"speed": 3})
    plc.set(speed=4)
    wait_row(agent, {"speed": 4})
    assert "down" not in causes(agent)


def test_a_silent_server_is_noticed_and_only_what_changed_meanwhile_is_given_again(rig):
    now = int(time.time()) * 1000
    plc = OpcUaServer(rig, {"still": reading(1, now), "moving": reading(2, now + 1)})
    relay = Relay(rig, plc)
    agent = start_agent(rig, plc.source(url=relay.url, changes=True, timeout="3s"))
    wait_written(agent, "line", 2)
    relay.silence()
    plc.set({"moving": reading(3, now + 2)}, {"moving": reading(4, now + 3)})
    wait_error(agent, "line", "the server was silent for")
    relay.restore()
    wait_written(agent, "line", 3)
    plc.set(still=reading(5, now + 4))
    assert [row["value"] for row in wait_written(agent, "line", 4)] == [1, 2, 4, 5]
    assert link(agent, "line")["counters"]["outages"] >= 1


def test_a_skipped_message_is_counted_and_every_value_is_fetched_again(rig):
    plc = OpcUaServer(rig, {"speed": 1})
    agent = start_agent(rig, plc.source())
    wait_row(agent, {"speed": 1})
    [first] = plc.subscriptions()
    plc.skip_a_message()
    plc.set(speed=2)
    assert wait_counted(agent, "line", "messages_lost") == 1
    agent.wait_for(lambda: plc.subscriptions() not in ([], [first]), "a new subscription")
    plc.set(speed=3)
    wait_row(agent, {"speed": 3})
    assert "messages_lost" in causes(agent)


def test_changes_that_the_server_says_it_dropped_are_counted(rig):
    plc = OpcUaServer(rig, {"speed": 1})
    agent = start_agent(rig, plc.source(changes=True))
    wait_written(agent, "line", 1)
    good_after_overflow = ua.StatusCode(0x480)
    plc.set(speed=ua.DataValue(ua.Variant(9), good_after_overflow))
    last = wait_written(agent, "line", 2)[1]
    assert (last["value"], last["good"]) == (9, True)
    assert "queue_overflows" in causes(agent)


def test_a_reload_keeps_the_session_unless_the_source_has_changed(rig):
    plc = OpcUaServer(rig, {"a": 1, "b": 2})
    agent = start_agent(rig, plc.source(nodes="a"))
    wait_row(agent, {"a": 1})
    before = plc.subscriptions()
    agent.configure(plc.source(nodes="a"), rule("more", "SELECT a FROM line"), file_sink("line"))
    agent.reload()
    agent.wait_logged("reloaded")
    assert plc.subscriptions() == before
    agent.configure(plc.source(), file_sink("line"))
    agent.reload()
    wait_row(agent, {"a": 1, "b": 2})
    wait_for(lambda: plc.sessions() == 1, "the old session to be closed", 20)


def test_probe_prints_a_map_that_a_source_reads_within_the_servers_limits(rig):
    values = {f"Tag {n}": n for n in range(60)} | {'"DB1".x;y,z': "=1+1"}
    plc = OpcUaServer(rig, values, operations=7, items=25)
    probed = weir("probe", plc.url)
    assert "security: none" in probed.stderr
    listed = {row["node"]: row for row in csv.DictReader(probed.stdout.splitlines())}
    assert set(listed) == set(map(node, values))
    assert list(listed[node("Tag 7")].values()) == ["Line1_Tag_7", node("Tag 7"), "Int64", "7"]
    (rig.dir / "tags.csv").write_text(probed.stdout)
    agent = start_agent(rig, plc.source(fields=None, map="tags.csv"))
    wait_row(agent, {listed[node(name)]["name"]: value for name, value in values.items()})
    assert (plc.refused_requests, len(plc.subscriptions())) == (0, 3)

    lines = agent.command("probe", "line", "--toml", "--node", node("Line2")).stdout
    agent.configure(plc.source(fields=None) + lines)
    assert "11 nodes" in agent.command("check").stdout


def test_probe_names_what_is_wrong(rig):
    assert "refused" in weir("probe", f"opc.tcp://{HOST}:{free_port()}", status=1).stderr
    port = free_port()
    Agent(rig, listen=f"{HOST}:{port}").start().status()
    assert "does not speak OPC UA" in weir("probe", f"opc.tcp://{HOST}:{port}", status=1).stderr


def checked(rig, status, **keys):
    url = f"opc.tcp://{HOST}:{free_port()}"
    usual = {"type": "opcua", "url": url, "security": "none", "fields": {"a": {"node": "ns=2;i=5"}}}
    return Agent(rig, table("source.line", **(usual | keys))).command("check", status=status)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"security": None}, 'write security = "Basic256Sha256" or "none"'),
        ({"security": "Basic128Rsa15"}, "Aes256_Sha256_RsaPss"),
        ({"security": "Basic256Sha256", "server_fingerprint": "ab" * 20}, "SHA-1"),
        ({"server_fingerprint": "ab" * 32}, "proves nothing"),
        ({"url": f"tcp://{HOST}"}, "opc.tcp"),
        ({"fields": None}, "`weir probe URL` prints a map"),
        ({"fields": {"a": "Line1.Speed"}}, "is not a node id"),
        ({"fields": {"ts": "i=1"}}, "a column `ts` already"),
        ({"queue": 5}, "needs changes = true"),
    ],
)
def test_check_names_a_mistake(rig, keys, message):
    assert message in checked(rig, 2, **keys).stderr


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ('Line 1\r\n\r\nTag;Node Id;Unit\r\na;"ns=2;i=5";bar\r\nb;"ns=2;i=6";\r\n;;\r\n', 0, "2 nodes"),
        ("name;node\na;ns=2;i=5\n", 2, "put quotes around"),
        ("name,node\na,i=1\na,i=2\n", 2, "listed twice"),
        ("name,node,scale\na,i=1,10\n", 0, "the column `scale` is ignored"),
        ("a,i=1\n", 2, "no header"),
    ],
)
def test_a_map_is_read_as_people_save_it_or_refused_with_the_cause(rig, text, status, message):
    (rig.dir / "tags.csv").write_text(text)
    done = checked(rig, status, fields=None, map="tags.csv")
    assert message in done.stdout + done.stderr
