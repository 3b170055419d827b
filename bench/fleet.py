"""A thousand agents on one broker: a push to all, an outage, and what an idle one costs."""

import json
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness import Figure, peak_rss_mib, progress, wait_until, weir
from jobs import Row, WrongOutput
from peers import HOST, Process, Publisher, Site

GATEWAYS = 1000
OUTAGE_SECONDS = 60
TRIAL_SECONDS = 60
# The period of both the keep-alive and the status.
IDLE_SECONDS = 60
# IPv4, and TCP with timestamps.
HEADER_BYTES = 52
PATIENCE_SECONDS = 300
# Each real gateway has a disk of its own, and a thousand of them must not queue for one.
MEMORY_DISK = "/dev/shm"

CONFIG = """
agent = {{ id = "gw{{vars.number}}", state_dir = "state", listen = "" }}
remote = {{ broker = "cloud", key_file = "{key}", group = "all", trial = "{trial}s" }}
broker.field.url = "mqtt://{host}:{field}"
broker.cloud.url = "mqtt://{host}:{cloud}"
source.sensors = {{ type = "mqtt", broker = "field", topic = "sensors/#" }}
rule.rare.sql = "SELECT n FROM sensors WHERE n < 0"
sink.rare = {{ type = "mqtt", broker = "cloud", from = "rare" }}
"""
BUNDLE = """
rule.totals.sql = "SELECT var('number') AS number, acc_sum(n) AS total FROM sensors"
sink.totals = { type = "mqtt", broker = "cloud", from = "totals", topic = "totals/{gateway}" }
sink.health = { type = "mqtt", broker = "cloud", from = "weir_status" }
"""


class Fleet(Site):
    """The field broker stands for those of all sites, so one message reaches every gateway."""

    def __enter__(self) -> "Fleet":
        self.homes = Path(self.enter_context(tempfile.TemporaryDirectory(dir=MEMORY_DISK)))
        self.agents: list[Process] = []
        return self

    def start(self) -> None:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self.field = self.add_broker("field")
        # Started by root, it would otherwise become a user who cannot write its file.
        kept = ["user root", "persistence true", f"persistence_location {self.dir}/"]
        self.cloud = self.add_broker("cloud", *kept, "max_inflight_messages 0", "log_type notice")
        subprocess.run([weir(), "fleet", "keygen", self.dir / "fleet"], capture_output=True, check=True)
        key = self.dir / "fleet.pub"
        config = CONFIG.format(key=key, trial=TRIAL_SECONDS, host=HOST, field=self.field, cloud=self.cloud)
        for number in range(GATEWAYS):
            home = self.homes / str(number)
            home.mkdir()
            (home / "weir.toml").write_text(config)
            (home / "vars.toml").write_text(f"number = {number}")
            # A broker that had to take turns with a thousand agents would be the only thing measured.
            command: list[str | Path] = ["nice", "-n", "19", weir(), "run", "--config", home / "weir.toml"]
            self.agents.append(self.spawn("weir", *command))

    def command(self, *words: str | Path) -> bytes:
        broker = f"mqtt://{HOST}:{self.cloud}"
        done = subprocess.run([weir(), "fleet", *words, "--broker", broker], capture_output=True)
        if done.returncode:
            raise WrongOutput(done.stderr.decode()[-1000:])
        return done.stdout

    def wait_until_all_report(self, **columns: object) -> None:
        def have_reported() -> bool:
            entries = json.loads(self.command("status", "--json"))
            well = [one for one in entries if one["online"] and one["health"] != "error"]
            return sum(columns.items() <= one.items() for one in well) == GATEWAYS

        wait_until(have_reported, f"{GATEWAYS} reports with {columns}", PATIENCE_SECONDS)

    def push_bundle(self) -> None:
        (self.dir / "bundle").mkdir()
        (self.dir / "bundle/main.toml").write_text(BUNDLE)
        key = self.dir / "fleet.key"
        wait = f"{TRIAL_SECONDS + PATIENCE_SECONDS}s"
        self.command("push", self.dir / "bundle", "--key", key, "--group", "all", "--wait", wait)

    def idle_bytes_a_day(self) -> float:
        """Of one gateway, both ways, from the kernel's counts for the connections to the cloud."""

        def so_far() -> int:
            listed = subprocess.check_output(["ss", "-tinH", "dst", f"{HOST}:{self.cloud}"], text=True)
            payload = sum(map(int, re.findall(r"\bbytes_(?:sent|received):(\d+)", listed)))
            return payload + HEADER_BYTES * sum(map(int, re.findall(r"\bsegs_(?:in|out):(\d+)", listed)))

        # The last reports of a change of health must be out of the way.
        time.sleep(10)
        before = so_far()
        time.sleep(IDLE_SECONDS)
        return (so_far() - before) / GATEWAYS * 86_400 / IDLE_SECONDS

    def busiest_second(self, log_start: int) -> int:
        """The most connections that gateways have made in one second, in the cloud's log from there on."""
        seconds = re.findall(
            r"^(\d+): New client connected .* as weir-gw", self.log("cloud")[log_start:], re.M
        )
        if len(seconds) < GATEWAYS:
            raise WrongOutput(f"the broker logged only {len(seconds)} connections")
        return max(Counter(seconds).values())


