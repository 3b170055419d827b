"""Benchmarks of the running agent."""

import json
import os
import random
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jobs
from harness import Figure, cpu_seconds, peak_rss_mib, wait_until, weir
from jobs import Reading, Row
from peers import HOST, Process, Publisher, Site

RATE = 5000
MESSAGES = 15 * RATE
JOBS = {
    "filter": (jobs.FILTER, jobs.filtered),
    "window": (jobs.window_sql(), lambda rows: jobs.windowed(rows, last_closes=False)),
    "lag": (jobs.LAG, jobs.lagged),
}


class Cost(NamedTuple):
    microseconds: float
    mib: float


def load(
    site: Site,
    processes: list[Process],
    rows: list[Reading],
    outputs: int,
    rate: int | None = RATE,
    qos: int = 0,
) -> list[Cost]:
    """What each process spends on a message, from the first one in to the last row out."""
    publisher = Publisher(site, qos)
    packets = publisher.packets((row.device, row.json()) for row in rows)
    before = [cpu_seconds(process.pid) for process in processes]
    if rate:
        publisher.send_at(rate, packets)
    else:
        publisher.send(packets)
    site.wait_logged("received", "}\n", outputs)
    return [
        Cost((cpu_seconds(process.pid) - start) * 1e6 / len(rows), peak_rss_mib(process.pid))
        for process, start in zip(processes, before, strict=True)
    ]


def start_job(site: Site, job: str) -> Process:
    site.configure({"job": JOBS[job][0]}, source='time_field = "ts"' if job == "window" else "")
    return site.start_weir()


def check_values(site: Site, expected: list[Row]) -> None:
    jobs.check("weir", (envelope["values"] for _, envelope in site.received(len(expected))), expected)


@cache
def weir_and_subscriber(job: str, qos: int) -> list[Cost]:
    rows = jobs.readings(MESSAGES)
    expected = JOBS[job][1](rows)
    with Site() as site:
        bare = site.subscribe(None, site.field, "sensors/+", "-q", str(qos), "-C", str(len(rows) + 1))
        processes = [start_job(site, job), bare]
        site.wait_logged("field", " sensors/+\n")
        costs = load(site, processes, rows, len(expected), qos=qos)
        check_values(site, expected)
        # It ends on one more message only if it has had all the others.
        last = Publisher(site)
        last.send(last.packets([("end", "")]))
        wait_until(lambda: bare.poll() == 0, "mosquitto_sub to have every message")
    return costs


def against_subscriber() -> Iterator[Figure]:
    """the live filter beside mosquitto_sub, and its peak RSS"""
    for qos in (0, 1):
        ours, bare = weir_and_subscriber("filter", qos)
        ratio = ours.microseconds / bare.microseconds
        work = f"Live filter, 5,000 QoS {qos} messages a second, against `mosquitto_sub`"
        measured = (
            f"{ratio:.2f} times its CPU ({ours.microseconds:.1f} µs a message, it {bare.microseconds:.1f})"
        )
        yield Figure(work, measured, "at most 0.6 times", ratio <= 0.6)
        yield Figure(f"Peak RSS on the live filter, QoS {qos}", f"{ours.mib:.1f} MiB", "9 MiB", ours.mib <= 9)


def against_node_red() -> Iterator[Figure]:
    """the live filter, window and lag beside Node-RED"""
    rows = jobs.readings(MESSAGES)
    for job, (_, model) in JOBS.items():
        ours, _ = weir_and_subscriber(job, 0)
        expected = model(rows)
        if job == "filter":
            # Node-RED's switch node passes a message on whole.
            expected = [json.loads(row.json()) for row in rows if row.temperature > 50]
        with Site() as site:
            (theirs,) = load(site, [site.start_node_red(job)], rows, len(expected))
            jobs.check("Node-RED", (row for _, row in site.received(len(expected))), expected)
        cpu, rss = ours.microseconds / theirs.microseconds, ours.mib / theirs.mib
        measured = (
            f"{cpu:.0%} of its CPU ({ours.microseconds:.1f} µs a message, it {theirs.microseconds:.1f}); "
            f"{rss:.1%} of its RSS ({ours.mib:.1f} MiB, it {theirs.mib:.0f})"
        )
        figure = Figure(f"Live {job} against Node-RED", measured)
        yield figure if job == "lag" else figure._replace(target="50% and 10%", met=cpu <= 0.5 and rss <= 0.1)


