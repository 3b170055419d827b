"""Brokers with limits and habits that mosquitto lacks, played by a stand-in."""

import pytest

from support import Agent, mqtt_sink, mqtt_source, rule, wait_for
from support.links import feed, file_sink, link, numbered, wait_counted, wait_error, wait_written
from support.quirky import NO_RETAIN, NO_WILDCARDS, ONLY_QOS_0, QuirkyBroker, Refusal

REFUSALS = {
    "puback": ("5", Refusal("puback", 0x99)),
    "vague puback": ("5", Refusal("puback", 0x83)),
    "disconnect": ("5", Refusal("disconnect", 0x95)),
    "vague disconnect": ("5", Refusal("disconnect", 0x83)),
    "hang-up": ("3.1.1", Refusal("hang up")),
}
each_refusal = pytest.mark.parametrize(("version", "refusal"), REFUSALS.values(), ids=REFUSALS)


def wait_taken(cloud, rows, stream="s"):
    wait_for(lambda: cloud.rows(stream) == rows, lambda: f"{len(rows)} rows, and got {cloud.rows(stream)}")


def wait_drained(agent):
    def is_done():
        status = link(agent, "up")
        return status["backlog_rows"] == 0 and status["health"]["state"] == "up"

    agent.wait_for(is_done, lambda: f"a drained sink, and got {link(agent, 'up')}")


@pytest.mark.parametrize("cap", [10, 32])
def test_a_cap_on_messages_in_flight_forces_commits_and_is_named(rig, cap):
    field = QuirkyBroker(rig, "field", cap=cap)
    agent = Agent(rig, field.table(), mqtt_source("s", "s"), file_sink("s"), commit_interval="1h").start()
    # The commit that stores the subscription must not take a part of the first messages.
    agent.wait_logged("field is up")
    agent.status()
    field.send("s", numbered(20 * cap))
    assert wait_written(agent, "s", 20 * cap) == numbered(20 * cap)
    assert link(agent, "field")["counters"]["forced_commits"] in (19, 20)
    agent.wait_logged(f"it sends only {cap} messages unacknowledged")


def test_an_equal_message_under_a_reused_id_is_new_after_a_crash(rig):
    field = QuirkyBroker(rig, "field")
    sources = mqtt_source("s", "s"), mqtt_source("other", "other")
    agent = Agent(rig, field.table(), *sources, file_sink("*")).start()
    field.send("s", [1] * 5)
    # A longer wait would take the ping of the keep-alive for it.
    wait_for(lambda: field.pings and not field.unacknowledged(), "the acknowledgements and a ping", 60)
    # Its commit also stores what the ping's answer, which came before it, has shown.
    field.send("other", [2])
    wait_written(agent, "other", 1)
    wait_for(lambda: not field.unacknowledged(), "the acknowledgement")
    field.delivers = False
    field.send("s", [1] * 5)
    agent.kill()
    agent.start()
    assert len(wait_written(agent, "s", 10)) == 10


def test_a_lost_session_is_reported_but_a_first_one_is_not(rig):
    field = QuirkyBroker(rig, "field")
    agent = Agent(rig, field.table(), mqtt_source("s", "s")).start()
    agent.wait_logged("field is up")
    assert "sessions_lost" not in link(agent, "field")["counters"]
    agent.stop()
    field.filters.clear()
    agent.start()
    assert wait_counted(agent, "field", "sessions_lost") == 1
    assert any("field" in problem["subject"] for problem in agent.status()["problems"])


def test_the_gateway_is_filled_in_and_a_queue_filter_matches(rig):
    field = QuirkyBroker(rig, "field")
    broker = field.table(client_id="{gateway}-in", username="hub/{gateway}/{x}")
    agent = Agent(rig, broker, mqtt_source("s", "$queue/{gateway}/+"), file_sink("s")).start()
    field.send("gw/t", [7])
    assert wait_written(agent, "s", 1) == [{"value": 7}]
    assert (field.client_id, field.username, field.filters) == ("gw-in", "hub/gw/{x}", ["$queue/gw/+"])


def test_a_filter_that_the_broker_forbids_is_not_sent(rig):
    field = QuirkyBroker(rig, "field", limits=NO_WILDCARDS + b"\x11\0\0\x0e\x10")
    agent = Agent(rig, field.table(), mqtt_source("s", ["a/#", "b"]), file_sink("s")).start()
    field.send("b", [1])
    wait_written(agent, "s", 1)
    wait_error(agent, "field", "a/#: this kind of filter is not supported")
    assert field.filters == ["b"]
    assert "keeps our messages for only 1h" in agent.log()


