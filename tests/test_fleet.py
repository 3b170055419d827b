"""Remote config and `weir fleet`, against mosquitto."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import (
    HOST,
    Agent,
    Broker,
    Client,
    ModbusServer,
    Relay,
    free_port,
    mqtt_sink,
    mqtt_source,
    rule,
    table,
    wait_for,
    weir,
)
from support.browser import Browser
from support.certificates import Authority
from support.links import wait_counted

SECRET = "tangerine-41"
COIL = {"off": {"table": "coil", "address": 3}}


def total(tag, term="v"):
    return rule("r_total", f"SELECT acc_sum({term}) AS s, '{tag}' AS tag FROM sensors")


def folder_of(rig, files):
    """`files` is by name, or the text of the only one."""
    folder = Path(tempfile.mkdtemp(dir=rig.dir))
    for name, text in ({"main.toml": files} if isinstance(files, str) else files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


class Office:
    """The operator's key, and the fleet's broker."""

    def __init__(self, rig):
        self.rig, self.cloud = rig, Broker(rig, "cloud")
        weir("fleet", "keygen", rig.dir / "fleet")

    def push(self, files, version, to="--gateway=gw", key="fleet.key", wait=False, broker=None, status=0):
        flags = ["--key", self.rig.dir / key, "--broker", (broker or self.cloud).url, "--version", version]
        flags += ["--wait", "1m"] * wait
        return weir("fleet", "push", folder_of(self.rig, files), to, *flags, status=status).stderr

    def entry(self, name="gw"):
        entries = json.loads(weir("fleet", "status", "--broker", self.cloud.url, "--json").stdout)
        return next((entry for entry in entries if entry["gateway"] == name), {})

    def wait_reported(self, name="gw", **want):
        wait_for(lambda: want.items() <= self.entry(name).items(), lambda: f"{want} in {self.entry(name)}")


class Gateway(Agent):
    """Reaches the fleet's broker through `uplink`. The streams `r_*` come back through its own broker."""

    def __init__(self, rig, office, *tables, name="gw", **remote):
        self.field = Broker(rig, f"field-{name}")
        self.uplink = Relay(rig, office.cloud)
        self.client = Client(rig, self.field, "weir/#")
        self.tables = [
            table("broker.field", url=self.field.url),
            table("broker.cloud", url=self.uplink.url),
            mqtt_source("sensors", "sensors"),
            rule("r_count", "SELECT acc_count(v) AS n FROM sensors"),
            mqtt_sink("back", "r_*", broker="field", max_delay="20ms"),
            *tables,
        ]
        super().__init__(rig, name=name, id=name)
        self.set_remote(**remote)
        self.start()
        self.field.wait_subscribed("sensors")

    def set_remote(self, **keys):
        usual = {"broker": "cloud", "key_file": "fleet.pub", "group": "north", "trial": "1s"}
        self.configure(*self.tables, table("remote", **(usual | keys)))

    def reload_with(self, **remote):
        done = self.status()["config"]["reloads"]
        self.set_remote(**remote)
        self.reload()
        self.wait_for(lambda: self.status()["config"]["reloads"] > done, "the reload")

    def wait_remote(self, **want):
        def remote():
            return self.status()["remote"]

        self.wait_for(lambda: want.items() <= remote().items(), lambda: f"{want} in {remote()}")
        return remote()

    def answer(self, stream="r_total", v=1):
        count = len(self.client.rows(stream))
        self.client.publish("sensors", {"v": v})
        return self.client.wait_rows(stream, count + 1)[-1]


@pytest.fixture
def office(rig):
    return Office(rig)


