"""Benchmarks of joins."""

from collections.abc import Iterator
from pathlib import Path

import jobs
from files import ROWS, Run, growth, nanoseconds_a_row, recording
from harness import WORK, Figure, weir
from jobs import Row

# Reading a table of 100,000 keys takes as long as joining as many rows, so a run with no rows is taken off.
LOOKUP = (
    "SELECT s.ts, humidity * r.ct AS load FROM sensors AS s JOIN register AS r ON r.device = s.device"
    " WHERE temperature > 99"
)
PLAIN = "SELECT ts, humidity * 40 AS load FROM sensors WHERE temperature > 99 AND device != ''"


def loads(keys: int) -> list[Row]:
    rows = jobs.readings(ROWS, keys)
    return [{"ts": row.ts, "load": row.humidity * 40} for row in rows if row.temperature > 99]


def looked_up(keys: int) -> list[Run]:
    """The join, and the same with only the table to read."""
    register, empty = WORK / f"register-{keys}.csv", WORK / "empty.jsonl"
    devices = sorted({row.device for row in jobs.readings(ROWS, keys)}, key=lambda name: name[::-1])
    register.write_text("device,tenant,ct\n" + "".join(f"{device},north,40\n" for device in devices))
    empty.write_text("")
    command: list[str | Path] = [weir(), "query", "--table", f"register={register}", LOOKUP, "--input"]
    return [Run([*command, recording(ROWS, keys)], loads(keys)), Run([*command, empty], [])]


def table_joins() -> Iterator[Figure]:
    """a join with a table against the same query without, and with ten times the keys"""
    without = Run([weir(), "query", "--input", recording(ROWS, 10_000), PLAIN], loads(10_000))
    plain, few, few_read, many, many_read = nanoseconds_a_row(
        without, *looked_up(10_000), *looked_up(100_000)
    )
    added = few - few_read - plain
    yield Figure("A join with a table of 10,000 keys", f"adds {added:.0f} ns a row", "150 ns", added <= 150)
    yield growth("A join with a table, 100,000 keys against 10,000", few - few_read, many - many_read)


def self_joined(width: int) -> Run:
    sql = (
        "SELECT count(*) AS n, sum(b.humidity) AS total FROM sensors AS a JOIN sensors AS b ON a.ts = b.ts"
        f" GROUP BY CountWindow({width})"
    )
    humidities = [row.humidity for row in jobs.readings(ROWS)]
    totals: list[Row] = [{"n": width, "total": sum(humidities[n : n + width])} for n in range(0, ROWS, width)]
    return Run([weir(), "query", "--input", recording(), sql], totals)


def window_joins() -> Iterator[Figure]:
    """a window join on an equality, with ten times the rows in a window"""
    short, long = nanoseconds_a_row(self_joined(1000), self_joined(10_000))
    yield growth("A window join on an equality, 10,000 rows against 1,000", short, long)