def flood() -> Iterator[Figure]:
    """a flood of QoS 0 messages through a keyed window"""
    rows = jobs.readings(500_000)
    expected = jobs.windowed(rows, last_closes=False)
    with Site() as site:
        ((cost, _),) = load(site, [start_job(site, "window")], rows, len(expected), rate=None)
        check_values(site, expected)
    yield Figure(
        "A flood of QoS 0 messages through a keyed window", f"{cost:.2f} µs a message", "5 µs", cost <= 5
    )


class PaddedReading(Reading):
    """With 8 KB that no rule reads, but that each decoding must pass over."""

    def json(self) -> str:
        return '{"pad":[' + "1," * 4000 + "1]," + super().json()[1:]


def banded(rules: int, rows: list[Reading]) -> Cost:
    """Each rule takes its own band of temperatures, so each message gives one row."""
    width = 1000 // rules
    sql = "SELECT ts FROM sensors WHERE temperature >= {} AND temperature < {}"
    with Site() as site:
        site.configure({f"r{n}": sql.format(n * width / 10, (n + 1) * width / 10) for n in range(rules)})
        (cost,) = load(site, [site.start_weir()], rows, len(rows), rate=1000)
        got = [{"rule": sent["stream"], **sent["values"]} for _, sent in site.received(len(rows))]
    expected = [{"rule": f"r{round(row.temperature * 10) // width}", "ts": row.ts} for row in rows]
    jobs.check("weir", sorted(got, key=lambda row: row["ts"]), expected)
    return cost


def against_ten(work: str, many: Cost, few: Cost, most: float) -> Figure:
    ratio = many.microseconds / few.microseconds
    measured = f"{ratio:.2f} times the CPU ({few.microseconds:.0f} to {many.microseconds:.0f} µs a message)"
    return Figure(work, measured, f"at most {most} times", ratio <= most)


def many_rules() -> Iterator[Figure]:
    """1,000 filter rules on one stream"""
    plain = jobs.readings(4000)
    padded: list[Reading] = [PaddedReading(*row) for row in plain]
    many, many_padded, one, one_padded = (banded(n, rows) for n in (1000, 1) for rows in (plain, padded))
    yield against_ten("1,000 filter rules on one stream, against 10", many, banded(10, plain), 2)
    yield Figure("Peak RSS with 1,000 filter rules", f"{many.mib:.1f} MiB", "16 MiB", many.mib <= 16)
    added, added_to_one = (
        many_padded.microseconds - many.microseconds,
        one_padded.microseconds - one.microseconds,
    )
    measured = f"{added:.0f} µs more with 1,000 rules, {added_to_one:.0f} with one"
    yield Figure("8 KB more in each message", measured, "decoded once", added < 5 * added_to_one)


def sourced(sources: int) -> Cost:
    """Each source takes one device's topic, and is forwarded as it is."""
    rows = [row._replace(device=f"d{n % sources}") for n, row in enumerate(jobs.readings(20_000))]
    with Site() as site:
        site.configure({})
        source = '[source.d{0}]\ntype = "mqtt"\nbroker = "field"\ntopic = "sensors/d{0}"\n'
        config = site.config.read_text().replace("from = []", 'from = "d*"').replace("sensors/#", "unused/#")
        site.config.write_text(config + "".join(source.format(n) for n in range(sources)))
        agent = site.spawn("weir", weir(), "run", "--config", site.config)
        site.wait_logged("field", " sensors/d", sources)
        (cost,) = load(site, [agent], rows, len(rows))
        got = [{"source": sent["stream"], **sent["values"]} for _, sent in site.received(len(rows))]
    jobs.check("weir", got, [{"source": row.device, **json.loads(row.json())} for row in rows])
    return cost


def many_sources() -> Iterator[Figure]:
    """1,000 MQTT sources on one broker"""
    yield against_ten("1,000 MQTT sources, against 10", sourced(1000), sourced(10), 1.5)


