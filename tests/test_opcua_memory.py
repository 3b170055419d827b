"""The limits of the OPC UA source, and its peak RSS against the ceiling."""

import time

import pytest
from asyncua import ua

from support import values_of
from support.links import link, wait_counted, wait_error, wait_written, written
from support.load import assert_within_ceiling
from support.opcua import OpcUaServer, start_agent, wait_row

KIB = 1024


def test_a_thousand_nodes_that_change_each_second_stay_under_the_ceiling(rig):
    def readings(turn):
        return {f"t{n}": n + turn / 4 for n in range(1000)}

    plc = OpcUaServer(rig, readings(0))
    sources = plc.source(every="1s"), plc.source("each", every="1s", changes=True)
    agent = start_agent(rig, *sources, streams=["line", "each"])
    wait_row(agent, readings(0))
    wait_written(agent, "each", 1000)
    for turn in range(1, 11):
        plc.set(readings(turn))
        time.sleep(1)
    wait_row(agent, readings(10))
    changes = [(row["name"], row["value"]) for row in wait_written(agent, "each", 11_000)]
    assert sorted(changes) == sorted(pair for turn in range(11) for pair in readings(turn).items())
    assert_within_ceiling(agent)


@pytest.mark.parametrize("changes", [False, True])
def test_the_largest_messages_stay_under_the_ceiling(rig, changes):
    def texts(turn):
        return {f"text{n}": str(turn) * (63 * KIB) for n in range(16)}

    def arrays(turn):
        # A byte on the wire is a whole value in memory.
        return {f"array{n}": ua.Variant([turn] * 10_000, ua.VariantType.Byte) for n in range(100)}

    empty = {name: "" for name in texts(0)} | {
        name: ua.Variant([], ua.VariantType.Byte) for name in arrays(0)
    }
    plc = OpcUaServer(rig, empty | {"huge": [True]})
    agent = start_agent(rig, plc.source(changes=changes))
    taken = wait_counted(agent, "line", "changes", len(plc.values))
    for turn in (1, 2):
        for step in (texts(turn), arrays(turn), {"huge": [turn == 1] * (1000 * KIB)}):
            plc.set(step)
            taken = wait_counted(agent, "line", "changes", taken + len(step))
    counters = link(agent, "line")["counters"]
    assert counters["bad_values"] >= 2 and "messages_lost" not in counters
    agent.wait_for(lambda: "2" * (63 * KIB) in str(values_of(written(agent), "line")), "the last text")
    assert_within_ceiling(agent)


def test_a_value_larger_than_a_message_costs_only_its_column(rig):
    plc = OpcUaServer(rig, {"a": 1, "b": 2, "photo": "small", "c": 3})
    agent = start_agent(rig, plc.source(max_message="64KiB"))
    wait_row(agent, plc.values)
    plc.set(photo="x" * (8000 * KIB), a=4)
    wait_row(agent, {"a": 4, "b": 2, "c": 3})
    wait_error(agent, "line", "`photo` (larger than `max_message`)")
    plc.set(c=5)
    wait_row(agent, {"a": 4, "b": 2, "c": 5})
    assert_within_ceiling(agent)


def test_values_that_only_fit_apart_come_in_several_messages(rig):
    values = {f"text{n}": f"{n:02}" * (5 * KIB) for n in range(20)}
    plc = OpcUaServer(rig, values)
    agent = start_agent(rig, plc.source(max_message="64KiB"))
    wait_row(agent, values)
    # A message that just passes the limit may be taken or refused, but must not end the session.
    for size in range(60, 92, 8):
        plc.set(text0="x" * (size * KIB), text1=str(size))
        wait_written(agent, "line", 1, lambda row: row["text1"] == plc.values["text1"])
    assert "outages" not in link(agent, "line")["counters"]
