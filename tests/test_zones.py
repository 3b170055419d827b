"""Windows in real zones, against Python's reading of the same database."""

import os
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from support import Agent, from_lines, mqtt_source, rule, table, to_lines, weir

DAYS = "SELECT window_start() AS start FROM s GROUP BY WINDOW(EVERY 1d ZONE 'local')"


def in_zone(zone):
    return os.environ | {"TZ": zone}


def test_local_is_the_zone_of_the_system():
    done = weir("query", "--time-field", "ts", DAYS, input=to_lines([{"ts": 0}]), env=in_zone("Asia/Tokyo"))
    assert from_lines(done.stdout) == [{"start": -9 * 3_600_000}]


def test_check_warns_if_the_system_has_no_zone(rig):
    agent = Agent(
        rig, table("broker.field", url="mqtt://127.0.0.1:1"), mqtt_source("s", "s"), rule("r", DAYS)
    )
    warning = "ZONE 'local' is UTC"
    assert warning in agent.command("check", env=in_zone("Nowhere/Known")).stderr
    assert warning not in agent.command("check", env=in_zone("Asia/Tokyo")).stderr


def watched_boundaries(zone, year, every_s):
    """Looks at the clock every quarter of an hour, from one January to the next."""
    start, end = (int(datetime(it, 1, 5, tzinfo=UTC).timestamp()) for it in (year, year + 1))
    highest = None
    for now in range(start, end, 900):
        reading = now + int(datetime.fromtimestamp(now, ZoneInfo(zone)).utcoffset().total_seconds())
        is_reached = highest is not None and reading // every_s > highest // every_s
        if is_reached or (every_s <= 3600 and reading % every_s == 0):
            yield now * 1000
        highest = max(highest or reading, reading)


@pytest.mark.parametrize("hours", [1, 2, 24])
@pytest.mark.parametrize(
    ("zone", "year"),
    [
        ("Pacific/Apia", 2011),  # It skipped a day.
        ("America/Havana", 2024),  # Midnight comes twice.
        ("Antarctica/Troll", 2024),  # It changes by two hours.
        ("Pacific/Chatham", 2037),  # From here on the database has a rule, and no list.
        ("Europe/Dublin", 2100),
    ],
)
def test_boundaries_are_where_the_clock_shows_them(zone, year, hours):
    boundaries = list(watched_boundaries(zone, year, hours * 3600))
    sql = (
        f"SELECT window_start() AS a, window_end() AS b FROM s GROUP BY WINDOW(EVERY {hours}h ZONE '{zone}')"
    )
    rows = to_lines([{"ts": boundaries[0]}, {"ts": boundaries[-1] - 1}])
    got = from_lines(weir("query", "--time-field", "ts", sql, input=rows).stdout)
    assert [(row["a"], row["b"]) for row in got] == list(pairwise(boundaries))
