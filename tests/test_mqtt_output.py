"""Publishing, against mosquitto: limits, permissions, credentials and TLS."""

import json
import signal
import socket
import subprocess
import time

import pytest

from support import HOST, Agent, Broker, Client, free_port, from_lines, mqtt_sink, rule, table, wait_for, weir
from support.certificates import Authority
from support.links import feed, file_sink, link, numbered, wait_counted, wait_error, wait_written, written
from support.scripted import scripted_server


def uplink(rig, settings="", broker=None, **sink_keys):
    cloud = Broker(rig, "cloud", settings)
    receiver = Client(rig, cloud, "#")
    return receiver, *feed(rig, cloud.table(**(broker or {})), mqtt_sink("up", "s", **sink_keys))


def received(receiver, count):
    """The values in `seq` order, without repeats. A row that was set aside leaves a gap."""

    def rows():
        by_seq = {envelope["seq"]: envelope["values"] for envelope in receiver.envelopes()}
        return [by_seq[seq] for seq in sorted(by_seq)] if len(by_seq) >= count else None

    return wait_for(rows, f"{count} rows")


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ("", {"max_message": 1000}),
        ("max_packet_size 1000", {}),
        ("message_size_limit 1000", {}),
        ("", {"max_message": 1000, "qos": 0, "broker": {"version": "3.1.1"}}),
    ],
    ids=["our limit", "announced limit", "unannounced limit", "qos 0"],
)
def test_batches_fit_the_limit_and_a_row_that_cannot_is_set_aside(rig, settings, keys):
    receiver, agent, send = uplink(rig, settings, batch=50, **keys)
    send([*numbered(40), {"n": "x" * 2000}, {"n": "last"}])
    assert received(receiver, 41) == [*numbered(40), {"n": "last"}]
    assert 500 < max(len(message.payload) for message in receiver.messages) <= 1000
    assert wait_counted(agent, "up", "set_aside") == 1
    assert "outages" not in link(agent, "up")["counters"]


def test_a_column_stays_within_its_topic_level_and_topics_are_batched_apart(rig):
    receiver, _, send = uplink(rig, topic="{values.d}/{gateway}/{stream}", batch=100)
    names = ["a", "b/#+", "$SYS", "", None, 7, "x\0\uffff"]
    send([{"d": name, "n": n} for n in range(3) for name in names])
    received(receiver, 21)
    counts = {message.topic: len(json.loads(message.payload)) for message in receiver.messages}
    levels = {"a": 3, "b___": 3, "_SYS": 3, "_": 6, "7": 3, "x__": 3}
    assert counts == {f"{level}/gw/s": count for level, count in levels.items()}


def test_rows_for_a_denied_topic_are_kept_while_the_others_flow(rig):
    acl = rig.dir / "acl"
    acl.write_text("topic read #\ntopic write open\n")
    cloud = Broker(rig, "cloud", f"acl_file {acl}")
    receiver = Client(rig, cloud, "#")
    agent, send = feed(rig, cloud.table(), mqtt_sink("up", "s", topic="{values.to}"))
    rows = [{"n": n, "to": "shut" if n % 2 else "open"} for n in range(200)]
    send(*rows)
    assert received(receiver, 100) == rows[::2]
    wait_error(agent, "up", "denied the publish to shut: not authorised")
    wait_counted(agent, "up", "backlog_rows", 199)
    status = link(agent, "up")
    assert (status["health"]["state"], status["backlog_rows"], status["set_aside"]) == ("down", 199, 0)

    acl.write_text("topic readwrite #\n")
    cloud.process.send_signal(signal.SIGHUP)
    assert received(receiver, 200) == rows
    agent.wait_for(lambda: link(agent, "up")["backlog_rows"] == 0, "an empty backlog")
    assert link(agent, "up")["health"]["state"] == "up"
    assert sum(message.topic == "open" for message in receiver.messages) == 100


