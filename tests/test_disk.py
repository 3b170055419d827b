"""A full outbox, a full disk, an unreadable store and a second agent."""

import os
import re
import sys
from pathlib import Path

import pytest

from support import Agent, Broker, Client, Relay, from_lines, mqtt_sink, rule, table, values_of, wait_for
from support.load import Flood, assert_within_ceiling, sensors, sink_status, stream_status

MIB = 1 << 20


def padded(numbers, size=1000):
    return [{"n": number, "pad": "x" * size} for number in numbers]


class Plant:
    """An agent that forwards `sensors` over an uplink that starts dead."""

    def __init__(self, rig, *tables, **settings):
        self.field, cloud = Broker(rig, "field"), Broker(rig, "cloud")
        self.uplink, self.receiver = Relay(rig, cloud), Client(rig, cloud, "#")
        self.uplink.cut()
        tables = (sensors(self.field), cloud.table(url=self.uplink.url), *tables)
        self.agent = Agent(rig, *tables, mqtt_sink("up", "sensors", batch=100), **settings).start()
        self.field.wait_subscribed("sensors/#")
        self.flood = Flood(rig, self.field)

    def wait_queued_or_dropped(self, count):
        def settled():
            sink = sink_status(self.agent, "up")
            return sink["backlog_rows"] + sink["dropped"] == count and sink

        return self.agent.wait_for(settled, f"{count} rows to be committed")

    def drain(self, last):
        """The numbers that arrive once the uplink works, each of which must equal its row's seq."""
        self.uplink.restore()
        arrived = self.receiver.envelopes
        self.agent.wait_for(lambda: arrived() and arrived()[-1]["values"]["n"] == last, "the backlog")
        assert all(envelope["seq"] == envelope["values"]["n"] for envelope in arrived())
        return list(dict.fromkeys(envelope["seq"] for envelope in arrived()))


def test_a_full_outbox_drops_and_counts_the_oldest_rows_of_the_dead_sink_alone(rig):
    near = table("sink.near", type="file", from_="counted", path=rig.dir / "near.jsonl")
    plant = Plant(rig, rule("counted", "SELECT n FROM sensors"), near, outbox="1MiB")
    plant.flood.send(padded(range(1, 3001)))
    sink = plant.wait_queued_or_dropped(3000)
    assert 1900 < sink["dropped"] < 2600
    assert sink["backlog_bytes"] <= MIB
    assert "sink up: the outbox is full" in plant.agent.log()
    assert plant.drain(3000) == list(range(sink["dropped"] + 1, 3001))
    plant.agent.stop()
    assert len(values_of(from_lines((rig.dir / "near.jsonl").read_text()), "counted")) == 3000


def test_a_large_backlog_drains_in_order_beside_new_input_and_its_space_comes_back(rig):
    plant = Plant(rig)
    store = plant.agent.state_dir / "weir.redb"
    plant.flood.send(padded(range(1, 20_001), size=2000))
    assert plant.wait_queued_or_dropped(20_000)["dropped"] == 0
    assert store.stat().st_size > 40_000_000
    plant.agent.kill()
    plant.agent.start()
    plant.flood.send_in_background(padded(range(20_001, 20_301)), 100)
    assert plant.drain(20_300) == list(range(1, 20_301))
    plant.agent.wait_for(lambda: store.stat().st_size < 8 * MIB, "the file to shrink")
    assert_within_ceiling(plant.agent)


def test_the_space_of_a_backlog_comes_back_after_its_cap_is_lowered(rig):
    plant = Plant(rig)
    plant.flood.send(padded(range(1, 10_001), size=2000))
    plant.wait_queued_or_dropped(10_000)
    plant.agent.stop()
    plant.agent.config.write_text(
        plant.agent.config.read_text().replace("[agent]", '[agent]\noutbox = "3MiB"')
    )
    plant.agent.start().wait_logged("the outbox is full")
    plant.agent.stop()
    plant.agent.start()
    plant.drain(10_000)
    store = plant.agent.state_dir / "weir.redb"
    plant.agent.wait_for(lambda: store.stat().st_size < 8 * MIB, "the file to shrink")


