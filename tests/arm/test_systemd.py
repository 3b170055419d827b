"""The arm64 package on an emulated Debian with real systemd. One boot serves all steps, in order."""

import json

import pytest
from machine import Machine

from support import ROOT, ModbusServer, from_lines, mqtt_source, rule, table, values_of

ROWS = "/var/lib/weir/rows.jsonl"
PLANT = "".join(
    [
        table("broker.field", url="mqtt://localhost:1883", username="gw", password_file="credentials/field"),
        table("bus.rs485", url="rtu:///dev/ttyS0", baud=9600, parity="none"),
        table(
            "source.meter",
            type="modbus",
            bus="rs485",
            unit=1,
            every="15s",
            fields={"volts": {"table": "holding", "address": 0, "type": "u16", "scale": 0.1}},
        ),
        mqtt_source("sensors", "sensors/#"),
        rule("total", "SELECT acc_sum(litres) AS litres FROM sensors"),
        rule("supply", "SELECT volts FROM meter WHERE had_changed(true, volts)"),
        table("sink.rows", type="file", path=ROWS, from_=["total", "supply"], max_delay="500ms"),
    ]
)


def wait_rows(machine, stream, count):
    machine.wait_for(f"""grep -q '"stream":"{stream}","seq":{count},' {ROWS}""")
    return values_of(from_lines(machine.run(f"cat {ROWS}")), stream)


def add_litres(machine, litres):
    machine.run(f"""mosquitto_pub -u gw -P s3cret -q 1 -t sensors/pump -m '{{"litres":{litres}}}'""")


def assert_totals(machine, *totals):
    assert wait_rows(machine, "total", len(totals)) == [{"litres": total} for total in totals]


def installs_and_starts_as_shipped(machine):
    machine.wait_for("test $(stat -c %G /dev/ttyS0) = dialout")
    machine.run("apt-get install --yes ./weir.deb")
    assert machine.service("ActiveState") == "active"
    assert machine.service("UnitFileState") == "enabled"
    assert machine.run("cat /usr/lib/systemd/system/weir.service") == (
        (ROOT / "systemd/weir.service").read_text().strip()
    )
    process = machine.run(f"cat /proc/{machine.service('MainPID')}/status")
    assert f"Uid:\t{machine.run('id -u weir')}\t" in process
    assert "Seccomp:\t2" in process and "CapBnd:\t0000000000000000" in process
    machine.wait_for("systemctl show --value --property StatusText weir | grep -q .")


def produces_rows_under_its_sandbox(machine):
    machine.write(
        "broker.conf", "listener 1883 127.0.0.1\npassword_file /root/passwords\nuser root\nlog_type all"
    )
    machine.write("/etc/weir/conf.d/plant.toml", PLANT)
    machine.run("""
        mosquitto_passwd -b -c passwords gw s3cret
        systemd-run --unit broker /usr/sbin/mosquitto -c /root/broker.conf
        (umask 077; echo s3cret >/etc/weir/credentials/field)
        systemctl restart weir
    """)
    machine.wait_for("journalctl --unit broker | grep -q SUBACK")
    add_litres(machine, 5)
    add_litres(machine, 7)
    assert_totals(machine, 5, 12)
    assert wait_rows(machine, "supply", 1) == [{"volts": 230.1}]
    assert "supply" in machine.run("weir status")
    ceiling = json.loads(machine.run("weir check --json 2>/dev/null"))["memory_ceiling_bytes"]
    assert ceiling < int(machine.service("MemoryMax"))


def continues_after_a_kill(machine):
    machine.run(f"kill -9 {machine.service('MainPID')}")
    add_litres(machine, 100)
    assert_totals(machine, 5, 12, 112)
    assert machine.service("NRestarts") == "1"


def reloads_and_refuses_a_bad_config(machine):
    process = machine.service("MainPID")
    machine.write("/etc/weir/conf.d/more.toml", rule("doubled", "SELECT litres * 2 AS twice FROM sensors"))
    machine.run("systemctl reload weir")
    machine.wait_for("weir status | grep -q doubled")
    machine.write("/etc/weir/conf.d/more.toml", "[rule.broken]\nsgl = 1")
    assert machine.attempt("systemctl reload weir")[0] != 0
    add_litres(machine, 1)
    assert_totals(machine, 5, 12, 112, 113)
    assert machine.service("MainPID") == process
    machine.wait_for(f"journalctl --priority warning _PID={process} | grep -q sgl")
    assert machine.run(f"journalctl --quiet --priority info..info _PID={process}")


