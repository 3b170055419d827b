"""Variables and the stream `weir_status`, in a running agent."""

from support import Broker, Relay, mqtt_sink, rule, table, values_of
from support.links import feed, file_sink, numbered, wait_written, written


def test_a_variable_is_overridden_keeps_its_type_and_changes_without_a_loss_of_state(rig):
    overrides = rig.dir / "vars.toml"
    overrides.write_text('name = "out"\nnote = "it\'s 1 + 1"\n')
    sql = "SELECT acc_sum(v) AS s, v > var('limit') AS high, var('note') AS note, '{gateway}' AS kept FROM s"
    sink = table("sink.out", type="file", from_="r", path="{vars.name}.jsonl")
    agent, send = feed(rig, table("vars", name="unused", limit=10), rule("r", sql), sink)
    send({"v": 20})
    wait_written(agent, "r", 1)
    overrides.write_text(overrides.read_text() + "limit = 100\n")
    agent.reload()
    agent.wait_logged("reloaded")
    send({"v": 20})
    rest = {"note": "it's 1 + 1", "kept": "{gateway}"}
    assert wait_written(agent, "r", 2) == [{"s": 20, "high": True} | rest, {"s": 40, "high": False} | rest]
    overrides.unlink()
    assert "no variable called `note`" in agent.command("check", status=2).stderr


def test_the_status_stream_tells_of_each_change_of_health_and_of_the_backlog(rig):
    uplink = Relay(rig, Broker(rig, "cloud"))
    cloud = table("broker.cloud", url=uplink.url) + mqtt_sink("up", "s")
    agent, send = feed(rig, cloud, file_sink("weir_status"), status_every="1w")
    first = wait_written(agent, "weir_status", 1)[0]
    assert first["version"] == agent.status()["version"] and first["rss_bytes"] > 1 << 20
    uplink.cut()
    send(*numbered(50))
    broken = wait_written(agent, "weir_status", 1, lambda row: row["health"] == "error")[0]
    assert "sink up" in broken["problems"][0] and broken["config"] == first["config"]
    agent.config.write_text(agent.config.read_text().replace('"1w"', '"1s"'))
    agent.reload()
    wait_written(agent, "weir_status", 1, lambda row: row["backlog_rows"] >= 50 and row["oldest_s"] >= 1)
    uplink.restore()
    agent.wait_for(lambda: values_of(written(agent), "weir_status")[-1]["health"] != "error", "recovery")
    assert values_of(written(agent), "weir_status")[-1]["config"] != first["config"]
