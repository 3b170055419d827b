"""What the agent writes to disk, beside its targets and what `weir check` estimates."""

import json
import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness import Figure, weir
from peers import HOST, Publisher, Site

WARM_UP_S, MEASURED_S = 12, 65
# At this speed the measured time holds two folds.
FAST = 20
FIELDS = 600
LAG = "SELECT device, t - lag(t) OVER (PARTITION BY device) AS step FROM sensors"
TIMER = "SELECT avg(r0) AS a FROM meter GROUP BY WINDOW(OVER 5m EVERY 1s)"
MEAN = "SELECT device, avg(t) AS t FROM sensors GROUP BY device, TumblingWindow(ss, 10)"


class Job(NamedTuple):
    name: str
    rules: dict[str, str]
    # Ten sensors send a message of this size each second.
    message_bytes: int = 0
    poll_every_s: int = 0
    has_history: bool = False
    fields: int = FIELDS
    # All periods are so many times shorter, and the result is scaled back.
    speed: int = 1
    target_gb: float | None = None


JOBS = [
    Job("a keyed window", {"r": MEAN}, message_bytes=100),
    Job("messages of 8 KB", {"r": "SELECT * FROM sensors"}, message_bytes=8000),
    Job("30 rules into a history", {f"r{n}": LAG for n in range(30)}, message_bytes=100, has_history=True),
    Job("a poll each 30 s", {"r": "SELECT r0 FROM meter"}, poll_every_s=30),
    Job("a window's timer", {"r": TIMER}, poll_every_s=30),
    Job(f"{FIELDS} fields a second", {"r": "SELECT * FROM meter"}, poll_every_s=1),
    Job("ten sensors at 1 Hz, keyed lag", {"r": LAG}, message_bytes=100, speed=FAST, target_gb=0.2),
    Job(
        "one meter every 5 s",
        {"r": "SELECT * FROM meter"},
        poll_every_s=5,
        fields=20,
        speed=FAST,
        target_gb=0.1,
    ),
]


def tables(site: Site, job: Job, draw: random.Random) -> str:
    text = '[sink.kept]\ntype = "history"\nfrom = "r*"\n' if job.has_history else ""
    if job.poll_every_s:
        port = site.modbus_device(lambda: [draw.randrange(65536) for _ in range(job.fields)])
        text += f'[bus.b]\nurl = "tcp://{HOST}:{port}"\ntimeout = "10s"\n[source.meter]\ntype = "modbus"\n'
        text += (
            f'bus = "b"\nunit = 1\nevery = "{1000 * job.poll_every_s // job.speed}ms"\ntable = "holding"\n'
        )
        text += "".join(f'fields.r{at} = {{ address = {at}, type = "u16" }}\n' for at in range(job.fields))
    return text


def message(device: str, size: int, draw: random.Random) -> str:
    padding = draw.randbytes((size - 50) // 2).hex()
    return json.dumps({"device": device, "t": draw.randrange(150, 300) / 8, "note": padding})


def measure(job: Job) -> Figure:
    draw = random.Random(1)
    with Site() as site:
        interval = f'commit_interval = "{5000 // job.speed}ms"'
        site.configure(job.rules, more=tables(site, job, draw), agent=interval)
        devices = [f"sensor-{n}" for n in range(10 if job.message_bytes else 0)]
        flags = [
            "--json",
            f"--message-rate={len(devices) * job.speed}",
            f"--message-size={job.message_bytes}",
        ]
        report = subprocess.check_output([weir(), "check", "--config", site.config, *flags])
        estimate = json.loads(report)["flash_bytes_per_day"] / job.speed
        counters = Path(f"/proc/{site.start_weir().pid}/io")
        publisher, started, written = Publisher(site, qos=1), time.monotonic(), []
        for second in range((WARM_UP_S + MEASURED_S) * job.speed + 1):
            time.sleep(max(0.0, started + second / job.speed - time.monotonic()))
            written.append(int(counters.read_text().split("\nwrite_bytes:")[1].split()[0]))
            messages = ((device, message(device, job.message_bytes, draw)) for device in devices)
            publisher.send(publisher.packets(messages))
    a_day = (written[-1] - written[WARM_UP_S * job.speed]) * 86400 / (MEASURED_S * job.speed)
    figure = f"{a_day / 1e9:.2f} GB, estimated {estimate / 1e9:.2f}"
    target, met = "within 1.5 times", 1 / 1.5 <= a_day / estimate <= 1.5
    if job.target_gb:
        target, met = f"{job.target_gb} GB, and {target}", met and a_day <= job.target_gb * 1e9
    return Figure(f"Writes a day: {job.name}", figure, target, met)


def against_estimate() -> Iterator[Figure]:
    """a minute's writes to disk, for several jobs at once"""
    weir()
    with ThreadPoolExecutor(len(JOBS)) as pool:
        yield from pool.map(measure, JOBS)
