"""Alarms in a running agent: timers through stops and crashes, and what shows them."""

import time
import urllib.request

from support import HOST, Agent, free_port, mqtt_source, table
from support.browser import Browser
from support.links import feed, file_sink, wait_written, written


def warm(wait):
    return table("alarm.warm", from_="s", by="id", when="c > 8", for_=wait, columns=["c"])


def alarm_status(agent):
    return agent.status()["alarms"][0]


def test_an_active_alarm_shows_in_the_status_the_metrics_and_the_page(rig):
    listen = f"{HOST}:{free_port()}"
    agent, send = feed(rig, warm("200ms"), file_sink("warm"), listen=listen)
    key = '<b>"cellar"</b>'
    send({"id": key, "c": 9}, {"id": "hall", "c": 4})
    (raised,) = wait_written(agent, "warm", 1)
    assert raised == {"id": key, "alarm": "warm", "active": True, "since": raised["since"], "c": 9}
    keys = [{"key": {"id": key}, "since_at": raised["since"]}]
    assert alarm_status(agent) == {"name": "warm", "active": 1, "waiting": 0, "keys": keys}
    assert f"id={key}" in agent.command("status").stdout

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{listen}/metrics", timeout=60) as response:
        metrics = response.read().decode()
    assert 'weir_alarm_active{alarm="warm"} 1\n' in metrics
    assert 'weir_alarm_since_timestamp_seconds{alarm="warm",key="id=<b>\\"cellar\\"</b>"}' in metrics

    browser = Browser(rig)
    browser.open(f"http://{listen}/")
    browser.wait_text("#alarms", f"id = {key}")
    send({"id": key, "c": 4})
    browser.wait_text("#alarms", "Clear:")
    assert "ACTIVE ALARM" not in agent.command("status").stdout
    assert not browser.errors()


def test_a_wait_keeps_the_time_before_a_stop_and_an_active_alarm_outlives_a_crash(rig):
    agent, send = feed(rig, warm("1h"), file_sink("warm"))
    send({"id": "a", "c": 9})
    agent.wait_for(lambda: alarm_status(agent)["waiting"], "the wait to start")
    time.sleep(2)
    agent.stop()
    stopped_ms = time.time() * 1000
    # All of the shortened wait was served while the agent sat idle, so it is over at the start.
    agent.configure(*agent.config.read_text().replace('"1h"', '"2s"').split("\n\n")[1:])
    agent.start()
    assert alarm_status(agent)["active"] == 1
    (raised,) = wait_written(agent, "warm", 1)
    assert raised["since"] < stopped_ms <= written(agent)[0]["ts"]

    agent.kill()
    agent.start()
    assert alarm_status(agent)["active"] == 1
    send({"id": "a", "c": 10}, {"id": "a", "c": 4})
    (cleared,) = wait_written(agent, "warm", 1, lambda row: not row["active"])
    assert cleared["since"] == raised["since"]
    assert {envelope["seq"] for envelope in written(agent)} == {1, 2}


def test_a_key_that_looks_like_a_path_gets_a_warning(rig):
    tables = table("broker.field", url="mqtt://127.0.0.1:1"), mqtt_source("s", "s")
    agent = Agent(rig, *tables, table("alarm.warm", from_="s", by="probe.id", when="c > 8"))
    assert "`probe.id` is the name of one column here, and no path" in agent.command("check").stderr