class SmallDisk:
    """A tmpfs in a mount namespace of its own, which outlives the agents that run in it."""

    def __init__(self, rig, size="64m"):
        """The default is so much more than any test stores that only `fill` makes it tight."""
        self.path = rig.dir / "small"
        self.path.mkdir()
        script = 'mount -t tmpfs -o size="$1" small "$2" && touch "$2/mounted" && exec "$3" -c "$4"'
        pause = "import signal; signal.pause()"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", size, self.path]
        keeper = rig.spawn("mount", [*command, sys.executable, pause])
        self.inside = Path(f"/proc/{keeper.pid}/root{self.path}")
        wait_for((self.inside / "mounted").exists, "the tmpfs; this needs user namespaces")

    def fill(self):
        with open(self.inside / "filler", "ab", buffering=0) as filler, pytest.raises(OSError, match="space"):
            while True:
                filler.write(bytes(4096))

    def empty(self):
        (self.inside / "filler").unlink()


def test_a_disk_smaller_than_the_outbox_drops_the_oldest_rows_and_goes_on(rig):
    plant = Plant(rig, state_dir=SmallDisk(rig, "8m").inside / "state")
    plant.flood.send(padded(range(1, 12_001)))
    sink = plant.wait_queued_or_dropped(12_000)
    assert sink["backlog_rows"] > 2000
    assert "the disk is nearly full" in plant.agent.log()
    assert plant.drain(12_000) == list(range(sink["dropped"] + 1, 12_001))


def test_a_disk_filled_by_others_costs_no_message_and_counts_none_twice(rig):
    disk = SmallDisk(rig)
    large_state = rule("held", "SELECT cardinality(acc_collect(pad)) FROM sensors", memory="4MiB")
    total = rule("total", "SELECT acc_count(n) AS total FROM sensors WHERE n = 3000")
    plant = Plant(rig, large_state, total, mqtt_sink("totals", "total"), state_dir=disk.inside / "state")
    agent = plant.agent
    plant.flood.send(padded(range(1, 101)))
    plant.wait_queued_or_dropped(100)
    disk.fill()
    plant.flood.send(padded(range(101, 3001)))
    agent.wait_for(lambda: (agent.status()["store"]["error"] or {}).get("message"), "commits to fail")
    assert "the disk is full" in agent.log()
    assert not (disk.inside / "state/reserve").exists()
    disk.empty()
    plant.uplink.restore()
    assert plant.receiver.wait_rows("total", 1) == [{"total": 3000}]
    agent.wait_for((disk.inside / "state/reserve").exists, "a new reserve")
    assert agent.status()["store"]["error"] is None


def test_a_disk_that_is_full_at_the_start_is_waited_for(rig):
    disk = SmallDisk(rig)
    disk.fill()
    agent = Agent(rig, state_dir=disk.inside / "state").start()
    agent.wait_logged("the disk is full")
    disk.empty()
    assert agent.status()["store"]["error"] is None


def _flip_a_queued_row(data):
    return data.replace(b'"n":150,', b'"n":151,')


