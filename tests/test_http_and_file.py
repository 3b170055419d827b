"""The HTTP sink, against a scripted server and InfluxDB, and the file sink."""

import base64
import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest

from support import HOST, ROOT, free_port, from_lines, table, wait_for, weir
from support.certificates import Authority
from support.links import feed, file_sink, link, numbered, wait_counted, wait_error, wait_written
from support.scripted import WebServer, scripted_server


def http_sink(url, name="up", **keys):
    return table(f"sink.{name}", type="http", from_="s", url=url, **keys)


def accepted(server, count):
    def rows():
        found = [envelope["values"] for body in server.accepted() for envelope in json.loads(body)]
        return found if len(found) >= count else None

    return wait_for(rows, f"{count} accepted rows")


def test_https_with_headers_a_login_and_gzip_on_one_connection(rig):
    server = WebServer(rig, tls=Authority(rig).server_context())
    (rig.dir / "key").write_text("from a file\n")
    keys = {
        "headers": {"X-Site": "north"},
        "header_files": {"X-Key": "key"},
        "username": "u",
        "password": "p",
    }
    _, send = feed(rig, http_sink(f"{server.url}/in?a=1", ca_file="ca.pem", gzip=True, batch=10, **keys))
    send(numbered(35))
    assert accepted(server, 35) == numbered(35)
    want = {"X-Site": "north", "X-Key": "from a file", "Content-Encoding": "gzip"}
    want |= {
        "Content-Type": "application/json",
        "Authorization": f"Basic {base64.b64encode(b'u:p').decode()}",
    }
    assert server.posts[0].headers.items() >= want.items()
    assert (server.posts[0].path, len(server.posts), server.connections) == ("/in?a=1", 4, 1)


@pytest.mark.parametrize("status", [400, 413])
def test_a_refused_batch_is_split_and_only_the_row_at_fault_set_aside(rig, status):
    server = WebServer(rig, lambda body: status if b"bad" in body else 413 if len(body) > 2000 else 200)
    sink = http_sink(
        f"{server.url}/v1/PATH%2BSECRET", batch=100, headers={"Authorization": "Bearer HEADSECRET"}
    )
    agent, send = feed(rig, sink)
    send([*numbered(30), {"n": "bad"}, *numbered(30)])
    assert accepted(server, 60) == numbered(30) * 2
    assert wait_counted(agent, "up", "set_aside") == 1
    wait_error(agent, "up", f"HTTP {status} no:")
    assert "SECRET" not in agent.log() + json.dumps(agent.status()) + agent.command("check").stdout


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_server_that_refuses_everything_costs_no_row(rig, status):
    server = WebServer(rig, lambda body: status)
    agent, send = feed(rig, http_sink(server.url, batch=50))
    send(numbered(500))
    wait_error(agent, "up", f"no row is accepted, so all are kept: HTTP {status}")
    assert link(agent, "up")["health"]["state"] == "down"
    server.answer = lambda body: 204
    assert wait_counted(agent, "up", "sent", 500) == 500
    # One row may have gone ahead as a probe.
    assert accepted(server, 500)[-500:] == numbered(500)
    assert link(agent, "up")["set_aside"] == 0


def test_a_long_run_of_bad_rows_does_not_block_those_behind_it(rig):
    server = WebServer(rig, lambda body: 400 if b"bad" in body else 204)
    agent, send = feed(rig, http_sink(server.url, batch=50))
    send([*numbered(100, bad=True), *numbered(5)])
    assert wait_counted(agent, "up", "sent", 5) == 5
    assert {row["n"] for row in accepted(server, 5)} == set(range(5))
    status = link(agent, "up")
    assert (status["set_aside"], status["health"]["state"]) == (100, "up")


@pytest.mark.parametrize("status", [301, 401, 403, 404, 500])
def test_rows_are_kept_while_the_fault_lies_elsewhere(rig, status):
    server = WebServer(rig, lambda body: status)
    agent, send = feed(rig, http_sink(server.url, batch=10))
    send(numbered(15))
    wait_error(agent, "up", f"HTTP {status}")
    server.answer = lambda body: 204
    assert accepted(server, 15) == numbered(15)
    assert link(agent, "up")["set_aside"] == 0


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nWarning: one\r\n\ttwo\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nServer : tiny\r\nno colon\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
        b"HTTP/1.0 200\n\n" + b"x" * 100_000,
    ],
    ids=["folded", "careless", "interim and cut short", "old and long"],
)
def test_an_odd_reply_of_200_still_accepts_the_row(rig, reply):
    url = scripted_server(rig, lambda connection, _request: connection.sendall(reply), "http")
    agent, send = feed(rig, http_sink(url))
    send({"n": 1})
    assert wait_counted(agent, "up", "sent") == 1


def test_only_secrets_are_hidden_in_a_servers_error(rig):
    server = WebServer(rig, lambda body: 500)
    agent, send = feed(rig, http_sink(f"{server.url}/write?db=plant&p=letmein", username="u", password="pw"))
    send({"n": 1})
    wait_error(agent, "up", "no: /write?db=plant&p=*** Basic ***")


