"""The page of recipes, as printed, and the two whole sites against sums worked out from their recordings."""

import csv
import re
import shlex
from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from support import ROOT, from_lines, values_of, weir

_, TRYING, *SECTIONS, _ = (ROOT / "docs/recipes.md").read_text().split("\n## ")
RECIPES = {section.partition("\n")[0]: section for section in SECTIONS}


def blocks(section):
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def save(folder, block):
    title, _, body = block.partition("\n")
    path = folder / title.removeprefix("# ")
    path.write_text(body if path.suffix == ".jsonl" else block)
    return path


def replay(folder, command):
    """The envelopes of a command that must give no warning, from a config that passes the check with none."""
    check = weir("check", "--config", "weir.toml", cwd=folder)
    done = weir(*shlex.split(command)[1:], cwd=folder)
    assert "warning" not in check.stderr + done.stderr and "failed" not in done.stderr
    return from_lines(done.stdout)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_the_rows_that_it_shows(rig, name):
    source, command = blocks(TRYING)
    config, *files, recording, output = blocks(RECIPES[name])
    (rig.dir / "weir.toml").write_text(f"{source}\n{config}")
    paths = [save(rig.dir, block) for block in (*files, recording)]
    command = command.replace("readings=readings.csv", f"{paths[-1].stem}={paths[-1].name}")
    title, _, rows = output.partition("\n")
    sent = replay(rig.dir, command)
    assert values_of(sent, title.removeprefix("# rows of ")) == from_lines(rows) != []


def test_the_readmes_config_gives_each_tenants_day(rig):
    (config,) = re.findall(r"```toml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (rig.dir / "weir.toml").write_text(config)
    readings = [("06:00", "m1", 10), ("06:00", "m2", 50), ("06:10", "m1", 13), ("06:10", "m2", 54)]
    lines = [f"2025-06-02T{time}Z,{device},Bakery,{kwh}\n" for time, device, kwh in readings]
    (rig.dir / "meters.csv").write_text("".join(["ts,device,tenant,kwh\n", *lines]))
    sent = replay(rig.dir, "weir replay --config weir.toml --input meters=meters.csv")
    assert values_of(sent, "days") == [{"tenant": "Bakery", "used": 7}]


def replay_site(name):
    folder = ROOT / "examples" / name
    config = (folder / "weir.toml").read_text()
    assert len(config.splitlines()) <= 80
    sent = replay(folder, re.search(r"weir replay .*", config)[0])
    return lambda stream: values_of(sent, stream)


def read_csv(path):
    return list(csv.DictReader((ROOT / "examples" / path).read_text().splitlines()))


def steps(recording, device):
    """Each reading of a device with its time, and the next reading."""
    readings = [row for row in recording if row["device"] == device]
    return [(datetime.fromisoformat(row["ts"]), row, later) for row, later in pairwise(readings)]


def test_the_energy_site():
    rows_of = replay_site("energy-site")
    recording, tariffs = read_csv("energy-site/recording.csv"), read_csv("energy-site/tariffs.csv")
    costs = Counter()
    for device in ("m1", "m2", "m3"):
        for time, row, later in steps(recording, device):
            tariff = tariffs[time.hour]
            used = float(later["import_kwh"]) - float(row["import_kwh"])
            costs[row["tenant"], tariff["tariff"]] += used * float(tariff["price"])
    bills = rows_of("bills")
    assert {bill["day"] for bill in bills} == {"2025-03-30"}
    assert {(bill["tenant"], bill["tariff"]): bill["cost"] for bill in bills} == pytest.approx(
        costs, abs=0.006
    )

    def total(device, column):
        return sum(float(later[column]) - float(row[column]) for _, row, later in steps(recording, device))

    used = total("grid", "import_kwh") + total("roof", "export_kwh") - total("grid", "export_kwh")
    assert len(rows_of("balance")) == 23
    assert sum(hour["used"] for hour in rows_of("balance")) == pytest.approx(used)
    assert rows_of("shed") == [{"charger_off": True}, {"charger_off": False}]
    assert [(row["device"], row["active"]) for row in rows_of("silent")] == [("m2", True), ("m2", False)]


def test_the_production_line():
    rows_of = replay_site("production-line")
    recording = read_csv("production-line/machines.csv")
    states = {state["code"]: state for state in read_csv("production-line/states.csv")}
    good, planned_minutes, stopped_minutes = Counter(), Counter(), Counter()
    for device in ("press", "packer"):
        for time, row, later in steps(recording, device):
            shift = f"{time.replace(minute=0) - timedelta(hours=(time.hour - 6) % 8):%Y-%m-%d %H:%M}"
            made, bad = ((int(later[column]) - int(row[column])) % 65536 for column in ("parts", "rejects"))
            state = states.get(row["code"], {"state": "unknown", "planned": "true"})
            good[device, shift] += made - bad
            if state["planned"] == "true":
                planned_minutes[device, shift] += 1
                stopped_minutes[device, shift, state["state"]] += state["state"] != "running"
    oee = {key: round(good[key] * 4 / (60 * minutes), 3) for key, minutes in planned_minutes.items()}
    assert {(row["device"], row["shift"]): row["oee"] for row in rows_of("oee")} == oee
    downtime = {(row["device"], row["shift"], row["reason"]): row["minutes"] for row in rows_of("downtime")}
    assert downtime == +stopped_minutes
    orders = rows_of("order_parts")
    assert [row["order_id"] for row in orders] == ["A-1041", "A-1042", "A-1042", "A-1043"]
    assert sum(row["good"] for row in orders) == sum(good[key] for key in good if key[0] == "packer")
    raised = [(row["device"], row["state"]) for row in rows_of("long_stop") if row["active"]]
    assert raised == [("press", "changeover"), ("press", "no material"), ("packer", "no material")]