def test_a_message_that_the_broker_swallows_is_sent_again(rig):
    publishes = []

    def serve(connection, _hello):
        connection.sendall(b"\x20\x03\0\0\0")
        while packet := connection.recv(1000):
            if packet.startswith(b"\x32"):
                publishes.append(packet[packet.index(b"{") : packet.rindex(b"}")])
            if packet.endswith(b"\xc0\0"):
                connection.sendall(b"\xd0\0")

    broker = table("broker.cloud", url=scripted_server(rig, serve), keep_alive="1s")
    agent, send = feed(rig, broker, mqtt_sink("up", "s"))
    send({"n": 1})
    wait_error(agent, "up", "no acknowledgement in 2s")
    wait_for(lambda: len(publishes) > 1, "the repeat")
    assert publishes[0] == publishes[1]


@pytest.mark.parametrize("limit", [{"max_rate": 20}, {"max_byte_rate": 1500}])
def test_a_backlog_drains_no_faster_than_the_rate_limit(rig, limit):
    receiver, _, send = uplink(rig, broker=limit)
    started = time.monotonic()
    send(numbered(21))
    assert receiver.wait_rows("s", 21) == numbered(21)
    assert time.monotonic() - started >= 0.99


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_the_status_topic_follows_the_agent(rig, version):
    receiver, agent, _ = uplink(rig, broker={"status_topic": "status/{gateway}", "version": version})

    def wait_states(*states):
        wait_for(lambda: tuple(message.payload for message in receiver.messages) == states, str(states))

    wait_states(b"online")
    agent.kill()
    wait_states(b"online", b"offline")
    agent.start()
    wait_states(b"online", b"offline", b"online")
    agent.stop()
    wait_states(b"online", b"offline", b"online", b"offline")
    receiver.paho.subscribe("status/gw")
    wait_for(lambda: receiver.messages[-1].retain, "the retained state")
    assert receiver.messages[-1].payload == b"offline"


def test_the_password_file_is_read_at_each_connect_and_never_shown(rig):
    passwords, secret = rig.dir / "passwords", rig.dir / "secret"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "hub/gw?v=1", "right horse"], check=True)
    cloud = Broker(rig, "cloud", f"password_file {passwords}")
    receiver = Client(rig, cloud, "#")
    secret.write_text("stale horse\n")
    broker = cloud.table(username="hub/gw?v=1", password_file="secret", client_id="device-7")
    agent, send = feed(rig, broker, mqtt_sink("up", "s"))
    send({"n": 1})
    wait_error(agent, "up", "refused the connection")
    secret.write_text("\ufeffright horse\r\n")
    assert receiver.wait_rows("s", 1) == [{"n": 1}]
    assert " as device-7 " in cloud.log()
    assert "horse" not in agent.log() + json.dumps(agent.status()) + agent.command("check").stdout


def tls_broker(rig, authority, **options):
    port, (cert, key) = free_port(), authority.issue("server", **options)
    settings = f"listener {port} {HOST}\ncafile {authority.cert}\ncertfile {cert}\nkeyfile {key}\n"
    return Broker(rig, "cloud", settings + "require_certificate true"), f"mqtts://{HOST}:{port}"


@pytest.mark.parametrize("extensions", ["basicConstraints=CA:FALSE", None], ids=["version 3", "version 1"])
def test_mutual_tls_in_both_directions(rig, extensions):
    authority = Authority(rig)
    cloud, url = tls_broker(rig, authority)
    cert, key = authority.issue("gateway", extensions)
    # As Notepad saves it.
    cert.write_text(cert.read_text(), encoding="utf-8-sig", newline="\r\n")
    receiver = Client(rig, cloud, "weir/#")
    broker = cloud.table(url=url, ca_file="ca.pem", cert_file=cert, key_file=key)
    Agent(
        rig, broker, table("source.s", type="mqtt", broker="cloud", topic="s"), mqtt_sink("up", "s")
    ).start()
    cloud.wait_subscribed("s")
    rows = numbered(300, padding="x" * 2000)
    Client(rig, cloud).publish("s", *rows)
    assert receiver.wait_rows("s", 300) == rows