def idle() -> Iterator[Figure]:
    """CPU while connected, with no input"""
    seconds, rows = 20, jobs.readings(100)
    with Site() as site:
        agent = start_job(site, "lag")
        load(site, [agent], rows, len(rows))
        check_values(site, jobs.lagged(rows))
        before = cpu_seconds(agent.pid)
        time.sleep(seconds)
        share = (cpu_seconds(agent.pid) - before) / seconds
        if agent.poll() is not None:
            raise jobs.WrongOutput(f"weir exited with {agent.returncode}")
    yield Figure("Idle, connected to two brokers", f"{share:.4%} of a core", "under 0.1%", share < 0.001)


def latency() -> Iterator[Figure]:
    """message in to row out, with max_delay = "20ms" """
    rows = [row for row in jobs.readings(1000) if row.temperature > 50][:300]
    gaps, sent_at = random.Random(1), []
    with Site() as site:
        site.configure({"job": jobs.FILTER}, sink='max_delay = "20ms"')
        site.start_weir()
        publisher = Publisher(site)
        for packet in publisher.packets((row.device, row.json()) for row in rows):
            time.sleep(gaps.uniform(0.02, 0.12))
            sent_at.append(time.time())
            publisher.send([packet])
        check_values(site, jobs.filtered(rows))
        delays = [(at - sent) * 1000 for sent, (at, _) in zip(sent_at, site.received(len(rows)), strict=True)]
    percentiles = statistics.quantiles(delays, n=100)
    measured = f"median {percentiles[49]:.1f} ms, 99th percentile {percentiles[98]:.1f} ms"
    yield Figure('Latency with `max_delay = "20ms"`', measured)


def poll_cost(binary: Path) -> float:
    registers = {f"r{address}": 1000 + address for address in range(20)}
    fields = [
        f'fields.r{address} = {{ table = "holding", address = {address}, type = "u16" }}'
        for address in range(20)
    ]
    with Site() as site:
        bus = f'[bus.plc]\nurl = "tcp://{HOST}:{site.modbus_device(lambda: list(registers.values()))}"\n'
        source = '[source.plc]\ntype = "modbus"\nbus = "plc"\nunit = 1\nevery = "100ms"\n'
        site.configure({"job": "SELECT * EXCEPT(ts) FROM plc"}, more=bus + source + "\n".join(fields))
        agent = site.start_weir(binary)
        # Each mark comes just after a commit has gone out, so the stretch between holds whole commits.
        marks = []
        for count in (1, 325):
            site.received(count)
            time.sleep(0.5)
            marks.append((cpu_seconds(agent.pid), len(site.received(count))))
        check_values(site, [registers] * marks[1][1])
    return (marks[1][0] - marks[0][0]) * 1e6 / (marks[1][1] - marks[0][1])


def poll() -> Iterator[Figure]:
    """CPU for a poll of 20 registers, beside the binary that WEIR_RELEASED names, if any"""
    work = "A poll of 20 registers every 100 ms, stored and sent"
    if not (named := os.environ.get("WEIR_RELEASED")):
        yield Figure(work, f"{poll_cost(weir()):.0f} µs a poll")
        return
    with ThreadPoolExecutor(2) as pool:
        ours, released = pool.map(poll_cost, [weir(), Path(named).resolve(strict=True)])
    measured = f"{ours / released:.2f} times the CPU of 0.1.0 ({ours:.0f} µs a poll, it {released:.0f})"
    yield Figure(work, measured, "at most 0.5 times", ours <= released / 2)


def start_up() -> Iterator[Figure]:
    """from exec to ready"""
    times = []
    with Site() as site, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        address = site.enter_context(tempfile.TemporaryDirectory()) + "/notify"
        manager.bind(address)
        manager.settimeout(60)
        site.configure({job: sql for job, (sql, _) in JOBS.items()})
        for _ in range(10):
            started = time.monotonic()
            agent = site.spawn("weir", weir(), "run", "--config", site.config, NOTIFY_SOCKET=address)
            while b"READY=1" not in manager.recv(4096):
                pass
            times.append((time.monotonic() - started) * 1000)
            agent.terminate()
            if agent.wait():
                raise jobs.WrongOutput(f"weir exited with {agent.returncode}:\n{site.log('weir')}")
    measured = f"{statistics.median(times[1:]):.0f} ms; {times[0]:.0f} ms when it creates the store"
    yield Figure("Start-up, from exec to ready", measured)
