"""Benchmarks of zones, spans, counters, deadbands and alarms."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import jobs
from files import ROWS, Run, growth, nanoseconds_a_row, recording
from harness import WORK, Figure, cpu_seconds, weir
from jobs import Reading, Row
from live import load
from peers import HOST, Site

KEYS = 1000
PERIOD_S = 1000
ZONE = "Europe/Berlin"
# The readings fall in August, when the zone is two hours ahead.
OFFSET_MS = 7_200_000
TUMBLING = jobs.window_sql(PERIOD_S)


def per_period(call: str, tail: str) -> str:
    window = f"WINDOW(EVERY {PERIOD_S}s {tail})"
    return f"SELECT device, window_start() AS start, {call} FROM sensors GROUP BY device, {window}"


def start_of(ts: int) -> int:
    return ts - ts % (PERIOD_S * 1000)


def pieces(start: int, end: int) -> Iterator[tuple[int, int]]:
    """A stretch of time, cut at the boundaries."""
    while start < end:
        cut = min(end, start_of(start) + PERIOD_S * 1000)
        yield start, cut
        start = cut


def zoned(rows: list[Reading]) -> list[Row]:
    shifted = [row._replace(ts=row.ts + OFFSET_MS) for row in rows]
    return [row | {"start": row["start"] - OFFSET_MS} for row in jobs.windowed(shifted, PERIOD_S)]


def time_averaged(rows: list[Reading]) -> list[Row]:
    """The devices report in turn, well within the hold."""
    devices = len({row.device for row in rows})
    spans: defaultdict[tuple[int, str], list[tuple[float, int]]] = defaultdict(list)
    for number, row in enumerate(rows):
        for start, end in pieces(row.ts, rows[min(number + devices, len(rows) - 1)].ts):
            spans[start_of(start), row.device].append((row.temperature, end - start))
    return [
        {"device": device, "start": start, "avg": sum(x * ms for x, ms in held) / sum(ms for _, ms in held)}
        for (start, device), held in sorted(spans.items())
    ]


def increased(rows: list[Reading]) -> list[Row]:
    """The counter is the time itself, so each window's share is the time that it covers."""
    latest: dict[str, int] = {}
    shares: defaultdict[tuple[int, str], int] = defaultdict(int)
    for row in rows:
        for start, end in pieces(latest.get(row.device, row.ts), row.ts):
            shares[start_of(start), row.device] += end - start
        latest[row.device] = row.ts
    return [
        {"device": device, "start": start, "rise": rise} for (start, device), rise in sorted(shares.items())
    ]


def stepped(rows: list[Reading]) -> list[Row]:
    devices = len({row.device for row in rows})
    return [{"ts": row.ts} for row in rows[devices:] if row.temperature > 99]


def banded(rows: list[Reading]) -> list[Row]:
    passed: dict[str, int] = {}
    out = []
    for row in rows:
        if row.device not in passed or abs(row.humidity - passed[row.device]) >= 95:
            passed[row.device] = row.humidity
            out += [{"ts": row.ts}] if row.temperature > 90 else []
    return out


BY_DEVICE = "OVER (PARTITION BY device)"
QUERIES: dict[str, tuple[str, Callable[[list[Reading]], list[Row]]]] = {
    "An average with ZONE": (per_period("avg(temperature) AS avg, count(*) AS n", f"ZONE '{ZONE}'"), zoned),
    "`time_avg`": (per_period("time_avg(temperature) AS avg", "HOLD 1h"), time_averaged),
    "`increase`": (per_period("increase(ts) AS rise", "HOLD 1h"), increased),
    "`counter_step`": (
        f"SELECT ts FROM sensors WHERE counter_step(ts) {BY_DEVICE} > 0 AND temperature > 99",
        stepped,
    ),
    "`deadband`": (
        f"SELECT ts FROM sensors WHERE deadband(humidity, 95) {BY_DEVICE} AND temperature > 90",
        banded,
    ),
}


def queried(sql: str, model: Callable[[list[Reading]], list[Row]], keys: int) -> Run:
    command: list[str | Path] = [weir(), "query", "--input", recording(ROWS, keys), "--time-field", "ts", sql]
    return Run(command, model(jobs.readings(ROWS, keys)))