@pytest.mark.parametrize(
    ("server", "keys", "cause"),
    [
        ({"clock": "+400d"}, {}, "not yet valid"),
        ({"clock": "-400d"}, {}, "expired at"),
        ({"extensions": "basicConstraints=CA:FALSE"}, {}, "no subjectAltName"),
        ({"extensions": "subjectAltName=DNS:other.example"}, {}, f"valid for other.example, not for {HOST}"),
        ({"digest": "sha224"}, {}, "too weak or unknown"),
        (
            {"extensions": f"subjectAltName=IP:{HOST}\nextendedKeyUsage=clientAuth"},
            {},
            "not meant for a server",
        ),
        ({}, {"ca_file": "stranger.pem"}, "not signed by an authority that we trust"),
        ({}, {"cert_file": None, "key_file": None}, "client certificate"),
        ({}, {"key_file": "ca.key"}, "the key does not belong to the certificate"),
        ({}, {"key_file": "ca.pem"}, "ca.pem holds no private key"),
    ],
)
def test_a_tls_failure_is_named_and_the_rows_are_kept(rig, server, keys, cause):
    authority, _ = Authority(rig), Authority(rig, "stranger")
    cloud, url = tls_broker(rig, authority, **server)
    cert, key = authority.issue("gateway")
    keys = {"ca_file": "ca.pem", "cert_file": cert, "key_file": key} | keys
    agent, send = feed(rig, cloud.table(url=url, **keys), mqtt_sink("up", "s"))
    send({"n": 1})
    wait_error(agent, "up", cause)
    wait_counted(agent, "up", "backlog_rows")


def test_the_handshake_offers_alpn_and_the_servers_name(rig):
    context, names = Authority(rig).server_context(extensions="subjectAltName=DNS:localhost"), []
    context.set_alpn_protocols(["h2", "x-amzn-mqtt-ca"])
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    listener = rig.enter_context(socket.create_server((HOST, free_port())))
    listener.settimeout(60)
    url = f"mqtts://localhost:{listener.getsockname()[1]}"
    feed(rig, table("broker.cloud", url=url, ca_file="ca.pem", alpn="x-amzn-mqtt-ca"), mqtt_sink("up", "s"))
    with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
        assert (connection.selected_alpn_protocol(), names) == ("x-amzn-mqtt-ca", ["localhost"])


def test_formats_side_by_side_on_one_connection(rig):
    cloud = Broker(rig, "cloud")
    receiver = Client(rig, cloud, "#")
    sinks = [mqtt_sink(name, "*", format=name, topic=name) for name in ("flat", "thingsboard", "postcard")]
    agent, send = feed(rig, cloud.table(), rule("r", "SELECT * FROM s"), file_sink("*"), *sinks)
    row = {"v": -0.25, "big": 2**64 - 1, "text": 'a"\n°', "list": [1, {"x": True}]}
    send(row)
    wait_written(agent, "r", 1)
    for name in ("flat", "thingsboard", "postcard"):
        wait_counted(agent, name, "sent", 2)
    agent.stop()
    Client(rig, cloud).publish("end", "")
    wait_for(lambda: receiver.messages[-1:] and receiver.messages[-1].topic == "end", "the last message")

    def payloads(topic):
        return [message.payload for message in receiver.messages if message.topic == topic]

    assert json.loads(payloads("flat")[0]) == row
    assert json.loads(payloads("thingsboard")[0]) == {"ts": written(agent)[0]["ts"], "values": row}
    decoded = weir("decode", input=b"\n".join(payloads("postcard")), text=False).stdout
    assert from_lines(decoded.decode()) == written(agent)
    assert cloud.log().count(" as weir-gw-cloud-out ") == 1
