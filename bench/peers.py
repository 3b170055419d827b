"""Brokers, load, a Modbus device and the programs under test, all on loopback."""

import json
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import BENCH, WORK, build, wait_until, weir
from jobs import Row

HOST = "127.0.0.1"
NODE_RED_VERSION = "4.1.18"
Process = subprocess.Popen[bytes]


class Site(ExitStack):
    """A field broker, a cloud broker with a subscriber to everything, and whatever runs between them."""

    def __init__(self) -> None:
        super().__init__()
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(dir=WORK)))
        self.config = self.dir / "weir.toml"
        self.brokers: dict[str, Process] = {}

    def __enter__(self) -> "Site":
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.field, self.cloud = self.add_broker("field"), self.add_broker("cloud")
            self.subscribe("received", self.cloud, "#", "-F", "%U %p")
            self.wait_logged("cloud", " #\n")
            on_failure.pop_all()
        return self

    def spawn(self, name: str | None, *command: str | Path, **environment: str) -> Process:
        """Its output goes to NAME.log, or without a name nowhere."""
        with open(self.dir / f"{name}.log" if name else os.devnull, "ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | environment
            )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def log(self, name: str) -> str:
        return (self.dir / f"{name}.log").read_text()

    def wait_logged(self, name: str, text: str, times: int = 1) -> None:
        wait_until(lambda: self.log(name).count(text) >= times, f"{text!r} from {name}")

    def add_broker(self, name: str, *more: str) -> int:
        """Starts one with `more` lines of config, and gives its port."""
        with socket.create_server((HOST, 0)) as placeholder:
            port: int = placeholder.getsockname()[1]
        settings = [f"listener {port} {HOST}", "allow_anonymous true", "set_tcp_nodelay true"]
        settings += ["max_queued_messages 0", "log_type information", "log_type subscribe"]
        (self.dir / name).write_text("\n".join([*settings, *more, ""]))
        self.start_broker(name)
        self.wait_logged(name, " running")
        return port

    def start_broker(self, name: str) -> None:
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        self.brokers[name] = self.spawn(name, program, "-c", self.dir / name)

    def subscribe(self, name: str | None, port: int, topic: str, *options: str) -> Process:
        return self.spawn(name, "mosquitto_sub", "-h", HOST, "-p", str(port), "-t", topic, *options)

    def configure(
        self,
        rules: dict[str, str],
        source: str = "",
        sink: str = "",
        more: str = "",
        agent: str = "",
        has_page: bool = True,
    ) -> None:
        """Default settings throughout. `more` is further tables, and the others are further keys."""
        listen = f"{HOST}:0" if has_page else ""
        self.config.write_text(
            f'[agent]\nid = "bench"\nstate_dir = "state"\nlisten = "{listen}"\n{agent}\n'
            f'[broker.field]\nurl = "mqtt://{HOST}:{self.field}"\n'
            f'[broker.cloud]\nurl = "mqtt://{HOST}:{self.cloud}"\n'
            f'[source.sensors]\ntype = "mqtt"\nbroker = "field"\ntopic = "sensors/#"\n{source}\n'
            f'[sink.up]\ntype = "mqtt"\nbroker = "cloud"\nfrom = {json.dumps(list(rules))}\n{sink}\n{more}\n'
            + "".join(f"[rule.{name}]\nsql = {json.dumps(sql)}\n" for name, sql in rules.items())
        )

    def start_weir(self, program: Path | None = None) -> Process:
        program = program or weir()
        subprocess.run([program, "check", "--config", self.config], stdout=subprocess.DEVNULL, check=True)
        process = self.spawn("weir", program, "run", "--config", self.config)
        self.wait_logged("field", " sensors/#\n")
        return process

    def status(self) -> Row:
        status: Row = json.loads(
            subprocess.check_output([weir(), "status", "--json", "--config", self.config])
        )
        return status

    def start_node_red(self, job: str) -> Process:
        home = WORK / f"node-red-{NODE_RED_VERSION}"
        program = home / "node_modules/node-red/red.js"
        if not program.exists():
            package = f"node-red@{NODE_RED_VERSION}"
            build("npm", "install", "--prefix", home, "--no-audit", "--no-fund", "--ignore-scripts", package)
        flows = shutil.copytree(BENCH / "node-red", self.dir / "node-red")
        options: list[str | Path] = ["-u", flows, "-s", flows / "settings.js", "--no-telemetry"]
        ports = {"IN_PORT": str(self.field), "UP_PORT": str(self.cloud)}
        process = self.spawn("node-red", "node", program, *options, f"flows-{job}.json", QOS="0", **ports)
        self.wait_logged("node-red", "Connected to broker", 2)
        self.wait_logged("field", " sensors/+\n")
        return process

    def received(self, count: int) -> list[tuple[float, Row]]:
        """Waits for `count` messages at the cloud broker, and gives each with the time that it came."""
        self.wait_logged("received", "}\n", count)
        lines = [line.split(" ", 1) for line in self.log("received").split("\n")[:-1]]
        return [(float(at), json.loads(payload)) for at, payload in lines if payload.startswith("{")]

    def modbus_device(self, words: Callable[[], list[int]]) -> int:
        """Serves one client the holding registers that `words` gives for each request, and gives the port."""
        server = self.enter_context(socket.create_server((HOST, 0)))

        def serve() -> None:
            with suppress(OSError), server.accept()[0] as client, client.makefile("rb") as requests:
                while request := requests.read(12):
                    first, count = struct.unpack(">HH", request[8:])
                    data = struct.pack(f">B{count}H", 2 * count, *words()[first : first + count])
                    client.sendall(request[:4] + struct.pack(">H", 2 + len(data)) + request[6:8] + data)

        threading.Thread(target=serve, daemon=True).start()
        return int(server.getsockname()[1])


def _packet(first_byte: int, body: bytes) -> bytes:
    if len(body) < 128:
        return bytes([first_byte, len(body)]) + body
    return bytes([first_byte, len(body) % 128 + 128, len(body) // 128]) + body


class Publisher:
    """Writes ready-made MQTT 3.1.1 packets, so that making the load takes little of the machine."""

    def __init__(self, site: Site, qos: int = 0) -> None:
        self.qos = qos
        self.socket = site.enter_context(socket.create_connection((HOST, site.field)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(_packet(0x10, b"\x00\x04MQTT\x04\x02\x00\x00\x00\x04load"))
        self.socket.recv(4)

    def packets(self, messages: Iterable[tuple[str, str]]) -> list[bytes]:
        """A PUBLISH of under 16 KiB for each device and payload."""
        out = []
        for number, (device, payload) in enumerate(messages):
            topic = f"sensors/{device}".encode()
            packet_id = (number % 60_000 + 1).to_bytes(2) * self.qos
            out.append(
                _packet(0x30 + 2 * self.qos, len(topic).to_bytes(2) + topic + packet_id + payload.encode())
            )
        return out

    def send(self, packets: list[bytes]) -> None:
        self.socket.sendall(b"".join(packets))
        with suppress(BlockingIOError):
            self.socket.recv(1 << 20, socket.MSG_DONTWAIT)

    def send_at(self, per_second: int, packets: list[bytes]) -> None:
        """Sends a share every 10 ms."""
        share, started = per_second // 100, time.monotonic()
        for sent in range(0, len(packets), share):
            time.sleep(max(0.0, started + sent / per_second - time.monotonic()))
            self.send(packets[sent : sent + share])