def test_the_page_shows_the_bundle_in_force_and_leads_to_why_another_was_refused(rig, office):
    gateway, address = Gateway(rig, office), f"{HOST}:{free_port()}"
    gateway.settings["listen"] = address
    gateway.reload_with()
    gateway.wait_logged(address)
    office.push(total("a"), 5, wait=True)
    office.push(rule("r_total", "SELECT v FROM nowhere"), 6)
    browser = Browser(rig)
    browser.open(f"http://{address}/")
    browser.wait_text("#gateway", "version in force5")
    browser.wait_text("#problems a", "remote config")
    browser.run("document.querySelector('#problems a').click()")
    browser.wait_text("#detail .aside", "version 6: refused")
    browser.wait_text("#detail .incident", "main.toml")


def test_a_group_takes_one_bundle_with_its_map_its_table_and_each_gateways_variables(rig, office):
    plc = ModbusServer(rig, units=(1, 7))
    plc.units[1].holding[0], plc.units[7].holding[0] = 10, 70
    bus = table("bus.plc", url=plc.url)
    first = Gateway(rig, office, bus, name="first")
    office.wait_reported("first", online=True)
    # The first has read its config, so only the second gets this.
    (rig.dir / "vars.toml").write_text("unit = 7")
    second = Gateway(rig, office, bus, name="second")
    office.wait_reported("second", online=True, version=None)
    sql = "SELECT n.name, var('unit') AS unit FROM meter AS m JOIN names AS n ON n.level = m.level"
    files = {
        "main.toml": table("vars", unit=1)
        + table("source.meter", type="modbus", bus="plc", unit="{vars.unit}", every="1s", map="maps/m.csv")
        + table("table.names", file="./names.csv", key="level")
        + rule("r_named", sql),
        "maps/m.csv": "name,table,address,type\nlevel,holding,0,u16\n",
        "names.csv": "level;name\r\n10;low\r\n70;high\r\n",
    }
    assert "applied on 2 of 2 gateways" in office.push(files, 5, to="--group=north", wait=True)
    assert first.client.wait_rows("r_named", 1)[0] == {"name": "low", "unit": 1}
    assert second.client.wait_rows("r_named", 1)[0] == {"name": "high", "unit": 7}
    lines = weir("fleet", "status", "--broker", office.cloud.url).stdout.splitlines()
    assert [line.split()[:3] + line.split()[4:] for line in lines[1:]] == [
        [name, "north", "yes", "5", "5", "applied"] for name in ("first", "second")
    ]


def test_an_applied_bundle_runs_without_the_network_and_is_known_to_the_commands(rig, office):
    gateway = Gateway(rig, office, rule("r_status", "SELECT remote_version FROM weir_status"))
    office.push(total("one"), 10, wait=True)
    assert gateway.answer() == {"s": 1, "tag": "one"}
    gateway.kill()
    office.wait_reported(online=False, version=10, state="applied")
    assert json.loads(gateway.command("check", "--json").stdout)["remote_version"] == 10
    (rig.dir / "in.jsonl").write_text('{"v":4,"ts":1000}\n')
    replayed = gateway.command("replay", "--input=sensors=in.jsonl", "--time-field=ts", cwd=rig.dir)
    assert '"tag":"one"' in replayed.stdout
    gateway.uplink.cut()
    gateway.start()
    assert gateway.answer() == {"s": 2, "tag": "one"}
    wait_for(lambda: {"remote_version": 10} in gateway.client.rows("r_status"), "the version in weir_status")
    assert "version 10 is applied" in gateway.command("status").stdout


def test_a_refused_bundle_changes_nothing_and_names_its_line(rig, office):
    gateway = Gateway(rig, office)
    office.push(total("one"), 1, wait=True)
    assert gateway.answer() == {"s": 1, "tag": "one"}
    broken = {"main.toml": total("two"), "more.toml": "\n\n" + rule("more", "SELECT v FROM nowhere")}
    assert "gw: refused: bundle:more.toml:4:" in office.push(broken, 2, wait=True, status=1)
    assert gateway.answer() == {"s": 2, "tag": "one"}
    gateway.wait_remote(version=2, state="refused", running_version=1)
    assert "refused" in [problem["cause"] for problem in gateway.status()["problems"]]
    assert "push a higher one" in office.push(total("two"), 2, wait=True, status=1)


