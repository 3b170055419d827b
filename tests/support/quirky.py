"""An MQTT broker with the limits and habits of those that are not mosquitto."""

import json
import socket
import socketserver
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

from .agent import table
from .rig import HOST, free_port, wait_for

# Properties of CONNACK.
NO_RETAIN, NO_WILDCARDS, ONLY_QOS_0 = b"\x25\0", b"\x28\0", b"\x24\0"
CONNECT, PUBLISH, PUBACK, SUBSCRIBE, PINGREQ = 1, 3, 4, 8, 12


@dataclass
class Refusal:
    """`how` is "puback", "disconnect", "hang up" or "ignore"."""

    how: str
    code: int = 0


@dataclass
class Published:
    topic: str
    payload: bytes
    qos: int
    retain: bool


def _read_length(stream):
    length = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        length, shift = length + ((byte & 0x7F) << shift), shift + 7
    return length + (byte << shift)


def _read_text(stream):
    return stream.read(int.from_bytes(stream.read(2))).decode()


def _frame(first, body):
    length, head = len(body), [first]
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + body


class QuirkyBroker:
    """It serves one client, which keeps its session.

    To the client it sends at most `cap` messages unacknowledged, each with the lowest free packet id.
    From the client it takes what `refuse` has no `Refusal` for. `limits` are properties of its CONNACK.
    """

    def __init__(self, rig, name, cap=60_000, refuse=lambda message: None, limits=b""):
        self.name, self.cap, self.refuse, self.limits = name, cap, refuse, limits
        self.connections, self.pings, self.offered, self.taken, self.filters = 0, 0, [], [], []
        self.client_id = self.username = None
        self.withheld = None  # A list here collects acknowledgements, until `release`.
        self.delivers = True  # Otherwise its messages are lost on the way.
        self._waiting, self._in_flight, self._socket, self._lock = deque(), {}, None, threading.RLock()
        outer = self

        class Handler(socketserver.StreamRequestHandler):
            disable_nagle_algorithm = True

            def handle(self):
                with suppress(OSError, IndexError):
                    while True:
                        first = self.rfile.read(1)[0]
                        body = BytesIO(self.rfile.read(_read_length(self.rfile)))
                        with outer._lock:
                            outer._take(self.request, first, body)

        server = socketserver.ThreadingTCPServer((HOST, free_port()), Handler)
        server.daemon_threads = True
        self.url = f"mqtt://{HOST}:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        rig.callback(server.server_close)
        rig.callback(server.shutdown)

    def table(self, **keys):
        return table(f"broker.{self.name}", url=self.url, **keys)

    def send(self, topic, payloads):
        wait_for(lambda: self.filters, "a subscription")
        with self._lock:
            self._waiting.extend((topic, json.dumps(payload).encode()) for payload in payloads)
            self._send_waiting()

    def unacknowledged(self):
        with self._lock:
            return len(self._waiting) + len(self._in_flight)

    def release(self):
        with self._lock:
            self._write(b"".join(self.withheld))
            self.withheld = None

    def rows(self, stream="s"):
        """The values that it has taken, in `seq` order and without repeats."""
        by_seq = {}
        for message in list(self.taken):
            sent = json.loads(message.payload) if message.payload[:1] in b"[{" else []
            for envelope in sent if isinstance(sent, list) else [sent]:
                if envelope["stream"] == stream:
                    by_seq[envelope["seq"]] = envelope["values"]
        return [by_seq[seq] for seq in sorted(by_seq)]

    def _write(self, data):
        with suppress(OSError):
            self._socket.sendall(data)

    def _properties(self, content=b""):
        return bytes([len(content)]) + content if self._is_5 else b""

    def _skip_properties(self, body):
        body.read(_read_length(body) if self._is_5 else 0)

    def _take(self, connection, first, body):
        kind = first >> 4
        if kind == CONNECT:
            self._connect(connection, body)
        elif connection is not self._socket:
            return
        elif kind == PUBLISH:
            self._publish(first, body)
        elif kind == PUBACK:
            self._in_flight.pop(int.from_bytes(body.read(2)), None)
            self._send_waiting()
        elif kind == SUBSCRIBE:
            packet_id = body.read(2)
            self._skip_properties(body)
            self._write(_frame(0x90, packet_id + self._properties() + b"\1"))
            self.filters.append(_read_text(body))
        elif kind == PINGREQ:
            self.pings += 1
            self._write(b"\xd0\0")

    def _connect(self, connection, body):
        version, flags = struct.unpack("6xBB2x", body.read(10))
        self._socket, self._is_5 = connection, version == 5
        self.connections += 1
        self._skip_properties(body)
        self.client_id = _read_text(body)
        if flags & 0x84 == 0x80:
            self.username = _read_text(body)
        code = 0
        if flags & 0x18 and ONLY_QOS_0 in self.limits:
            code = 0x9B
        elif flags & 0x20 and NO_RETAIN in self.limits:
            code = 0x9A
        self._write(_frame(0x20, bytes([len(self.filters) > 0, code]) + self._properties(self.limits)))
        self._write(b"".join(_frame(0x3A, message) for message in self._in_flight.values()))

    def _publish(self, first, body):
        topic, qos = _read_text(body), first >> 1 & 3
        packet_id = body.read(2 if qos else 0)
        self._skip_properties(body)
        message = Published(topic, body.read(), qos, bool(first & 1))
        self.offered.append(message)
        match self.refuse(message):
            case None:
                self.taken.append(message)
                answer = _frame(0x40, packet_id) if qos else b""
                self._write(answer) if self.withheld is None else self.withheld.append(answer)
            case Refusal("puback", code):
                self._write(_frame(0x40, packet_id + bytes([code])))
            case Refusal("disconnect" | "hang up" as how, code):
                self._write(_frame(0xE0, bytes([code])) if how == "disconnect" else b"")
                self._socket.shutdown(socket.SHUT_WR)
                self._socket = socket.socket()
                self._socket.close()

    def _send_waiting(self):
        # In one write, since a pause between them would look like a smaller cap.
        frames = b""
        while self._waiting and len(self._in_flight) < self.cap:
            topic, payload = self._waiting.popleft()
            packet_id = min(set(range(1, len(self._in_flight) + 2)) - self._in_flight.keys())
            head = struct.pack(f">H{len(topic)}sH", len(topic), topic.encode(), packet_id)
            self._in_flight[packet_id] = head + self._properties() + payload
            frames += _frame(0x32, self._in_flight[packet_id])
        if frames and self.delivers:
            self._write(frames)