def figures(title: str, average: float, few: float, many: float) -> Iterator[Figure]:
    measured = f"{few / average:.2f} times the cost a row ({few:.0f} ns, the average {average:.0f})"
    yield Figure(
        f"{title}, against a keyed tumbling average", measured, "at most 1.5 times", few <= 1.5 * average
    )
    yield growth(f"{title}, {10 * KEYS:,} keys against {KEYS:,}", few, many)


def against_an_average() -> Iterator[Figure]:
    """zones, spans, counters and deadbands against a keyed tumbling average, and with ten times the keys"""
    baseline = queried(TUMBLING, lambda rows: jobs.windowed(rows, PERIOD_S), KEYS)
    for title, (sql, model) in QUERIES.items():
        yield from figures(
            title, *nanoseconds_a_row(baseline, *(queried(sql, model, n) for n in (KEYS, 10 * KEYS)))
        )


def replayed(name: str, table: str, expected: list[Row], keys: int) -> Run:
    config = WORK / f"replay-{name}.toml"
    config.write_text(
        f'[agent]\nid = "bench"\nmemory = "512MiB"\n[broker.field]\nurl = "mqtt://{HOST}:1"\n'
        f'[source.sensors]\ntype = "mqtt"\nbroker = "field"\ntopic = "sensors/#"\n{table}\nmemory = "32MiB"\n'
    )
    inputs = f"sensors={recording(ROWS, keys)}"
    return Run([weir(), "replay", "--config", config, "--input", inputs, "--time-field", "ts"], expected)


@cache
def alarmed(keys: int) -> list[Row]:
    """A few rows raise the alarm at once, and the key's next row clears it."""
    active: dict[str, int] = {}
    out = []
    for row in jobs.readings(ROWS, keys):
        change = {"device": row.device, "alarm": "job"}
        if row.device in active:
            out.append(change | {"active": False, "since": active.pop(row.device)})
        elif row.temperature > 99.8:
            active[row.device] = row.ts
            out.append(change | {"active": True, "since": row.ts})
    return out


def alarms() -> Iterator[Figure]:
    """alarms against a keyed tumbling average, and with ten times the keys"""
    average = jobs.windowed(jobs.readings(ROWS, KEYS), PERIOD_S)
    baseline = replayed("average", f'[rule.job]\nsql = "{TUMBLING}"', average, KEYS)
    alarm = '[alarm.job]\nfrom = "sensors"\nby = "device"\n'
    work: list[tuple[str, str, Callable[[int], list[Row]]]] = [
        ("An alarm that is raised and cleared", 'when = "temperature > 99.8"\nclear = "true"', alarmed),
        ("An alarm whose waits start and end", 'when = "temperature > 30"\nfor = "1d"', lambda _: []),
        ("An alarm on silence", 'silent_for = "1d"', lambda _: []),
    ]
    for title, keys, model in work:
        runs = [replayed("alarm", alarm + keys, model(count), count) for count in (KEYS, 10 * KEYS)]
        yield from figures(title, *nanoseconds_a_row(baseline, *runs))


def idle_share(timers: int) -> float:
    seconds = 20
    rows = jobs.readings(10_000, 10_000)
    when = "true" if timers else "false"
    alarm = f'[alarm.slow]\nfrom = "sensors"\nby = "device"\nwhen = "{when}"\nfor = "1h"\nmemory = "8MiB"'
    with Site() as site:
        site.configure({"job": jobs.FILTER}, more=alarm)
        agent = site.start_weir()
        load(site, [agent], rows, len(jobs.filtered(rows)))
        (status,) = site.status()["alarms"]
        if status["waiting"] != timers:
            raise jobs.WrongOutput(f"{status['waiting']} timers are waiting, not {timers}")
        # The commit that releases the sent rows is still to come.
        time.sleep(7)
        before = cpu_seconds(agent.pid)
        time.sleep(seconds)
        return (cpu_seconds(agent.pid) - before) / seconds


def waiting_timers() -> Iterator[Figure]:
    """CPU with no input and 10,000 alarm timers waiting"""
    none, many = idle_share(0), idle_share(10_000)
    measured = f"{many:.4%} of a core, and {none:.4%} with none"
    yield Figure("Idle, with 10,000 timers waiting", measured, "at most 0.01% more", many <= none + 0.0001)
