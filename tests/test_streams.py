"""Tables and joins from the outside: their files, their commands, and a running agent."""

import re

import pytest

from support import ROOT, Agent, from_lines, mqtt_source, rule, table, to_lines, weir
from support.links import feed, file_sink, wait_written

REGISTER = "device,tenant,ct\nm1,north,40\n007,south,1\n"
JOIN = "SELECT s.device, tenant, kw * r.ct AS kw FROM s LEFT JOIN register AS r ON r.device = s.device"
READINGS = [{"device": "m1", "kw": 2}, {"device": "007", "kw": 3}, {"device": 7, "kw": 4}]
JOINED = [
    {"device": "m1", "tenant": "north", "kw": 80},
    {"device": "007", "tenant": "south", "kw": 3},
    {"device": 7},
]


def query(rig, content, status=0):
    path = rig.dir / "register.csv"
    path.write_bytes(content)
    return weir("query", "--table", f"register={path}", JOIN, input=to_lines(READINGS), status=status)


@pytest.mark.parametrize(
    "content",
    [
        REGISTER.encode(),
        REGISTER.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        REGISTER.replace(",", "\t").encode("utf-16"),
        f"Meter register,,\n,,\n{REGISTER},,\n\n".encode(),
        to_lines([{"device": "m1", "tenant": "north", "ct": 40}, JOINED[1] | {"ct": 1}]).encode(),
    ],
    ids=["plain", "semicolons", "utf-16", "title", "json"],
)
def test_a_query_joins_a_table_however_it_was_saved(rig, content):
    assert from_lines(query(rig, content).stdout) == JOINED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (REGISTER + "m1,east,5\n", "line 4: the key `m1` is on line 2 too"),
        (REGISTER + ",east,5\n", "line 4: the row has no value in the key column `device`"),
        (REGISTER.replace("ct", "ratio"), "`ct`"),
    ],
)
def test_a_mistake_in_a_table_is_named(rig, content, cause):
    assert cause in query(rig, content.encode(), status=2).stderr


def check(rig, *tables):
    broker = table("broker.field", url="mqtt://127.0.0.1:1")
    return Agent(rig, broker, mqtt_source("s", "s"), *tables, file_sink("joined")).command("check").stderr


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("m3,east,forty\n", "line 4: `forty` is no number, and most of `ct` are numbers"),
        ("m3,east,\n", "line 4: a cell is empty, and most of `ct` are numbers"),
        ("12,east,5\n", "line 3: the key `007` is text, so the number 7 does not match it"),
        ("m3,east,5\n", None),
    ],
)
def test_a_likely_slip_in_a_table_is_a_warning(rig, rows, warning):
    (rig.dir / "register.csv").write_text(REGISTER + rows)
    said = check(rig, table("table.register", key="device", file="register.csv"), rule("joined", JOIN))
    assert warning in said if warning else "register.csv" not in said


def test_the_key_tells_a_header_from_a_title_of_the_same_width(rig):
    (rig.dir / "reasons.csv").write_text("Reasons;2025\ncode;reason\nE1;jam\nE2;no material\n")
    agent, _ = feed(rig, table("table.reasons", key="code", file="reasons.csv"))
    assert from_lines(agent.command("table", "reasons", "--json").stdout) == [
        {"code": "E1", "reason": "jam"},
        {"code": "E2", "reason": "no material"},
    ]


def test_a_table_that_lacks_its_key_or_a_column_is_a_warning(rig):
    limits = rule("limits", "SELECT device, max_kw FROM s")
    joined = rule("joined", "SELECT s.kw, t.max_kv FROM s JOIN t ON t.device = s.device")
    said = check(rig, limits, table("table.t", from_="limits"), joined)
    assert "the table `t` has no key, so it holds only the latest row" in said
    assert re.search(r"warning: .*`max_kv`", said)


