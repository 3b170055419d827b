"""How soon a command reaches a device."""

import random
import socket
import statistics
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from harness import Figure, wait_until
from jobs import WrongOutput
from peers import HOST, Publisher, Site

COMMANDS = 300
REPLY_SECONDS = 0.005
TARGET_MS = 50
TABLES = """
[bus.plc]
url = "tcp://{host}:{port}"
[source.plc]
type = "modbus"
bus = "plc"
units = {{ a = 1, b = 2, c = 3, d = 4 }}
every = "50ms"
fields.level = {{ table = "input", address = 0, type = "u16" }}
[sink.drive]
type = "modbus"
bus = "plc"
unit = 1
from = "sensors"
fields.speed = {{ table = "holding", address = 0, type = "u16" }}
"""


class Device:
    """Takes a few milliseconds over each request, and notes when each value was written."""

    def __init__(self, site: Site) -> None:
        self.server = site.enter_context(socket.create_server((HOST, 0)))
        self.polls = 0
        self.writes: list[tuple[int, float]] = []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        with suppress(OSError), self.server.accept()[0] as client, client.makefile("rb") as requests:
            while request := requests.read(12):
                reply = request
                if request[7] == 6:
                    self.writes.append((int.from_bytes(request[10:]), time.monotonic()))
                else:
                    self.polls += 1
                    reply = request[:4] + struct.pack(">H2sBH", 5, request[6:8], 2, 0)
                time.sleep(REPLY_SECONDS)
                client.sendall(reply)


def latency() -> Iterator[Figure]:
    """MQTT message in to Modbus write out, while the bus is polled"""
    gaps = random.Random(1)
    sent_at = []
    with Site() as site:
        device = Device(site)
        tables = TABLES.format(host=HOST, port=device.server.getsockname()[1])
        site.configure({"job": "SELECT level FROM plc WHERE level > 0"}, more=tables)
        site.start_weir()
        wait_until(lambda: device.polls > 8, "polls")
        publisher = Publisher(site, qos=1)
        for packet in publisher.packets(("drive", f'{{"speed": {n}}}') for n in range(COMMANDS)):
            time.sleep(gaps.uniform(0.02, 0.1))
            sent_at.append(time.monotonic())
            publisher.send([packet])
            # One at a time, since a newer value would replace one that waits.
            wait_until(lambda: len(device.writes) >= len(sent_at), "a write")
    if [value for value, _ in device.writes] != list(range(COMMANDS)):
        raise WrongOutput("the device did not get each command once, in order")
    delays = [(at - sent) * 1000 for sent, (_, at) in zip(sent_at, device.writes, strict=True)]
    percentiles = statistics.quantiles(delays, n=100)
    measured = f"median {percentiles[49]:.1f} ms, 99th percentile {percentiles[98]:.1f} ms"
    work = "From an MQTT message to a Modbus write, on a bus that polls keep 40% busy"
    yield Figure(work, measured, f"{TARGET_MS} ms", percentiles[98] < TARGET_MS)