def test_a_crash_on_trial_gives_the_totals_back_and_a_clean_stop_goes_on_with_it(rig, office):
    gateway = Gateway(rig, office)
    office.push(total("one"), 1, wait=True)
    assert gateway.answer(v=5) == {"s": 5, "tag": "one"}
    gateway.reload_with(trial="1h")
    office.push(total("two", "v * 100"), 2)
    gateway.wait_remote(version=2, state="trial")
    assert gateway.answer() == {"s": 100, "tag": "two"}
    gateway.stop()
    gateway.start()
    assert gateway.answer() == {"s": 200, "tag": "two"}
    gateway.kill()
    gateway.start()
    office.wait_reported(online=True, version=2, state="reverted", running_version=1)
    assert gateway.answer() == {"s": 6, "tag": "one"}
    assert gateway.client.wait_rows("r_count", 4) == [{"n": n} for n in (1, 2, 3, 4)]


@pytest.mark.parametrize("lost", ["broker", "bus"])
def test_a_trial_that_ends_with_a_link_lost_is_reverted(rig, office, lost):
    plc = ModbusServer(rig)
    plc.units[1].coils[3] = True
    line = Relay(rig, plc)
    meter = table("source.r_meter", type="modbus", bus="plc", unit=1, every="100ms", fields=COIL)
    gateway = Gateway(rig, office, table("bus.plc", url=line.url, timeout="30s"), meter, trial="1h")
    gateway.client.wait_rows("r_meter", 1)
    office.push(total("one"), 1)
    gateway.wait_remote(state="trial")
    {"broker": gateway.uplink, "bus": line}[lost].cut()
    # A clean stop begins the trial again, so it ends only after the loss.
    gateway.stop()
    gateway.set_remote(trial="8s")
    gateway.start()
    remote = gateway.wait_remote(version=1, state="reverted", running_version=None)
    assert {"broker": "the broker was down", "bus": "was up before the trial"}[lost] in remote["error"]


def test_a_bundle_may_not_lower_a_cap_so_far_that_keys_are_evicted(rig, office):
    def sums(memory):
        return rule("r_sums", "SELECT acc_sum(v) OVER (PARTITION BY d) AS total FROM sensors", memory=memory)

    gateway = Gateway(rig, office)
    office.push(sums("1MiB"), 1, wait=True)
    gateway.client.publish("sensors", [{"d": d, "v": 1} for d in range(300)])
    gateway.client.wait_rows("r_sums", 300)
    assert "may lose some of it" in office.push(sums("8KiB"), 2, wait=True, status=1)
    office.push(sums("512KiB"), 3, wait=True)


def test_messages_that_are_not_signed_for_this_gateway_are_counted_and_use_up_no_version(rig, office):
    gateway, aside = Gateway(rig, office), Broker(rig, "aside")
    copies, cloud = Client(rig, aside, "weir/fleet/config/#"), Client(rig, office.cloud)
    weir("fleet", "keygen", rig.dir / "other")
    office.push(total("one"), 10, wait=True)

    def message(version, **options):
        count = len(copies.messages)
        office.push(total("two"), version, broker=aside, **options)
        return wait_for(lambda: copies.messages[count:], "the bundle")[0].payload

    good = message(20)
    bad = [
        message(30, key="other.key"),
        message(31, to="--gateway=next-door"),
        message(32, to="--group=gw"),
        good.replace(b"two", b"six"),
        good[:-1],
        bytes(3 << 20),
    ]
    cloud.publish("weir/fleet/config/gateway/gw", message(9), b"", *bad)
    assert wait_counted(gateway, "cloud", "bundles_ignored", len(bad)) == len(bad)
    assert gateway.answer() == {"s": 1, "tag": "one"}
    cloud.publish("weir/fleet/config/gateway/gw", good)
    gateway.wait_remote(version=20, state="applied")


