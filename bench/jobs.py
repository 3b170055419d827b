"""The input, the queries, and a plain model of what each must give."""

import math
import random
from collections.abc import Iterable
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

Row = dict[str, Any]

FIRST_TS = 1_788_000_000_000
STEP_MS = 10

FILTER = "SELECT device, ts, temperature FROM sensors WHERE temperature > 50"
LAG = (
    "SELECT device, ts, temperature, lag(temperature) OVER (PARTITION BY device) AS prev,"
    " temperature - prev AS delta FROM sensors"
)


class WrongOutput(Exception):
    """A program's figure does not count, because it did not do the job."""


class Reading(NamedTuple):
    device: str
    ts: int
    temperature: float
    humidity: int

    def json(self) -> str:
        return '{{"device":"{}","ts":{},"temperature":{},"humidity":{},"status":"ok"}}'.format(*self)


@cache
def readings(count: int, devices: int = 100) -> list[Reading]:
    """The devices report in turn."""
    source = random.Random(1)
    names = [f"d{number}" for number in range(devices)]
    return [
        Reading(
            names[n % devices], FIRST_TS + n * STEP_MS, source.randrange(1000) / 10, source.randrange(100)
        )
        for n in range(count)
    ]


def filtered(rows: list[Reading]) -> list[Row]:
    return [
        {"device": r.device, "ts": r.ts, "temperature": r.temperature} for r in rows if r.temperature > 50
    ]


def lagged(rows: list[Reading]) -> list[Row]:
    latest: dict[str, float] = {}
    out = []
    for device, ts, temperature, _ in rows:
        out.append({"device": device, "ts": ts, "temperature": temperature})
        if device in latest:
            out[-1] |= {"prev": latest[device], "delta": temperature - latest[device]}
        latest[device] = temperature
    return out


def window_sql(seconds: int = 10) -> str:
    return (
        "SELECT device, window_start() AS start, avg(temperature) AS avg, count(*) AS n"
        f" FROM sensors GROUP BY device, TumblingWindow(ss, {seconds})"
    )


def windowed(rows: list[Reading], seconds: int = 10, last_closes: bool = True) -> list[Row]:
    groups: dict[tuple[int, str], list[float]] = {}
    for row in rows:
        groups.setdefault((row.ts - row.ts % (seconds * 1000), row.device), []).append(row.temperature)
    last_start = max(groups)[0]
    return [
        {"device": device, "start": start, "avg": sum(values) / len(values), "n": len(values)}
        for (start, device), values in sorted(groups.items())
        if last_closes or start < last_start
    ]


def check(who: str, got: Iterable[Row], expected: list[Row]) -> None:
    """A null equals an absent column, and the keys of one window may come in any order."""
    if expected and "start" in expected[0]:
        got = sorted(got, key=lambda row: (row.get("start", 0), row.get("device", "")))
    for number, (row, wanted) in enumerate(zip_longest(got, expected), 1):
        if row != wanted and not (row and wanted and _agree(row, wanted)):
            raise WrongOutput(f"{who}: row {number} is {row}, not {wanted}")


def _agree(row: Row, wanted: Row) -> bool:
    row = {name: value for name, value in row.items() if value is not None}
    return row.keys() == wanted.keys() and all(
        math.isclose(row[name], value, abs_tol=1e-9) if isinstance(value, float) else row[name] == value
        for name, value in wanted.items()
    )