class Totals:
    """The rows that have reached the cloud, each checked against the sum that it must hold."""

    def __init__(self, fleet: Fleet) -> None:
        options = ["-q", "1", "-c", "-i", "office", "-F", "%U %p"]
        self.process = fleet.subscribe("totals", fleet.cloud, "totals/#", *options)
        fleet.wait_logged("cloud", " totals/#\n")
        self.file = fleet.enter_context(open(fleet.dir / "totals.log"))
        self.unfinished = ""
        self.arrivals: dict[tuple[str, int], float] = {}

    def count(self) -> int:
        *lines, self.unfinished = (self.unfinished + self.file.read()).split("\n")
        for line in lines:
            at, payload = line.split(" ", 1)
            row: Row = json.loads(payload)
            right = {"number": int(row["gateway"][2:]), "total": row["seq"] * (row["seq"] + 1) // 2}
            if row["values"] != right:
                raise WrongOutput(f"{row} should hold {right}")
            self.arrivals.setdefault((row["gateway"], row["seq"]), float(at))
        return len(self.arrivals)


def share_of_memory_mib(pid: int) -> float:
    """Its own pages, and its share of those that all agents map."""
    found = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    return int(found[0]) / 1024


def crowd() -> Iterator[Figure]:
    """1,000 agents on one broker: a push, an outage of a minute, and idle traffic"""
    with Fleet() as fleet:
        fleet.start()
        fleet.wait_until_all_report()
        fleet.wait_logged("field", " sensors/#\n", GATEWAYS)
        publisher = Publisher(fleet, qos=1)
        readings = publisher.packets(("all", f'{{"n": {n}}}') for n in range(OUTAGE_SECONDS + 2))
        # A source that has been silent since the start would change the health.
        publisher.send([readings.pop(0)])
        progress(f"  all {GATEWAYS} report")
        quiet_bytes = fleet.idle_bytes_a_day()

        log_start = len(fleet.log("cloud"))
        pushed_at = time.monotonic()
        fleet.push_bundle()
        push_seconds = time.monotonic() - pushed_at
        fleet.wait_until_all_report(state="applied")
        measured = f"all applied after {push_seconds:.0f} s, of which the trial is {TRIAL_SECONDS}"
        busiest = fleet.busiest_second(log_start)
        measured += f"; at most {busiest} connections in a second"
        yield Figure("A push to 1,000 gateways", measured, "all; 200", busiest <= GATEWAYS / 5)

        totals = Totals(fleet)
        publisher.send([readings.pop(0)])
        wait_until(lambda: totals.count() == GATEWAYS, "each gateway's first row", PATIENCE_SECONDS)
        fleet.brokers["cloud"].terminate()
        fleet.brokers["cloud"].wait()
        log_start = len(fleet.log("cloud"))
        for reading in readings:
            publisher.send([reading])
            time.sleep(1)
        back_at = time.time()
        fleet.start_broker("cloud")
        rows = GATEWAYS * (OUTAGE_SECONDS + 1)
        wait_until(lambda: totals.count() == rows, "every row", PATIENCE_SECONDS)
        drain_seconds = max(totals.arrivals.values()) - back_at
        measured = f"all {rows - GATEWAYS:,} rows have arrived {drain_seconds:.0f} s after its return"
        yield Figure("Their broker is away for a minute", measured, "every row", True)
        fleet.wait_until_all_report(state="applied")
        busiest = fleet.busiest_second(log_start)
        measured = f"at most {busiest} in a second, of {2 * GATEWAYS:,}"
        yield Figure("Their connections after it", measured, "200", busiest <= GATEWAYS / 5)

        peaks = [peak_rss_mib(agent.pid) for agent in fleet.agents]
        share = statistics.mean(share_of_memory_mib(agent.pid) for agent in fleet.agents)
        measured = (
            f"peak RSS {statistics.median(peaks):.1f} MiB, at most {max(peaks):.1f}; PSS {share:.1f} MiB"
        )
        yield Figure("Memory of each of them", measured)
        totals.process.kill()
        reporting_bytes = fleet.idle_bytes_a_day()
        measured = (
            f"{quiet_bytes / 1e6:.2f} MB; {reporting_bytes / 1e6:.2f} MB with `weir_status` each minute"
        )
        yield Figure("An idle gateway's day on the wire", measured)