def test_a_new_key_starts_the_versions_again_and_the_local_config_wins_over_a_bundle(rig, office):
    gateway = Gateway(rig, office)
    office.push(total("one"), 99, wait=True)
    weir("fleet", "keygen", rig.dir / "next")
    gateway.reload_with(key_file="next.pub")
    assert gateway.answer() == {"s": 1, "tag": "one"}
    office.wait_reported(version=None, running_version=99)
    assert "trusts another key" in office.push(total("two"), 100, wait=True, status=1)
    office.push(total("one"), 1, key="next.key", wait=True)
    gateway.tables.append(total("local"))
    gateway.reload_with(key_file="next.pub")
    assert gateway.answer()["tag"] == "local"
    office.wait_reported(state="refused", running_version=None, health="error")


def test_a_damaged_record_is_kept_aside_and_the_retained_bundle_comes_back_with_its_totals(rig, office):
    gateway = Gateway(rig, office)
    office.push(total("one"), 1, wait=True)
    assert gateway.answer() == {"s": 1, "tag": "one"}
    gateway.stop()
    record = gateway.state_dir / "remote"
    record.write_bytes(record.read_bytes().replace(b"one", b"six"))
    gateway.start()
    gateway.wait_remote(version=1, state="applied")
    assert gateway.answer() == {"s": 2, "tag": "one"}
    assert "unreadable-remote" in str(gateway.status()["problems"])


def test_bundles_are_kept_in_systemds_state_directory_and_nothing_is_written_beside_the_config(rig, office):
    etc, state = rig.dir / "etc", rig.dir / "var"
    etc.mkdir()
    (rig.dir / "fleet.pub").rename(etc / "fleet.pub")
    remote = table("remote", broker="cloud", key_file="fleet.pub", trial="1s")
    agent = Agent(rig, state_dir=None)
    agent.config = etc / "weir.toml"
    agent.configure(office.cloud.table(), remote)
    before = {path: path.stat().st_mtime_ns for path in (etc, *etc.iterdir())}
    agent.start(cwd=etc, env=os.environ | {"STATE_DIRECTORY": str(state)})
    office.push(rule("events", "SELECT kind FROM weir_events"), 1, wait=True)
    assert b"weir_events" in (state / "remote").read_bytes()
    assert {path: path.stat().st_mtime_ns for path in (etc, *etc.iterdir())} == before


def meter(**keys):
    return table("source.m", type="modbus", every="1s", **({"bus": "plc", "unit": 1} | keys))


SHED = rule("shed", "SELECT true AS off FROM sensors")
FORBIDDEN = {
    "[agent]": (table("agent", outbox="1GiB"), None),
    "[remote]": (table("remote", allow="bus"), None),
    "define a broker": (table("broker.b", url="mqtt://localhost"), None),
    "type `http`": (table("sink.k", type="http", from_="sensors", url="http://localhost/"), None),
    "type `file`": (table("sink.k", type="file", from_="sensors", path="copy"), None),
    "no CSV file `prices.csv`": (table("table.t", file="prices.csv", key="hour"), None),
    "no CSV file `../prices.csv`": (meter(map="../prices.csv"), None),
    "no CSV file `/dev/null`": (meter(unit=None, units="/dev/null", fields=COIL), None),
    "set `host`": (table("vars", host="elsewhere"), None),
    "keep less of `sensors`": (table("sink.k", type="history", from_="sensors", keep=1), None),
    "another `partition`": (table("sink.k", type="history", from_="sensors", keep=1, partition="900d"), None),
    "or not overlap it": (mqtt_source("all", "#"), None),
    "define a bus": (table("bus.b", url="tcp://localhost:1"), "bus"),
    "give a unit a `url`": (
        {"a.toml": meter(unit=None, units="u.csv", fields=COIL), "u.csv": "device,unit,url\na,1,tcp://b\n"},
        "bus",
    ),
    "define a Modbus sink": (
        SHED + table("sink.k", type="modbus", bus="plc", unit=2, from_="shed", fields=COIL),
        "write",
    ),
    "feed a Modbus sink, as `order_far`": (SHED.replace("shed", "order_far"), "write"),
    "feed a Modbus sink, as `set_far`": (SHED.replace("shed", "set_far"), "write"),
    "publish to any broker but": (mqtt_sink("k", "sensors", broker="field"), "write"),
}