def test_a_reply_that_nobody_asked_for_accepts_no_row(rig):
    posts, has_spoken = [], []

    def serve(connection, request):
        posts.append(request)
        connection.sendall(b"HTTP/1.1 204 OK\r\n\r\n")
        if len(posts) == 1:
            wait_counted(agent, "up", "sent")
            connection.sendall(b"HTTP/1.1 204 OK\r\n\r\n")
            has_spoken.append(True)
            connection.recv(1000)

    agent, send = feed(rig, http_sink(scripted_server(rig, serve, "http")))
    send({"n": 1})
    wait_for(lambda: has_spoken, "the extra reply")
    send({"n": 2})
    wait_counted(agent, "up", "sent", 2)
    assert len(posts) == 2 and b'{"n":2}' in posts[1]


@pytest.mark.parametrize("status", [409, 429])
def test_retry_after_is_honoured(rig, status):
    answers = [(status, {"Retry-After": 2})]
    server = WebServer(rig, lambda body: answers.pop() if answers else 204)
    _, send = feed(rig, http_sink(server.url, batch=10))
    send({"n": 1})
    assert accepted(server, 1) == [{"n": 1}]
    assert server.posts[1].at - server.posts[0].at >= 2


def test_a_server_that_hangs_holds_up_no_other_sink(rig):
    released = []
    server = WebServer(rig, lambda body: wait_for(lambda: released, "the release") and 204)
    agent, send = feed(rig, http_sink(server.url, batch=10, timeout="500ms"), file_sink("s"))
    send(numbered(3))
    assert wait_written(agent, "s", 3) == numbered(3)
    wait_error(agent, "up", "timeout: no reply in 500ms")
    released.append(True)
    wait_counted(agent, "up", "sent", 3)


def start_influxdb(rig):
    """Gives its URL, and a function that runs a query in the database `plant`."""
    port, config = free_port(), rig.dir / "influxdb.conf"
    config.write_text(
        f'reporting-enabled = false\nreporting-disabled = true\nbind-address = "{HOST}:{free_port()}"\n'
        f'[meta]\ndir = "{rig.dir}/meta"\n[data]\ndir = "{rig.dir}/data"\nwal-dir = "{rig.dir}/wal"\n'
        f'[monitor]\nstore-enabled = false\n[http]\nbind-address = "{HOST}:{port}"\n'
    )
    rig.spawn("influxd", ["influxd", "-config", config])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(text):
        form = urllib.parse.urlencode({"db": "plant", "q": text, "epoch": "ms"}).encode()
        with suppress(OSError), opener.open(f"http://{HOST}:{port}/query", form, 30) as reply:
            return json.load(reply)["results"][0]

    wait_for(lambda: query("CREATE DATABASE plant"), "InfluxDB")
    return f"http://{HOST}:{port}", query


def test_awkward_names_and_text_come_back_from_influxdb(rig):
    url, query = start_influxdb(rig)
    keys = {"format": "influx", "tags": ["the device", "n"], "integers": ["pulses"], "gzip": True}
    agent, send = feed(rig, http_sink(f"{url}/write?db=plant", **keys), id="gw 1,a=b")
    text = 'say "hi", a=b \\ °C \\'
    rows = [
        {"the device": "pump, no=1 ü", "a b,c=d": 21, 'q"': text, "pulses": 2**53 + 1, "ok": True},
        {"the device": "dir\\", "a b,c=d": 21.5, 'q"': "x\ns evil=1", "pulses": 2, "time": 5},
        {"the device": "", "list": [1, "x"], "c:\\temp": 1e300},
        {"a b,c=d": "text where numbers were"},
        {"ok": False},
    ]
    send([row | {"n": n} for n, row in enumerate(rows)])
    wait_counted(agent, "up", "sent", 4)
    wait_error(agent, "up", "field type conflict")
    (series,) = query("SELECT * FROM /.*/")["series"]
    got = [dict(zip(series["columns"], values, strict=True)) for values in series["values"]]
    assert {row.pop("gateway") for row in got} == {"gw 1,a=b"}
    assert all(abs(row.pop("time") - agent.status()["taken_at"]) < 600_000 for row in got)
    assert {
        row.pop("n"): {name: value for name, value in row.items() if value is not None} for row in got
    } == {
        "0": rows[0],
        "1": {"the device": "dir/", "a b,c=d": 21.5, 'q"': "x\\ns evil=1", "pulses": 2, "time_": 5},
        "2": {"list": '[1,"x"]', "c:\\temp": 1e300},
        "4": {"ok": False},
    }
    assert link(agent, "up")["set_aside"] == 1


def test_a_burst_and_a_large_float_are_all_points_in_influxdb(rig):
    url, query = start_influxdb(rig)
    agent, send = feed(rig, http_sink(f"{url}/write?db=plant", format="influx"))
    values = [*range(300), -1.5e19, 1.5e19]
    send([{"v": value} for value in values])
    wait_counted(agent, "up", "sent", len(values))
    (series,) = query("SELECT v FROM s")["series"]
    assert [value for _, value in series["values"]] == values


