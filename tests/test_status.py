"""`weir status`, `weir tail`, the control socket, /metrics, /healthz and the log."""

import http.client
import json
import os
import re
import socket
import stat
import subprocess

import pytest

from support import (
    HOST,
    ROOT,
    WEIR,
    Agent,
    Broker,
    Client,
    ModbusServer,
    Relay,
    free_port,
    from_lines,
    mqtt_sink,
    mqtt_source,
    rule,
    table,
    wait_for,
)

SECRET = "hunter2-do-not-show"


def get(port, path, method="GET", **headers):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def serving(rig, *tables):
    port = free_port()
    agent = Agent(rig, *tables, listen=f"{HOST}:{port}").start()
    agent.wait_logged(f"http://{HOST}:{port}/")
    return agent, port


def named(entries, name):
    return next(entry for entry in entries if entry["name"] == name)


def status_once(agent, condition, what):
    return agent.wait_for(lambda: condition(status := agent.status()) and status, what)


def test_one_look_shows_why_data_stopped_how_much_waits_and_what_uses_memory(rig):
    field, cloud, plc = Broker(rig, "field"), Broker(rig, "cloud"), ModbusServer(rig)
    uplink = Relay(rig, cloud)
    plc.units[1].holding[0] = 7
    volts = {"volts": {"table": "holding", "address": 0, "type": "u16"}}
    agent, port = serving(
        rig,
        field.table(),
        cloud.table(url=uplink.url),
        table("bus.plc", url=plc.url),
        table("source.meter", type="modbus", bus="plc", unit=1, every="200ms", fields=volts),
        mqtt_source("sensors", "sensors/#"),
        rule(
            "step", "SELECT v - lag(v, 1, 0) OVER (PARTITION BY device) AS step FROM sensors", memory="64KiB"
        ),
        mqtt_sink("up", "step"),
    )
    field.wait_subscribed("sensors/#")
    sensor = Client(rig, field)
    sensor.publish("sensors/a", {"device": "a", "v": 1})
    status_once(agent, lambda status: status["sinks"][0]["sent"] == 1, "the first row to be sent")
    assert get(port, "/healthz?strict")[0] == 200

    uplink.cut()
    sensor.publish("sensors/a", "{cut \x1b[31m short", *({"device": "a", "v": v} for v in range(20)))
    status = status_once(
        agent,
        lambda status: status["health"] == "error" and status["sinks"][0]["backlog_rows"] == 20,
        "the outage and its backlog",
    )
    assert status["problems"][0]["subject"] == "sink up"
    sink, sensors, step = (
        status["sinks"][0],
        named(status["streams"], "sensors"),
        named(status["streams"], "step"),
    )
    assert sink["health"]["last_error"]["message"] in status["problems"][0]["message"]
    assert sink["backlog_bytes"] > 0 and sink["oldest_row_at"] <= status["taken_at"]
    assert (sensors["rows_in"], sensors["rows_out"], sensors["failed"]) == (21, 21, 1)
    assert "{cut" in sensors["last_failure"]["message"]
    assert (step["rows_in"], step["rows_out"], step["inputs"]) == (21, 21, ["sensors"])
    assert 0 < step["memory"]["used_bytes"] < step["memory"]["cap_bytes"] == 64 * 1024
    assert 0 < status["memory"]["rss_bytes"] <= status["memory"]["peak_rss_bytes"]
    assert (
        status["memory"]["ceiling_bytes"]
        == json.loads(agent.command("check", "--json").stdout)["memory_ceiling_bytes"]
    )
    status_once(agent, lambda status: status["sinks"][0]["outage_hours_left"], "the outage that still fits")
    status_once(
        agent,
        lambda status: any(link["kind"] == "device" and link["last_reading_at"] for link in status["links"]),
        "the meter's last reading",
    )

    tables = agent.command("status").stdout
    assert re.match(r"gw: \d problems? .*\n +error +sink up: down for .*, 20 rows queued: ", tables)
    assert re.search(r"\nsensors +source +21 +21 +0 +1 +0 ", tables)
    assert "\x1b" not in tables + agent.log()

    assert [get(port, path)[0] for path in ("/healthz", "/healthz?strict")] == [200, 503]
    metrics = get(port, "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    assert {'weir_sink_up{sink="up"} 0', 'weir_sink_backlog_rows{sink="up"} 20'} <= set(metrics.splitlines())
    manual = (ROOT / "docs/operations.md").read_text()
    assert [name for name in re.findall(r"# TYPE (\w+)", metrics) if f"`{name}`" not in manual] == []

    uplink.restore()
    status_once(agent, lambda status: status["sinks"][0]["sent"] == 21, "the backlog to drain")
    assert re.findall(r"sink up is (up|down)", agent.log()) == ["up", "down", "up"]
    assert get(port, "/healthz?strict")[0] == 200


def test_no_view_shows_a_secret(rig):
    (rig.dir / "password").write_text(SECRET)
    agent, port = serving(
        rig,
        table("broker.field", url=f"mqtt://{HOST}:{free_port()}", username="gw", password_file="password"),
        mqtt_source("sensors", "sensors/#"),
        table(
            "sink.web",
            type="http",
            from_="weir_events",
            url=f"http://{HOST}:{free_port()}/write?token={SECRET}",
            headers={"Authorization": SECRET},
        ),
    )
    status_once(agent, lambda status: status["sinks"][0]["health"]["state"] == "down", "the sink to fail")
    views = [get(port, path)[1] for path in ("/metrics", "/healthz", "/api/status", "/api/rows")]
    views += [agent.command("status").stdout, agent.command("status", "--json").stdout, agent.log()]
    assert all("field" in view and SECRET not in view for view in views)


def test_the_web_server_is_read_only_and_bounded(rig):
    agent, port = serving(rig)
    idle = [rig.enter_context(socket.create_connection((HOST, port), timeout=60)) for _ in range(100)]
    assert get(port, "/healthz")[0] == 200
    assert idle[0].recv(1) == b""
    assert len(os.listdir(f"/proc/{agent.process.pid}/fd")) < 60
    assert get(port, "/", method="POST")[0] == 405
    assert get(port, "/", method="HEAD") == (200, "")
    assert get(port, "/", Cookie="x" * 20_000)[0] == 431
    assert get(port, "/../weir.toml")[0] == 404
    assert [get(port, "/api/rows", Host=host)[0] for host in ("localhost:1", "rebound.example")] == [200, 403]


def test_a_busy_port_does_not_stop_the_agent_and_is_taken_once_free(rig):
    port = free_port()
    with socket.create_server((HOST, port)):
        agent = Agent(rig, listen=f"{HOST}:{port}").start()
        agent.wait_logged("cannot listen")
        assert agent.status()["gateway"] == "gw"
    agent.wait_logged(f"http://{HOST}:{port}/")
    assert get(port, "/healthz")[0] == 200


@pytest.mark.parametrize("place", ["state", "runtime", "configured", "long"])
def test_commands_find_the_socket_without_being_told(rig, place):
    folder = rig.dir / (place * 40 if place == "long" else "run")
    folder.mkdir()
    settings = {"configured": {"socket": folder / "weir.sock"}, "long": {"state_dir": folder}}.get(place, {})
    service = os.environ | ({"RUNTIME_DIRECTORY": str(folder)} if place == "runtime" else {})
    agent = Agent(rig, **settings)
    path = (agent.state_dir if place == "state" else folder) / "weir.sock"
    assert "no agent is running" in agent.command("status", status=1).stderr
    agent.start(env=service).status()
    assert stat.filemode(path.lstat().st_mode) == "srw-rw----"
    agent.kill()
    assert "no agent is running" in agent.command("status", status=1).stderr
    agent.start(env=service).status()
    agent.stop()
    assert not path.exists()


def test_status_works_with_a_broken_config_and_says_so(rig):
    agent = Agent(rig).start()
    agent.status()
    agent.configure("[rule.half\nsql = 'SELECT")
    agent.reload()
    status = status_once(agent, lambda status: status["health"] == "error", "the refused reload")
    assert status["problems"][0]["subject"] == "config" and "weir.toml:" in status["problems"][0]["message"]


class Tailed:
    def __init__(self, rig):
        field = Broker(rig, "field")
        self.rig, self.tables = rig, [field.table(), mqtt_source("sensors", "sensors/#")]
        self.agent = Agent(rig, *self.tables, rule("big", "SELECT n FROM sensors WHERE n > 1")).start()
        field.wait_subscribed("sensors/#")
        self.agent.status()
        self.sensor = Client(rig, field)

    def tail(self, name, *args):
        command = [*WEIR, "tail", *args, "--config", self.agent.config]
        process = self.rig.spawn(name, command, stdout=subprocess.PIPE, text=True)
        wait_for(lambda: "following" in self.rig.log(name), "the tail to start")
        return process


def test_tail_shows_rows_with_all_their_columns_until_the_stream_goes(rig):
    site = Tailed(rig)
    assert "did you mean `sensors`" in site.agent.command("tail", "sensor", status=2).stderr
    source, derived = site.tail("source", "sensors", "--flat", "-n", "2"), site.tail("derived", "big")
    rows = [{"n": 1, "unread": "a\nb"}, {"n": 2, "values": {"x": 1}}]
    site.sensor.publish("sensors/a", *rows)
    assert from_lines(source.communicate(timeout=60)[0]) == rows and source.returncode == 0
    assert json.loads(derived.stdout.readline())["values"] == {"n": 2}
    site.agent.configure(*site.tables)
    site.agent.reload()
    assert derived.wait(60) == 1 and "a reload removed the stream" in rig.log("derived")


def test_a_slow_tail_is_told_what_it_missed_and_slows_nothing(rig):
    site, total = Tailed(rig), 3000
    tail = site.tail("slow", "sensors", "--flat")
    site.sensor.publish("sensors/a", *({"n": n, "pad": "x" * 1000} for n in range(total)))
    status_once(site.agent, lambda status: named(status["streams"], "big")["rows_in"] == total, "every row")
    reader = rig.spawn("seen", ["cat"], stdin=tail.stdout)

    def missed():
        return sum(map(int, re.findall(r"missed (\d+) row", rig.log("slow"))))

    wait_for(lambda: rig.log("seen").count("\n") + missed() == total, "each row to be shown or counted")
    seen = [row["n"] for row in from_lines(rig.log("seen"))]
    assert missed() > 0 and seen == sorted(set(seen))
    site.agent.stop()
    assert (tail.wait(60), reader.wait(60)) == (1, 0)


def test_the_log_limits_repeats_and_gives_the_journal_its_levels(rig):
    field = Broker(rig, "field")
    agent = Agent(rig, field.table(), mqtt_source("sensors", "sensors/#"))
    (log := rig.dir / "weir.log").touch()
    agent.start(env=os.environ | {"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"})
    field.wait_subscribed("sensors/#")
    Client(rig, field).publish("sensors/a", *(f"{{bad {n}\n<0>forged" for n in range(500)))
    status_once(agent, lambda status: named(status["streams"], "sensors")["failed"] == 500, "500 failures")
    lines = agent.log().splitlines()
    assert {line[:3] for line in lines} == {"<4>", "<6>"}
    assert 1 <= sum("bad" in line for line in lines) <= 12


def test_the_debug_log_follows_a_row_from_its_poll_or_message_to_its_sink(rig):
    field, plc = Broker(rig, "field"), ModbusServer(rig)
    plc.units[1].holding[0] = 7
    fields = {"level": {"table": "holding", "address": 0, "type": "u16"}}
    agent = Agent(
        rig,
        field.table(),
        table("bus.plc", url=plc.url),
        table("source.tank", type="modbus", bus="plc", unit=1, every="1s", fields=fields),
        mqtt_source("s", "s/#"),
        rule("half", "SELECT n / 2 AS half FROM s"),
        table("sink.out", type="file", from_="half", path="out.jsonl"),
    ).start(env=os.environ | {"WEIR_LOG": "trace"})
    field.wait_subscribed("s/#")
    Client(rig, field).publish("s/1", {"n": 3}, {"n": "a"}, {"n": "b"})
    for line in (
        "debug device tank: polled unit 1 in",
        "debug broker field: 8 bytes on s/1, QoS 1",
        "debug source s: 1 row from s/1",
        'rule half: {"half":1.5}',
        "debug rule half: column half:",
        "debug sink out: 1 row left its queue, which now holds 0",
    ):
        agent.wait_logged(line)
