"""Peers that misbehave on cue: a Modbus device, an MQTT broker and an HTTP server."""

import fcntl
import gzip
import os
import pty
import socket
import struct
import termios
import threading
import time
import tty
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from pymodbus.framer import FramerRTU

from .rig import HOST, free_port

# Linux's request for a port's settings with the baud rate as a number. Python does not name it.
TCGETS2 = 0x802C542A


@dataclass
class Request:
    raw: bytes
    is_tcp: bool
    unit: int
    function: int
    address: int
    count: int
    at: float = field(default_factory=time.monotonic)

    def reply(self, count=None, unit=None, transaction=None):
        """Each register holds 1000 x its unit plus its address, so a value shows where it came from."""
        unit, count = unit or self.unit, count or self.count
        words = [1000 * unit + self.address + offset for offset in range(count)]
        return self.frame(struct.pack(f">BBB{count}H", unit, self.function, 2 * count, *words), transaction)

    def exception(self, code):
        return self.frame(bytes([self.unit, self.function | 0x80, code]))

    def frame(self, body, transaction=None):
        if self.is_tcp:
            return (transaction or self.raw[:2]) + struct.pack(">HH", 0, len(body)) + body
        return body + FramerRTU.compute_CRC(body).to_bytes(2, "big")


class ScriptedDevice:
    """Speaks `tcp`, `rtu+tcp` or `rtu`.

    For each request, `script` gives steps: bytes to send, seconds to wait, or None to hang up.
    """

    def __init__(self, rig, scheme, script=lambda request: [request.reply()]):
        self.script, self.requests, self.connected_at = script, [], []
        self._is_tcp = scheme == "tcp"
        if scheme == "rtu":
            ours, theirs = pty.openpty()
            tty.setraw(theirs)
            self.url = f"rtu://{os.ttyname(theirs)}"
            self._terminal = theirs
            rig.callback(os.close, theirs)
            _in_background(self._serve, open(ours, "r+b", buffering=0))
        else:
            port = free_port()
            self.url = f"{scheme}://{HOST}:{port}"
            listener = rig.enter_context(socket.create_server((HOST, port)))
            rig.callback(listener.shutdown, socket.SHUT_RDWR)
            _in_background(self._accept, listener)

    def line_setting(self):
        """The master's baud rate and parity. A pseudo-terminal drops PARENB, but keeps INPCK."""
        termios2 = fcntl.ioctl(self._terminal, TCGETS2, bytes(44))
        input_flags, control_flags, baud = struct.unpack("I4xI28xI", termios2)
        if not input_flags & termios.INPCK:
            return baud, "none"
        return baud, "odd" if control_flags & termios.PARODD else "even"

    def _accept(self, listener):
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connected_at.append(time.monotonic())
            _in_background(self._serve, open(connection.detach(), "r+b", buffering=0))

    def _serve(self, stream):
        size, start, raw = (12, 6, b"") if self._is_tcp else (8, 0, b"")
        with stream:
            while piece := stream.read(size - len(raw)):
                if len(raw := raw + piece) < size:
                    continue
                request, raw = Request(raw, self._is_tcp, *struct.unpack_from(">BBHH", raw, start)), b""
                self.requests.append(request)
                for step in self.script(request):
                    if step is None:
                        return
                    stream.write(step) if isinstance(step, bytes) else time.sleep(step)


def scripted_server(rig, serve, scheme="mqtt"):
    """Calls `serve` with each connection in turn and its first packet, and gives the URL."""
    listener = rig.enter_context(socket.create_server((HOST, free_port())))
    rig.callback(listener.shutdown, socket.SHUT_RDWR)

    def accept():
        while True:
            with listener.accept()[0] as connection, suppress(OSError):
                serve(connection, connection.recv(1000))

    _in_background(accept)
    return f"{scheme}://{HOST}:{listener.getsockname()[1]}"


def _in_background(work, *args):
    def guarded():
        with suppress(OSError):
            work(*args)

    threading.Thread(target=guarded, daemon=True).start()


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes
    status: int
    at: float = field(default_factory=time.monotonic)


class WebServer:
    """`answer` takes a request's body and gives a status, or a status and headers."""

    def __init__(self, rig, answer=lambda body: 204, tls=None):
        self.answer, self.posts, self.connections = answer, [], 0
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def setup(self):
                outer.connections += 1
                super().setup()

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                answer = outer.answer(body)
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                outer.posts.append(Post(self.path, dict(self.headers), body, status))
                # As careless servers do, it quotes the request in an error.
                text = f"no: {unquote(self.path)} {self.headers['Authorization']}".encode() * (status >= 400)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(text)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(text)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer((HOST, free_port()), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://{HOST}:{server.server_port}"
        _in_background(server.serve_forever, 0.05)
        rig.callback(server.server_close)
        rig.callback(server.shutdown)

    def accepted(self):
        return [post.body for post in self.posts if post.status < 300]