def test_a_file_rotates_between_lines_and_keeps_the_newest(rig):
    agent, send = feed(rig, file_sink("s", max_size="4KiB", keep=2))
    send(numbered(300))
    wait_counted(agent, "out", "sent", 300)
    paths = sorted(rig.dir.glob("out.jsonl*"), reverse=True)
    assert [path.name for path in paths] == ["out.jsonl.2", "out.jsonl.1", "out.jsonl"]
    assert all(path.stat().st_size <= 4096 for path in paths)
    kept = [envelope["values"] for path in paths for envelope in from_lines(path.read_text())]
    assert len(kept) > 60 and kept == numbered(300)[-len(kept) :]


def test_a_linked_file_rotates_where_it_lies(rig):
    (rig.dir / "usb").mkdir()
    (rig.dir / "out.jsonl").symlink_to("usb/rows")
    agent, send = feed(rig, file_sink("s", max_size="4KiB", keep=1))
    send(numbered(300))
    wait_counted(agent, "out", "sent", 300)
    assert sorted(path.name for path in (rig.dir / "usb").iterdir()) == ["rows", "rows.1"]
    assert [path.is_symlink() for path in rig.dir.glob("out.jsonl*")] == [True]


def test_rows_wait_for_a_missing_folder_and_start_after_a_torn_line(rig):
    agent, send = feed(rig, table("sink.out", type="file", from_="s", path="usb/rows", format="flat"))
    send({"n": 1})
    wait_error(agent, "out", "usb/rows: No such file or directory")
    (rig.dir / "plugged").mkdir()
    (rig.dir / "plugged/rows").write_text('{"n":')
    (rig.dir / "plugged").rename(rig.dir / "usb")
    wait_counted(agent, "out", "sent")
    assert (rig.dir / "usb/rows").read_text() == '{"n":\n{"n":1}\n'


def test_a_blocked_standard_output_holds_up_neither_other_sinks_nor_the_stop(rig):
    agent, send = feed(rig, table("sink.pipe", type="file", from_="s", path="-"), file_sink("s"))
    agent.stop()
    agent.start(stdout=subprocess.PIPE)
    send(*numbered(200, padding="x" * 2000))
    wait_written(agent, "s", 200)
    assert link(agent, "pipe")["backlog_rows"] > 0
    agent.stop()


def test_decode_goes_on_after_damage_and_says_where_it_was(rig):
    agent, send = feed(rig, file_sink("s", format="postcard", batch=2))
    send(numbered(6))
    wait_counted(agent, "out", "sent", 6)
    first, second, third = (
        b"W\1\2gw" + part for part in (rig.dir / "out.jsonl").read_bytes().split(b"W\1\2gw")[1:]
    )
    (rig.dir / "damaged").write_bytes(first + second[:-1] + b"\x7f" + third + first[:9])
    done = weir("decode", rig.dir / "damaged", status=1)
    assert [envelope["values"]["n"] for envelope in from_lines(done.stdout)] == [0, 1, 4, 5]
    assert f"byte {len(first)}: the message is damaged" in done.stderr and "cut short" in done.stderr


def test_the_documented_bytes_a_row_are_what_is_sent(rig):
    """The rows are those that docs/upstream.md describes."""
    server = WebServer(rig)
    formats = ["json", "flat", "thingsboard", "influx", "postcard"]
    styles = {"single": {}, "batch": {"batch": 100}, "gzip": {"batch": 100, "gzip": True}}
    sinks = []
    for name in formats:
        for style, keys in styles.items():
            keys = keys | ({"batch": 1} if style == "single" and name in ("influx", "postcard") else {})
            tags = ["device"] if name == "influx" else None
            url, sink = f"{server.url}/{name}-{style}", f"{name}-{style}"
            sinks.append(
                table(f"sink.{sink}", type="http", from_="climate", url=url, format=name, tags=tags, **keys)
            )
    source = table("source.timed", type="mqtt", broker="field", topic="s", time_field="ts")
    climate = table("rule.climate", sql="SELECT device, temperature, humidity FROM timed")
    agent, send = feed(rig, source, climate, *sinks, id="gw-17", memory="256MiB")
    send(
        [
            {"ts": 1700000000000 + 1000 * n + n * 7 % 13, "device": f"d{n % 10}"}
            | {"temperature": (180 + n * 37 % 71) / 10, "humidity": 40 + n * 11 % 23}
            for n in range(200)
        ]
    )
    page, measured = (ROOT / "docs/upstream.md").read_text(), {}
    for name in formats:
        for style in styles:
            wait_counted(agent, f"{name}-{style}", "sent", 200)
            posts = [post for post in server.posts if post.path == f"/{name}-{style}"]
            measured.setdefault(name, []).append(
                sum(int(post.headers["Content-Length"]) for post in posts) / 200
            )
    for name in formats:
        documented = re.search(rf"^\| `{name}` \| (\d+) \| (\d+) \| (\d+) \|$", page, re.MULTILINE).groups()
        # The epoch is random, and so is the number of its digits.
        assert measured[name] == pytest.approx(list(map(int, documented)), abs=0.6, rel=0.04), str(measured)