@pytest.mark.parametrize(
    ("time_field", "window", "reorder", "warning"),
    [
        (None, "TumblingWindow(hh, 1)", None, "a result of `sums_a` counts in the period after its own"),
        ("ts", "TumblingWindow(hh, 1)", "10s", "`reorder` drops a result of `sums_a`"),
        ("ts", "TumblingWindow(hh, 1)", None, None),
        (None, "CountWindow(2)", None, None),
    ],
)
def test_a_merge_that_cannot_wait_for_its_windowed_inputs_is_a_warning(
    rig, time_field, window, reorder, warning
):
    said = check(
        rig,
        mqtt_source("a", "a", time_field="ts"),
        mqtt_source("b", "b", time_field=time_field),
        *(rule(f"sums_{s}", f"SELECT sum(v) AS v FROM {s} GROUP BY TumblingWindow(hh, 1)") for s in "ab"),
        rule("joined", f"SELECT sum(v) AS v FROM sums_a, sums_b GROUP BY {window}", reorder=reorder),
    )
    assert warning in said if warning else "sums_a" not in said


def test_the_keys_that_a_table_lacks_are_counted(rig):
    assert "keys that a table lacked: 1 (the first is `7`)" in query(rig, REGISTER.encode()).stderr


def test_a_query_puts_rows_in_order():
    rows = to_lines({"ts": ts} for ts in (2000, 1000, 9000, 500, 8000))
    done = weir("query", "--time-field", "ts", "--reorder", "5s", "SELECT ts FROM s", input=rows)
    assert [row["ts"] for row in from_lines(done.stdout)] == [1000, 2000, 8000, 9000]
    assert "late" in done.stderr


def test_what_a_stream_has_set_outlasts_a_crash_and_edits(rig):
    def tables(sql):
        settings = rule("settings", "SELECT device, ct FROM s WHERE ct > 0")
        register = table("table.register", key="device", file="register.csv", from_="settings")
        return settings, register, rule("joined", f"{sql} WHERE s.kw > 0"), file_sink("joined")

    (rig.dir / "register.csv").write_text(REGISTER)
    agent, send = feed(rig, *tables(JOIN))
    send({"device": "m1", "ct": 50}, {"device": "m9", "ct": 2}, READINGS[0])
    assert wait_written(agent, "joined", 1) == [{"device": "m1", "tenant": "north", "kw": 100}]
    agent.kill()

    (rig.dir / "register.csv").write_text(REGISTER.replace("north", "west"))
    agent.config.write_text(agent.config.read_text().replace("AS kw", "AS power"))
    agent.start()
    status = agent.status()
    assert status["tables"] == [{"name": "register", "key": ["device"], "file_rows": 2, "stream_rows": 2}]
    assert [stream["lookups"] for stream in status["streams"] if stream["name"] == "joined"] == [["register"]]
    assert from_lines(agent.command("table", "register", "--json").stdout) == [
        {"device": "m1", "tenant": "west", "ct": 50},
        {"device": "007", "tenant": "south", "ct": 1},
        {"device": "m9", "ct": 2},
    ]
    assert re.search(r"m1 +west +50", agent.command("table", "register").stdout)
    assert "register" in agent.command("table", "registr", status=None).stderr


def test_a_large_table_is_listed_whole(rig):
    (rig.dir / "big.csv").write_text("id,name\n" + "".join(f"{n},device {n}\n" for n in range(20_000)))
    agent, _ = feed(rig, table("table.big", key="id", file="big.csv", memory="8MiB"))
    assert [row["id"] for row in from_lines(agent.command("table", "big", "--json").stdout)] == [
        *range(20_000)
    ]


def test_the_examples_of_the_manual_are_one_valid_config(rig):
    blocks = re.findall(r"```(toml|csv)\n(.*?)```", (ROOT / "docs/streams.md").read_text(), re.DOTALL)
    (content,) = (text for kind, text in blocks if kind == "csv")
    (rig.dir / "register.csv").write_text(content)
    sources = [
        mqtt_source(name, name, time_field="ts")
        for name in (
            "meter_hall",
            "meter_yard",
            "new_limits",
            "orders",
            "cycles",
            "infeed",
            "outfeed",
            "lora",
        )
    ]
    tables = [text for kind, text in blocks if kind == "toml"]
    agent = Agent(rig, table("broker.field", url="mqtt://127.0.0.1:1"), *sources, *tables, file_sink("*"))
    warnings = re.findall(r"^warning: .*", agent.command("check").stderr, re.MULTILINE)
    # To send every stream on is much for a card, and no fault of the examples.
    assert [warning for warning in warnings if "wears a card" not in warning] == []
