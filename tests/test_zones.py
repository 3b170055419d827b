"""Where the zone of a window comes from."""

import os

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