@pytest.mark.parametrize(
    "damage",
    [_flip_a_queued_row, lambda data: data[: len(data) // 3], lambda _: b"", lambda _: os.urandom(9000)],
    ids=["altered", "truncated", "emptied", "foreign"],
)
def test_an_unreadable_store_is_kept_aside_and_none_of_it_is_sent(rig, damage):
    plant = Plant(rig)
    agent, store = plant.agent, plant.agent.state_dir / "weir.redb"
    plant.flood.send(padded(range(1, 301)))
    plant.wait_queued_or_dropped(300)
    epoch = agent.status()["epoch"]
    agent.stop()
    damaged = damage(store.read_bytes())
    store.write_bytes(damaged)
    status = agent.start().status()
    assert status["epoch"] != epoch
    assert "weir.redb.damaged-1" in status["store"]["errors"][0]["message"]
    assert status["health"] == "error"
    # Opening it may have marked the header as in use.
    assert store.with_name("weir.redb.damaged-1").read_bytes()[4096:] == damaged[4096:]
    plant.flood.send([{"n": 1}])
    assert plant.drain(1) == [1]


def killed_with_commits_in_its_log(rig):
    """Each of five rows has had a commit of its own."""
    plant = Plant(rig, table("sink.kept", type="history", from_="sensors"))
    for n in range(1, 6):
        plant.flood.send([{"n": n}])
        plant.wait_queued_or_dropped(n)
    epoch = plant.agent.status()["epoch"]
    plant.agent.kill()
    assert b'{"n":5}' not in (plant.agent.state_dir / "weir.redb").read_bytes()
    return plant, epoch


def test_rows_that_are_only_in_the_log_are_in_the_history_of_a_killed_agent_and_are_sent(rig):
    plant, epoch = killed_with_commits_in_its_log(rig)
    assert len(from_lines(plant.agent.command("history", "sensors").stdout)) == 5
    status = plant.agent.start().status()
    assert (status["epoch"], status["store"]["notices"]) == (epoch, [])
    assert plant.drain(5) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "damage",
    [lambda data: bytes(100) + data[100:], lambda data: bytes(len(data)), lambda data: data[:9000], None],
    ids=["altered", "wiped", "truncated", "deleted"],
)
def test_a_store_whose_log_has_lost_commits_is_kept_aside_so_that_no_number_is_used_twice(rig, damage):
    plant, epoch = killed_with_commits_in_its_log(rig)
    log = plant.agent.state_dir / "weir.wal"
    if damage:
        log.write_bytes(damage(log.read_bytes()))
    else:
        log.unlink()
    status = plant.agent.start().status()
    assert status["epoch"] != epoch
    assert "its log" in status["store"]["errors"][0]["message"]
    assert log.with_name("weir.wal.damaged-1").exists() == bool(damage)


def test_damage_that_appears_while_running_starts_a_new_store(rig):
    plant = Plant(rig)
    agent, store = plant.agent, plant.agent.state_dir / "weir.redb"
    plant.flood.send(padded(range(1, 4001)))
    plant.wait_queued_or_dropped(4000)
    with store.open("r+b") as file:
        data = file.read()
        file.seek(0)
        file.write(data.replace(b'"n":900,', b'"n":901,'))
    plant.uplink.restore()
    agent.wait_logged("weir.redb.damaged-1")
    plant.flood.send([{"n": 1}])
    assert max(plant.drain(1)) < 900
    assert stream_status(agent, "sensors")["failed"] == 0
    assert len(plant.receiver.envelopes()) - 1 + sink_status(agent, "up")["dropped"] >= 4000


def overwrite_pages(store, text, change):
    """Changes, under a running agent, the first page of each value that holds `text`."""
    with store.open("r+b") as file:
        data = file.read()
        for found in re.finditer(re.escape(text), data):
            page = data.rindex(b"up\0", 0, found.start()) // 4096 * 4096
            file.seek(page)
            file.write(change(data[page : page + 4096]))


@pytest.mark.parametrize(
    "change", [lambda page: bytes(4096), lambda page: page.replace(b"up\0", b"uq\0")], ids=["zeroed", "key"]
)
def test_damage_that_no_checksum_sees_is_an_error_and_never_a_signal(rig, change):
    plant = Plant(rig)
    agent = plant.agent
    plant.flood.send(padded(range(1, 4001)))
    plant.wait_queued_or_dropped(4000)
    overwrite_pages(agent.state_dir / "weir.redb", b'"n":900,', change)
    plant.uplink.restore()
    wait_for(lambda: agent.process.poll() is not None or "damaged-1" in agent.log(), "the damage to show")
    if agent.process.poll() is not None:
        assert agent.process.returncode == 1
        assert "The next start checks the store" in agent.log()
        agent.start()
    agent.wait_for(lambda: agent.status()["store"]["errors"], "an error")


@pytest.mark.parametrize(("step", "label"), [(-1, "older"), (1, "newer")])
def test_another_redb_format_is_an_error_until_its_file_is_moved_and_is_not_called_damage(rig, step, label):
    events = rig.dir / "events.jsonl"
    agent = Agent(rig, table("sink.events", type="file", from_="weir_events", path=events)).start()
    agent.status()
    agent.stop()
    store = agent.state_dir / "weir.redb"
    data = bytearray(store.read_bytes())
    # Each of redb's two commit slots begins with the file format.
    data[64] += step
    data[192] += step
    store.write_bytes(data)
    assert label in agent.start().status()["store"]["errors"][0]["message"]
    agent.wait_for(lambda: f"weir.redb.{label}-1" in events.read_text(), "an event")
    agent.stop()
    assert agent.start().status()["health"] == "error"
    assert "damaged" not in agent.log()
    store.with_name(f"weir.redb.{label}-1").unlink()
    assert agent.status()["health"] == "ok"


@pytest.mark.parametrize("name", ["weir.redb", "weir.wal"])
def test_a_store_deleted_while_running_is_put_back_and_one_deleted_while_stopped_is_noticed(rig, name):
    plant = Plant(rig)
    agent, store = plant.agent, plant.agent.state_dir / "weir.redb"
    plant.flood.send(padded(range(1, 101)))
    plant.wait_queued_or_dropped(100)
    store.with_name(name).unlink()
    plant.flood.send(padded(range(101, 201)))
    agent.wait_logged("has been put back")
    plant.wait_queued_or_dropped(200)
    agent.kill()
    agent.start()
    assert plant.drain(200) == list(range(1, 201))
    agent.stop()
    store.unlink()
    assert "was deleted" in agent.start().status()["store"]["notices"][0]["message"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_backlog_is_shown_and_sent_from_a_full_disk_and_no_row_is_dropped_once_it_has_room(rig, restarts):
    disk = SmallDisk(rig)
    large_state = rule("held", "SELECT cardinality(acc_collect(pad)) FROM sensors", memory="8MiB")
    plant = Plant(rig, large_state, state_dir=disk.inside / "state", memory="96MiB")
    agent = plant.agent
    plant.flood.send(padded(range(1, 2001)))
    plant.wait_queued_or_dropped(2000)
    disk.fill()
    plant.flood.send(padded(range(2001, 7001)))
    agent.wait_for(lambda: agent.status()["store"]["failed_commits"] > 2, "commits to keep failing")
    if restarts:
        agent.kill()
        disk.fill()
        agent.start()
    before = agent.wait_for(
        lambda: (sink := sink_status(agent, "up"))["backlog_rows"] and sink, "the backlog to show"
    )
    plant.uplink.restore()

    def sent_or_dropped():
        # While the disk is full, the oldest rows may still be dropped to make room.
        return len(plant.receiver.envelopes()) + sink_status(agent, "up")["dropped"] - before["dropped"]

    agent.wait_for(lambda: sent_or_dropped() >= before["backlog_rows"], "the backlog")
    assert len(plant.receiver.envelopes()) > before["backlog_rows"] / 3
    disk.empty()
    dropped = sink_status(agent, "up")["dropped"]
    plant.drain(7000)
    assert sink_status(agent, "up")["dropped"] == dropped


def test_a_second_agent_on_the_directory_is_refused_and_disturbs_nothing(rig):
    agent = Agent(rig).start()
    epoch = agent.status()["epoch"]
    assert "another weir is already running" in agent.command("run", status=1).stderr
    assert agent.status()["epoch"] == epoch
