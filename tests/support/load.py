"""Input at rates that paho cannot reach, and the parts of a status that tests of the guarantees read."""

import json
import re
import socket
import struct
import threading
import time
from contextlib import suppress
from pathlib import Path

from .agent import mqtt_source
from .rig import HOST, wait_for

KIB = 1024
START_MS = 1_750_000_000_000


def sensors(field, **keys):
    """The broker's table, and a source named `sensors` on it."""
    return field.table() + mqtt_source("sensors", "sensors/#", **keys)


def named(items, name):
    return next(item for item in items if item["name"] == name)


def stream_status(agent, name):
    return named(agent.status()["streams"], name)


def sink_status(agent, name):
    return named(agent.status()["sinks"], name)


def data_bytes(agent, field="VmHWM"):
    """Resident memory that is not the program's or a library's code."""
    figures = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{agent.process.pid}/status").read_text()))
    return (int(figures[field]) - int(figures["RssFile"])) * KIB


def assert_within_ceiling(agent):
    report = json.loads(agent.command("check", "--json").stdout)
    allowed = report["memory_ceiling_bytes"] - named(report["memory_parts"], "program code")["bytes"]
    print(f"{data_bytes(agent) // KIB} of {allowed // KIB} KiB; VmHWM {agent.peak_rss_bytes() // KIB} KiB")
    assert data_bytes(agent) <= allowed
    assert agent.peak_rss_bytes() <= report["memory_ceiling_bytes"]
    status = agent.status()
    assert status["memory"]["ceiling_bytes"] == report["memory_ceiling_bytes"]
    for stream in status["streams"]:
        assert not stream["memory"] or stream["memory"]["used_bytes"] <= stream["memory"]["cap_bytes"]


def _packet(kind, body):
    length, header = len(body), [kind]
    while length >= 0x80:
        length, low = divmod(length, 0x80)
        header.append(low + 0x80)
    return bytes([*header, length]) + body


class Flood:
    """A bare MQTT 3.1.1 publisher of QoS 1 messages."""

    _REPLY_BYTES = 4

    def __init__(self, rig, broker, topic="sensors/x"):
        self._topic = struct.pack(">H", len(topic)) + topic.encode()
        self._sent = self._received_bytes = 0
        self._socket = rig.enter_context(socket.create_connection((HOST, broker.port)))
        self._socket.sendall(_packet(0x10, b"\0\4MQTT\4\2\0\0\0\0"))
        threading.Thread(target=self._count_replies, daemon=True).start()

    def _count_replies(self):
        with suppress(OSError):
            while data := self._socket.recv(1 << 16):
                self._received_bytes += len(data)

    def send(self, rows):
        """Returns once the broker has them all."""
        packets = []
        for row in rows:
            self._sent += 1
            packet_id = struct.pack(">H", 1 + self._sent % 0xFFFF)
            payload = row if isinstance(row, bytes) else json.dumps(row).encode()
            packets.append(_packet(0x32, self._topic + packet_id + payload))
        self._socket.sendall(b"".join(packets))
        wait_for(lambda: self._received_bytes >= self._REPLY_BYTES * (1 + self._sent), "the broker's PUBACKs")

    def send_in_background(self, rows, rate):
        """Sends about `rate` rows a second. Returns the thread."""

        def pace():
            step = max(1, rate // 50)
            for first in range(0, len(rows), step):
                self.send(rows[first : first + step])
                time.sleep(0.01)

        thread = threading.Thread(target=pace, daemon=True)
        thread.start()
        return thread
