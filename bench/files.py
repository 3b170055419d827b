"""Benchmarks of `weir query` over files."""

import bisect
import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jobs
from harness import BENCH, WORK, Figure, build, weir
from jobs import Row

ROWS = 300_000
ROUNDS = 15


class Run(NamedTuple):
    command: list[str | Path]
    expected: list[Row]
    rows: int = ROWS


@cache
def recording(count: int = ROWS, devices: int = 100) -> Path:
    path = WORK / f"readings-{count}-{devices}.jsonl"
    path.write_text("".join(f"{row.json()}\n" for row in jobs.readings(count, devices)))
    return path


def query(sql: str, expected: list[Row], count: int = ROWS, devices: int = 100) -> Run:
    event_time = ["--time-field", "ts"] if "TumblingWindow" in sql else []
    return Run([weir(), "query", "--input", recording(count, devices), *event_time, sql], expected, count)


def nanoseconds_a_row(*runs: Run) -> list[float]:
    """The least CPU time of each, as they take turns.

    On a shared machine a run costs up to twice as much while a neighbour is busy. A median falls on
    either side of that by chance, and so flatters one program or the other.
    """
    output = WORK / "output.jsonl"
    times: list[list[float]] = [[] for _ in runs]
    checked: dict[int, bytes] = {}
    for _, (index, run) in itertools.product(range(ROUNDS), enumerate(runs)):
        with output.open("wb") as file:
            # A replay ends with a summary, which would bury the figures.
            notes = subprocess.DEVNULL if "replay" in run.command else None
            process = subprocess.Popen(run.command, stdin=subprocess.DEVNULL, stdout=file, stderr=notes)
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, run.command)
        times[index].append((usage.ru_utime + usage.ru_stime) * 1e9 / run.rows)
        if (printed := output.read_bytes()) != checked.get(index):
            rows = [json.loads(line) for line in printed.splitlines()]
            if "replay" in run.command:
                rows = [envelope["values"] for envelope in rows]
            jobs.check(" ".join(map(str, run.command)), rows, run.expected)
            checked[index] = printed
    return [min(samples) for samples in times]


def against_peers() -> Iterator[Figure]:
    """filter, lag and window against jq and serde_json programs"""
    manifest = BENCH / "baselines/Cargo.toml"
    build("cargo", "build", "-q", "--release", "--locked", "--manifest-path", manifest, "--target-dir", WORK)
    rows = jobs.readings(ROWS)
    work = [
        ("filter", "filter", jobs.FILTER, jobs.filtered(rows), 12, 1.25),
        ("lag", "keyed lag", jobs.LAG, jobs.lagged(rows), 5, 1.0),
        ("window", "keyed tumbling average", jobs.window_sql(), jobs.windowed(rows), 5, 1.1),
    ]
    runs = [
        Run(["jq", "-c", "select(.temperature > 50) | {device, ts, temperature}", recording()], work[0][3])
    ]
    for name, _, sql, expected, _, _ in work:
        runs += [query(sql, expected), Run([WORK / "release/baselines", name, recording()], expected)]
    jq, *times = nanoseconds_a_row(*runs)
    for (_, title, _, _, times_faster, most), ours, program in zip(
        work, times[::2], times[1::2], strict=True
    ):
        yield Figure(
            f"`weir query`, {title}, against jq's filter",
            f"{jq / ours:.1f} times faster ({ours:.0f} ns a row, jq {jq:.0f})",
            f"{times_faster} times faster",
            jq / ours >= times_faster,
        )
        yield Figure(
            f"`weir query`, {title}, against a serde_json program",
            f"{ours / program:.2f} times its CPU ({ours:.0f} ns a row, the program {program:.0f})",
            f"at most {most} times",
            ours / program <= most,
        )


def growth(work: str, small: float, large: float, limit: float = 1.3) -> Figure:
    measured = f"{large / small:.2f} times the cost a row ({small:.0f} to {large:.0f} ns)"
    return Figure(work, measured, f"at most {limit} times", large / small <= limit)


def more_rows() -> Iterator[Figure]:
    """ten times the rows"""
    runs = [query(jobs.LAG, jobs.lagged(jobs.readings(count)), count) for count in (100_000, 1_000_000)]
    small, large = nanoseconds_a_row(*runs)
    yield growth("Keyed lag, 1,000,000 rows against 100,000", small, large)