def does_not_loop_on_a_bad_config(machine):
    assert machine.attempt("systemctl restart weir")[0] != 0
    # A unit that is going to restart is "auto-restart".
    assert (machine.service("SubState"), machine.service("ExecMainStatus")) == ("failed", "2")
    process = machine.service("ExecMainPID")
    machine.wait_for(f"journalctl --priority err _PID={process} | grep -q sgl")
    machine.run("rm /etc/weir/conf.d/more.toml")


def is_restarted_by_the_watchdog_only_when_stuck(machine):
    machine.run("mkdir /run/systemd/system/weir.service.d")
    machine.write(
        "/run/systemd/system/weir.service.d/quick.conf", "[Service]\nWatchdogSec=12\nTimeoutAbortSec=1"
    )
    machine.run("systemctl daemon-reload; systemctl start weir")
    process = machine.service("MainPID")
    machine.run("sleep 14")
    assert machine.service("MainPID") == process
    machine.run(f"kill -STOP {process}")
    add_litres(machine, 7)
    assert_totals(machine, 5, 12, 112, 113, 120)
    assert "Watchdog timeout" in machine.run("journalctl --unit weir --priority err")
    machine.run("rm -r /run/systemd/system/weir.service.d")


def keeps_config_and_state_through_an_upgrade(machine):
    process = machine.service("MainPID")
    machine.run("echo '# edited' >>/etc/weir/weir.toml; dpkg --install weir.deb")
    assert machine.run("tail -n 1 /etc/weir/weir.toml") == "# edited"
    assert machine.service("MainPID") not in (process, "0")
    add_litres(machine, 30)
    assert_totals(machine, 5, 12, 112, 113, 120, 150)


def takes_a_bundle_though_etc_is_read_only_and_reverts_one_after_a_crash(machine):
    def push(version, factor, wait=""):
        machine.write("bundle/main.toml", rule("scaled", f"SELECT litres * {factor} AS x FROM sensors"))
        login = "--broker mqtt://localhost --username gw --password s3cret"
        machine.run(f"weir fleet push bundle --key fleet.key --group all --version {version} {login} {wait}")

    def restart(trial):
        remote = table("remote", broker="field", key_file="fleet.pub", group="all", trial=trial)
        machine.write("/etc/weir/conf.d/remote.toml", remote)
        machine.run("systemctl restart weir")

    machine.run("mkdir bundle; weir fleet keygen fleet; install -m 644 fleet.pub /etc/weir")
    restart("1s")
    push(1, 10, "--wait 4m")
    restart("1h")
    push(2, 100)
    machine.wait_for("weir status | grep -q 'version 2 is on trial'")
    machine.run(f"kill -9 {machine.service('MainPID')}")
    machine.wait_for("weir status | grep -q 'version 1 is applied, and 2 was reverted'")
    add_litres(machine, 50)
    assert_totals(machine, 5, 12, 112, 113, 120, 150, 200)


def stops_when_purged_and_keeps_the_store(machine):
    machine.run("dpkg --purge weir")
    assert machine.service("ActiveState") == "inactive"
    machine.run(f"test ! -e /etc/weir/weir.toml; test -s {ROWS}")


@pytest.mark.timeout(2400)
def test_the_life_of_the_service(rig):
    meter = ModbusServer(rig, rtu=True)
    meter.units[1].holding[0] = 2301
    (package,) = (ROOT / "target/boards-debug/pi-64bit").glob("weir_*.deb")
    machine = Machine(rig, {"weir.deb": package}, meter.port)
    try:
        installs_and_starts_as_shipped(machine)
        produces_rows_under_its_sandbox(machine)
        continues_after_a_kill(machine)
        reloads_and_refuses_a_bad_config(machine)
        does_not_loop_on_a_bad_config(machine)
        is_restarted_by_the_watchdog_only_when_stuck(machine)
        keeps_config_and_state_through_an_upgrade(machine)
        takes_a_bundle_though_etc_is_read_only_and_reverts_one_after_a_crash(machine)
        stops_when_purged_and_keeps_the_store(machine)
    finally:
        print(machine.attempt("journalctl --unit weir --lines 60")[1])