def test_nothing_is_published_above_the_brokers_qos_or_retained_against_its_word(rig):
    cloud = QuirkyBroker(rig, "cloud", limits=ONLY_QOS_0 + NO_RETAIN)
    sinks = mqtt_sink("up", "s"), mqtt_sink("loose", "s", qos=0, retain=True, topic="loose")
    agent, send = feed(rig, cloud.table(status_topic="state"), *sinks)
    send({"n": 0})
    wait_taken(cloud, numbered(1))
    wait_error(agent, "up", "set `qos = 0`")
    wait_error(agent, "loose", "without `retain`")
    assert [(one.topic, one.qos, one.retain) for one in cloud.offered] == [
        ("state", 0, False),
        ("loose", 0, False),
    ]
    assert link(agent, "up")["backlog_rows"] == 1


def test_the_status_message_counts_against_the_receive_maximum(rig):
    cloud = QuirkyBroker(rig, "cloud", limits=b"\x21\0\x03")
    cloud.withheld = []
    agent, send = feed(rig, cloud.table(status_topic="state"), mqtt_sink("up", "s"))
    send(numbered(10))
    wait_counted(agent, "up", "backlog_rows", 10)
    wait_for(lambda: len(cloud.offered) >= 3, "a full window")
    assert len(cloud.offered) == 3
    cloud.release()
    wait_taken(cloud, numbered(10))


@each_refusal
def test_a_refusal_ends_in_a_smaller_batch_or_one_row_set_aside(rig, version, refusal):
    cloud = QuirkyBroker(rig, "cloud", refuse=lambda message: refusal if len(message.payload) > 600 else None)
    small = rule("small", "SELECT n FROM s"), mqtt_sink("other", "small")
    agent, send = feed(rig, cloud.table(version=version), mqtt_sink("up", "s", batch=16), *small)
    rows = numbered(30)
    send([*rows[:12], {"n": -1, "dump": "x" * 600}, *rows[12:]])
    wait_taken(cloud, rows)
    wait_taken(cloud, [*rows[:12], {"n": -1}, *rows[12:]], "small")
    wait_drained(agent)
    assert (link(agent, "up")["set_aside"], link(agent, "other")["set_aside"]) == (1, 0)


@each_refusal
def test_when_all_is_refused_the_rows_are_kept_and_another_sink_goes_on(rig, version, refusal):
    cloud = QuirkyBroker(rig, "cloud", refuse=lambda message: refusal if message.topic == "shut" else None)
    sinks = mqtt_sink("up", "s", topic="shut"), rule("all", "SELECT * FROM s"), mqtt_sink("other", "all")
    agent, send = feed(rig, cloud.table(version=version), *sinks)
    send(numbered(200))
    wait_taken(cloud, numbered(200), "all")
    wait_error(agent, "up", "no row is accepted, so all are kept")
    assert link(agent, "up")["health"]["state"] == "down"
    cloud.refuse = lambda message: None
    wait_drained(agent)
    lost = link(agent, "up")["set_aside"]
    assert lost <= 1 and cloud.rows() == numbered(200)[lost:]


def test_a_denial_by_disconnect_keeps_its_rows_while_other_topics_flow(rig):
    denial = Refusal("disconnect", 0x87)
    cloud = QuirkyBroker(rig, "cloud", refuse=lambda message: denial if message.topic == "shut" else None)
    agent, send = feed(rig, cloud.table(), mqtt_sink("up", "s", topic="{values.to}"))
    rows = [{"n": n, "to": "open" if n % 2 else "shut"} for n in range(20)]
    send(rows)
    wait_taken(cloud, rows[1::2])
    cloud.refuse = lambda message: None
    wait_taken(cloud, rows)
    wait_drained(agent)
    assert link(agent, "up")["set_aside"] == 0


def test_a_broker_that_drops_every_other_connection_costs_no_row(rig):
    cloud = QuirkyBroker(rig, "cloud")
    cloud.refuse = lambda message: Refusal("hang up") if len(cloud.offered) % 2 else None
    agent, send = feed(rig, cloud.table(), mqtt_sink("up", "s"))
    send(numbered(4))
    wait_taken(cloud, numbered(4))
    assert link(agent, "up")["set_aside"] == 0


def test_a_broker_that_never_acknowledges_stays_down_through_reconnects(rig):
    cloud = QuirkyBroker(rig, "cloud", refuse=lambda message: Refusal("ignore"))
    agent, send = feed(rig, cloud.table(keep_alive="1s"), mqtt_sink("up", "s"))
    send(numbered(3))
    wait_for(lambda: cloud.connections >= 3, "two reconnects")
    status = link(agent, "up")
    assert (status["health"]["state"], status["counters"]["outages"]) == ("down", 1)
    cloud.refuse = lambda message: None
    wait_taken(cloud, numbered(3))
    wait_drained(agent)