def more_keys() -> Iterator[Figure]:
    """ten times the keys"""
    runs = [query(jobs.LAG, jobs.lagged(jobs.readings(ROWS, keys)), devices=keys) for keys in (1000, 10_000)]
    small, large = nanoseconds_a_row(*runs)
    yield growth("Keyed lag, 10,000 keys against 1,000", small, large)


def longer_windows() -> Iterator[Figure]:
    """ten and a hundred times the window"""
    rows = jobs.readings(ROWS)
    short, long = nanoseconds_a_row(*(query(jobs.window_sql(s), jobs.windowed(rows, s)) for s in (10, 100)))
    yield growth("Keyed tumbling average, 100 s against 10 s", short, long)
    totals = [0, *itertools.accumulate(row.humidity for row in rows)]

    def sliding(width: int) -> Run:
        sql = (
            "SELECT sum(humidity) AS total, min(ts) AS oldest FROM sensors"
            f" GROUP BY WINDOW(WIDTH {width} MESSAGES STEP 1 MESSAGES)"
        )
        starts = range(ROWS - width + 1)
        return query(sql, [{"total": totals[n + width] - totals[n], "oldest": rows[n].ts} for n in starts])

    hundred, thousand, ten_thousand = nanoseconds_a_row(*map(sliding, (100, 1000, 10_000)))
    yield growth("Sliding window, 10,000 rows against 1,000", thousand, ten_thousand)
    yield growth("Sliding window, 10,000 rows against 100", hundred, ten_thousand, 1.5)


def longer_medians() -> Iterator[Figure]:
    """a sliding median with ten times the window, over noise and over a ramp"""
    rows = jobs.readings(ROWS)

    def sliding(column: str, width: int) -> Run:
        sql = (
            f"SELECT median({column}) AS mid FROM sensors"
            f" GROUP BY WINDOW(WIDTH {width} MESSAGES STEP 1 MESSAGES)"
        )
        values = [getattr(row, column) for row in rows]
        window = sorted(values[: width - 1])
        expected = []
        for leaving, entering in zip(values, values[width - 1 :], strict=False):
            bisect.insort(window, entering)
            expected.append({"mid": (window[(width - 1) // 2] + window[width // 2]) / 2})
            del window[bisect.bisect_left(window, leaving)]
        return query(sql, expected)

    for title, column in (("noise", "temperature"), ("a ramp", "ts")):
        runs = [sliding(column, width) for width in (100, 1000, 10_000)]
        hundred, thousand, ten_thousand = nanoseconds_a_row(*runs)
        yield growth(f"Sliding median of {title}, 1,000 rows against 100", hundred, thousand, 1.5)
        yield growth(f"Sliding median of {title}, 10,000 rows against 1,000", thousand, ten_thousand, 1.5)


def more_waiting() -> Iterator[Figure]:
    """ten and a hundred times the rows waiting in LEAD"""
    rows = jobs.readings(ROWS)

    def by_offset(waiting: int) -> Run:
        expected = [
            {"ts": row.ts, "next": later.humidity} for row, later in zip(rows, rows[waiting:], strict=False)
        ]
        expected += [{"ts": row.ts} for row in rows[-waiting:]]
        return query(f"SELECT ts, lead(humidity, {waiting}) AS next FROM sensors", expected)

    def until(waiting: int) -> Run:
        # No row matches, so each waits for its whole span.
        over = f"WHEN humidity < 0 UNTIL ts - current_row(ts) > {waiting * jobs.STEP_MS}"
        sql = f"SELECT ts, lead(humidity, 1, -1) OVER ({over}) AS next FROM sensors"
        return query(sql, [{"ts": row.ts, "next": -1} for row in rows])

    for title, run in (("LEAD by offset", by_offset), ("LEAD with UNTIL", until)):
        hundred, thousand, ten_thousand = nanoseconds_a_row(*map(run, (100, 1000, 10_000)))
        yield growth(f"{title}, 10,000 rows waiting against 1,000", thousand, ten_thousand)
        yield growth(f"{title}, 10,000 rows waiting against 100", hundred, ten_thousand)
