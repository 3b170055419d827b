"""An agent with nothing to do leaves the flash alone. What a busy one writes is in the benchmarks."""

import time

from support import Agent, Broker, mqtt_sink, rule
from support.load import Flood, sensors, sink_status

STEP = "SELECT device, t, t - lag(t) OVER (PARTITION BY device) AS step FROM sensors"


def test_an_idle_agent_writes_nothing(rig):
    field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
    window = rule("mean", "SELECT avg(t) AS t FROM sensors GROUP BY TumblingWindow(ms, 200)")
    tables = sensors(field), cloud.table(), rule("step", STEP), window, mqtt_sink("up", ["step", "mean"])
    agent = Agent(rig, *tables).start()
    field.wait_subscribed("sensors/#")
    Flood(rig, field).send([{"device": "a", "t": 1}])
    agent.wait_for(lambda: sink_status(agent, "up")["sent"] == 2, "both rows to be accepted")

    def last_writes():
        return [(agent.state_dir / name).stat().st_mtime_ns for name in ("weir.redb", "weir.wal")]

    def is_quiet_for_twenty_intervals():
        before = last_writes()
        time.sleep(2)
        return last_writes() == before

    agent.wait_for(is_quiet_for_twenty_intervals, "the writes to end", seconds=20)