@pytest.mark.parametrize("words", FORBIDDEN)
def test_a_bundle_is_confined_unless_allow_widens_that(rig, words):
    weir("fleet", "keygen", rig.dir / "fleet")
    (rig.dir / "prices.csv").write_text("hour,price\n1,2\n")
    local = [
        table("vars", host="localhost"),
        table("broker.cloud", url="mqtt://{vars.host}"),
        table("broker.field", url="mqtt://localhost:1884"),
        table("bus.plc", url="tcp://localhost"),
        mqtt_source("sensors", "sensors"),
        table("sink.kept", type="history", from_="sensor*"),
        rule("set_local", "SELECT off FROM sensors"),
        table("table.wanted", from_="set_*"),
        rule("order_local", "SELECT w.off FROM sensors AS s JOIN wanted AS w ON true"),
        table("sink.relay", type="modbus", bus="plc", unit=1, from_="order_*", fields=COIL),
    ]
    files, right = FORBIDDEN[words]

    def check(rights, status):
        agent = Agent(rig, *local, table("remote", broker="cloud", key_file="fleet.pub", allow=rights))
        return agent.command("check", "--bundle", folder_of(rig, files), status=status).stderr

    assert words in check([other for other in ("bus", "write") if other != right], 2)
    if right:
        check([right], 0)


def test_a_report_quotes_no_local_value(rig, office):
    (rig.dir / "vars.toml").write_text(f'token = "{SECRET}"')
    (rig.dir / "prices.csv").write_text(f"hour,{SECRET}\n1,2\n")
    local = table("table.prices", file="prices.csv", key="hour") + mqtt_source("own", f"{SECRET}/#", "cloud")
    gateway = Gateway(rig, office, local)
    reports = Client(rig, office.cloud, "weir/fleet/state/#")
    bundles = [
        rule("r", "SELECT v FROM sensors", memory="{vars.token}"),
        mqtt_sink("k", "{vars.token}"),
        mqtt_sink("k", "sensors", topic="{values.v}/a"),
        rule("r", "SELECT p.price FROM sensors AS s JOIN prices AS p ON p.hour = s.v"),
    ]
    for version, text in enumerate(bundles, 1):
        assert "refused: bundle:main.toml:" in office.push(text, version, wait=True, status=1)
    assert SECRET in gateway.log()
    assert reports.messages and not any(SECRET.encode() in message.payload for message in reports.messages)


def test_bundles_past_a_limit_are_refused_within_the_ceiling(rig, office):
    gateway = Gateway(rig, office, table("bus.plc", url=ModbusServer(rig).url))
    parts = json.loads(gateway.command("check", "--json").stdout)["memory_parts"]
    needed = sum(part["bytes"] for part in parts if part["name"] != "room for a bundle")
    gateway.settings["memory"] = needed + (4 << 20)
    gateway.reload_with()
    wide = json.dumps({f"c{n}": 1 for n in range(2000)} | {"k": -1})
    # Each of its short rows takes as much room in a table as the first.
    sparse = "\n".join([wide, *(f'{{"k":{n},"c1999":1}}' for n in range(20_000))])
    fields = "name,table,address,type\n" + "".join(f"f{n},holding,{n},u16\n" for n in range(2000))
    ring = {"value_column": "v", "time": "1m"}
    bundles = {
        "lists": "vars.a = [" + "[]," * 300_000 + "]",
        "a table": {"a.toml": table("table.t", file="t.csv", key="k", memory="1GiB"), "t.csv": sparse},
        "maps": {
            "a.toml": "".join(meter(map="m.csv").replace("source.m", f"source.m{n}") for n in range(100)),
            "m.csv": fields,
        },
        "a heading": {"a.toml": table("table.t", file="t.csv", key="k"), "t.csv": "k" + "," * 100_000},
        "dense SQL": "".join(rule(f"r{n}", f"SELECT {'a+' * 50}a AS x FROM sensors") for n in range(600)),
        "patterns": "".join(
            mqtt_source(f"s{n}", f"{n}") + table("[rollup]", from_="s*", target=f"{{stream}}_{n}", **ring)
            for n in range(200)
        ),
        "a rule": rule("r", "SELECT lag(v) OVER (PARTITION BY k) AS l FROM sensors", memory="1GiB"),
    }
    for version, (what, files) in enumerate(bundles.items(), 1):
        assert "`memory`" in office.push(files, version, wait=True, status=1), what
    assert gateway.peak_rss_bytes() <= gateway.settings["memory"]
    filters = mqtt_source("many", [f"{n}" for n in range(2000)])
    assert "2000 filters at most" in office.push(filters, 20, wait=True, status=1)
    assert "1 MiB at most" in office.push("#" * ((1 << 20) + 1), 9, status=2)
    assert "256 files at most" in office.push({f"{n}.toml": "" for n in range(257)}, 9, status=2)
    office.push(rule("r_small", "SELECT v FROM sensors"), 21, wait=True)


def test_a_bundle_of_the_largest_size_is_applied_with_the_usual_memory(rig, office):
    gateway = Gateway(rig, office)
    text = total("large") + ("# " + "-" * 61 + "\n") * (1 << 14)
    office.push(text[: 1 << 20], 1, wait=True)
    assert gateway.answer() == {"s": 1, "tag": "large"}
    assert gateway.peak_rss_bytes() <= gateway.status()["memory"]["ceiling_bytes"]


def test_a_push_goes_over_tls_with_a_login_and_mqtt_3_with_a_key_from_openssl(rig):
    authority, port = Authority(rig), free_port()
    cert, key = authority.issue("server")
    subprocess.run(["mosquitto_passwd", "-b", "-c", rig.dir / "users", "ops", SECRET], check=True)
    settings = f"password_file {rig.dir}/users\nlistener {port} {HOST}\ncertfile {cert}\nkeyfile {key}"
    broker = Broker(rig, "cloud", settings)
    for command in ("genpkey -algorithm ed25519 -out fleet.key", "pkey -in fleet.key -pubout -out fleet.pub"):
        subprocess.run(["openssl", *command.split()], cwd=rig.dir, check=True)
    url = f"mqtts://{HOST}:{port}"
    remote = table("remote", broker="cloud", key_file="fleet.pub", trial="1s")
    Agent(rig, broker.table(url=url, ca_file=authority.cert, version="3.1.1"), remote).start()
    push = ["fleet", "push", folder_of(rig, ""), "--key=fleet.key", "--gateway=gw", "--wait=1m"]
    push += ["--broker", url, "--ca-file", authority.cert, "--username=ops", "--password-file=password"]
    (rig.dir / "password").write_text("wrong\n")
    assert "refused the connection" in weir(*push, cwd=rig.dir, status=1).stderr
    (rig.dir / "password").write_text(f"{SECRET}\n")
    assert "gw: applied" in weir(*push, "--mqtt-version=3.1.1", cwd=rig.dir).stderr


def test_keygen_keeps_the_private_key_private_and_overwrites_none(rig):
    weir("fleet", "keygen", rig.dir / "fleet")
    key = (rig.dir / "fleet.key").read_text()
    assert (rig.dir / "fleet.key").stat().st_mode & 0o077 == 0
    assert "exists already" in weir("fleet", "keygen", rig.dir / "fleet", status=1).stderr
    assert (rig.dir / "fleet.key").read_text() == key
    agent = Agent(rig, table("remote", broker="cloud", key_file="fleet.key"))
    error = agent.command("check", status=2).stderr
    assert ".pub file" in error and key.splitlines()[1] not in error
