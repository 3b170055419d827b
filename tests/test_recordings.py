"""`weir query` and `weir replay` as a user runs them: pipes, terminals, formats and exit statuses."""

import json
import os
import pty
import select
import subprocess
import time

import pytest

from support import Agent, from_lines, mqtt_source, rule, table, to_lines, weir
from support.agent import WEIR
from support.rig import PATIENCE_S


def start(rig, *args, **streams):
    process = subprocess.Popen([*WEIR, *map(str, args)], bufsize=0, **streams)
    rig.callback(process.wait)
    rig.callback(process.kill)
    return process


def next_line(process):
    assert select.select([process.stdout], [], [], PATIENCE_S)[0], "no row came"
    return process.stdout.readline()


@pytest.mark.parametrize(("first", "second"), [(b'{"v":1}\n', b'{"v":2}\n'), (b"v;w\r\n1;0\r\n", b"2;0\r\n")])
def test_rows_appear_at_once_on_a_live_pipe(rig, first, second):
    query = start(
        rig, "query", "SELECT acc_sum(v) AS s FROM x", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    for text, total in ((first, 1), (second, 3)):
        query.stdin.write(text)
        assert json.loads(next_line(query)) == {"s": total}


def test_an_arrival_window_closes_while_the_pipe_is_silent(rig):
    sql = "SELECT count(*) AS n FROM x GROUP BY TumblingWindow(ms, 200)"
    query = start(rig, "query", sql, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    query.stdin.write(b'{"v":1}\n')
    assert json.loads(next_line(query)) == {"n": 1}


def test_a_closed_pipe_ends_it_quietly(rig):
    data = rig.dir / "rows.jsonl"
    data.write_text('{"v":1}\n' * 200_000)
    query = start(rig, "query", "-i", data, "SELECT v FROM x", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    next_line(query)
    query.stdout.close()
    assert (query.wait(PATIENCE_S), query.stderr.read()) == (0, b"")


def test_a_large_file_has_a_progress_bar_only_on_a_terminal(rig):
    data = rig.dir / "rows.jsonl"
    data.write_text((json.dumps({"v": 1, "note": "x" * 1000}) + "\n") * 9000)
    args = ("query", "-i", data, "SELECT v FROM x WHERE v > 1")
    assert weir(*args).stderr == ""
    screen, terminal = pty.openpty()
    rig.callback(os.close, screen)
    rig.callback(os.close, terminal)
    assert start(rig, *args, stderr=terminal, env=os.environ | {"TERM": "xterm"}).wait(PATIENCE_S) == 0
    assert select.select([screen], [], [], 0)[0]
    assert b"MiB" in os.read(screen, 65536)


def test_bad_rows_are_reported_by_line_and_do_not_change_the_status():
    done = weir(
        "query", "SELECT 6 / v AS q FROM x", input='{"v":2}\n{"v":0}\n\n{"v":\n{"v":3}\n' + "[" * 99_999
    )
    assert from_lines(done.stdout) == [{"q": 3}, {"q": 2}]
    assert "line 2: column q: division by zero" in done.stderr
    assert "line 4: the JSON is cut short" in done.stderr
    assert "input: rows that failed: 2" in done.stderr


def test_a_reached_cap_is_status_3():
    sql = "SELECT acc_count(k) OVER (PARTITION BY k) AS n FROM x"
    done = weir("query", "--memory", "16KiB", sql, input=to_lines({"k": k} for k in range(999)), status=3)
    assert len(from_lines(done.stdout)) == 999
    assert "--memory" in done.stderr


def test_slips_in_names_and_times_get_a_hint():
    csv = "Time,Temp\n11.03.2025 09:00,21\n"
    stderr = weir("query", "--time-field", "Time", "SELECT temp FROM x", input=csv).stderr
    assert "did you mean `Temp`" in stderr
    assert "--time-format" in stderr
    spelled = ("--time-field", "Time", "--time-format", "%d.%m.%Y %H:%M", "--time-zone", "Europe/Berlin")
    done = weir("query", *spelled, "SELECT event_time() AS t FROM x", input=csv)
    assert (from_lines(done.stdout), done.stderr) == ([{"t": 1741680000000}], "")


def test_a_query_gets_the_warnings_of_a_rule():
    done = weir("query", "SELECT (raw & 32767) / 10 AS v FROM x", input='{"raw":215}')
    assert (from_lines(done.stdout), "query:1:" in done.stderr) == ([{"v": 21}], True)
    assert weir("query", "SELECT lead(v) OVER (PARTITION BY v) FROM x", input='{"v":1}').stderr == ""


def test_a_date_and_a_time_in_two_columns_and_a_date_in_doubt():
    csv = "Date;Time;v\n13.03.2026;00:00:01;1\n01.04.2026;00:00:02;2\n"
    fields = ("--time-field", "Date", "--time-field", "Time")
    done = weir("query", *fields, "SELECT event_time() AS t FROM x WHERE v = 1", input=csv)
    assert from_lines(done.stdout) == [{"t": 1773360001000}]
    assert "rows with no readable time: 1" in done.stderr


def test_a_month_whose_first_days_are_in_doubt_gets_the_hint():
    csv = "t;v\n12.03.2026;1\n13.03.2026;2\n"
    stderr = weir("query", "--time-field", "t", "SELECT v FROM x", input=csv).stderr
    assert "`12.03.2026` is no time, can be read in two ways" in stderr


@pytest.mark.parametrize(
    ("encoding", "flags", "warns"),
    [
        ("cp1252", (), True),
        ("utf-16", (), False),
        ("utf-16-le", ("--encoding", "utf-16le"), False),
        ("cp1250", ("--encoding", "windows-1250"), False),
    ],
)
def test_an_encoding_is_named_or_its_guess_is_told(rig, encoding, flags, warns):
    (rig.dir / "in.csv").write_text("room;t\nKüche;21 °C\n", encoding=encoding)
    done = weir("query", "-i", rig.dir / "in.csv", *flags, "SELECT * FROM x")
    assert from_lines(done.stdout) == [{"room": "Küche", "t": "21 °C"}]
    assert ("was read as windows-1252" in done.stderr) == warns


def test_csv_output_keeps_text_as_text_and_reads_back():
    rows = [{"a": "=1+1", "b": -2.5}, {"a": 'x,"y"\nz', "c": True}]
    csv = weir("query", "--format", "csv", "SELECT * FROM x", input=to_lines(rows)).stdout
    assert csv == 'a,b,c\n\'=1+1,-2.5,\n"x,""y""\nz",,true\n'
    assert from_lines(weir("query", "SELECT * FROM x", input=csv).stdout) == rows


@pytest.fixture
def plant(rig):
    (rig.dir / "a.csv").write_text("at,value\n1000,10\n3000,10.1\n2500,20\n61000,5\n")
    (rig.dir / "b.jsonl").write_text(to_lines([{"at": 2000, "v": 1}]))
    tables = (
        table("broker.field", url="mqtt://127.0.0.1:1"),
        mqtt_source("a", "a"),
        mqtt_source("b", "b"),
        rule("seen", "SELECT rollup('arle_a', 'count') AS n, tstamp() AS t FROM b"),
        table("[rollup]", from_="a", encoding="arle", tolerance=5),
    )
    return Agent(rig, *tables)


def test_replay_merges_files_by_time_and_sums_up(rig, plant):
    inputs = ("--input", f"a={rig.dir}/a.csv", "--input", f"b={rig.dir}/b.jsonl")
    done = plant.command("replay", *inputs, "--time-field", "at")
    envelopes = from_lines(done.stdout)
    assert [(row["stream"], row["seq"], row["ts"]) for row in envelopes] == [
        ("seen", 1, 2000),
        ("arle_a", 1, 3000),
        ("arle_a", 2, 59999),
        ("arle_a", 3, 119999),
    ]
    assert envelopes[0]["values"] == {"n": 1, "t": 2000}
    assert envelopes[1]["values"] == {"timestamp": 1000, "end_interval": 3000, "avg_val": 10.05, "events": 2}
    summary = next(line.split() for line in done.stderr.splitlines() if line.startswith("arle_a"))
    assert (summary[1], summary[-1][-1]) == ("4", "%")
    assert not plant.state_dir.exists()


def test_a_paced_replay_gives_the_same_rows_and_no_sooner_than_due(rig, plant):
    args = ("replay", "--input", f"a={rig.dir}/a.csv", "--time-field", "at")
    flat_out, started = plant.command(*args).stdout, time.monotonic()
    assert plant.command(*args, "--rate", "60").stdout == flat_out
    assert time.monotonic() - started >= 1


def test_replay_reads_what_tail_prints_and_names_a_column_that_no_row_has(rig, plant):
    envelopes = [{"ts": 5000, "values": {"value": 7}}, {"stream": "b", "ts": 5001, "values": {"value": 9}}]
    (rig.dir / "tailed").write_text(to_lines(envelopes))
    done = plant.command("replay", "--input", f"a={rig.dir}/tailed", "--time-field", "ts")
    assert [(row["values"]["timestamp"], row["values"]["avg_val"]) for row in from_lines(done.stdout)] == [
        (5000, 7)
    ]
    assert "no row has" not in done.stderr
    assert "streams other than `a`: 1" in done.stderr
    done = plant.command("replay", "--input", f"a={rig.dir}/b.jsonl", "--time-field", "at")
    assert "no row has a column `value`" in done.stderr


def test_replay_counts_rows_whose_time_it_cannot_read(rig, plant):
    (rig.dir / "a.csv").write_text("at,value\n31.03.2026,1\n01.04.2026,2\n")
    done = plant.command("replay", "--input", f"a={rig.dir}/a.csv", "--time-field", "at")
    assert "with the row before: 1" in done.stderr


def test_replay_names_what_it_lacks(rig, plant):
    assert "its sources are: a, b" in plant.command("replay", "--input", "c=x", status=2).stderr
    assert "--time-field" in plant.command("replay", "--input", f"a={rig.dir}/a.csv", status=2).stderr


@pytest.mark.parametrize(("written", "advice"), [(1714982400, "epoch_s"), (45418.25, "spreadsheet")])
def test_times_in_another_unit_get_advice(written, advice):
    sql = "SELECT count(*) AS n FROM x GROUP BY TumblingWindow(hh, 1)"
    assert advice in weir("query", "--time-field", "at", sql, input=f"at,v\n{written},1\n").stderr


def test_autumns_repeated_hour_in_a_log_of_local_times_is_two_hours():
    times = ["01:30", "02:00", "02:30", "02:00", "02:15", "02:30", "03:00"]
    log = "t,n\n" + "".join(f"2025-10-26 {time},1\n" for time in times)
    sql = "SELECT sum(n) AS n FROM s GROUP BY TumblingWindow(hh, 1)"
    done = weir("query", "--time-field", "t", "--time-zone", "Europe/Berlin", sql, input=log)
    assert [row["n"] for row in from_lines(done.stdout)] == [1, 2, 3, 1]


@pytest.mark.parametrize(
    ("text", "first", "said"),
    [
        ("k;v\n" + "a;1.234\n" * 300 + "b;987,5\n", {"k": "a", "v": 1.234}, "may group thousands"),
        ("k;v\na;1.234\nb;987,5\n", {"k": "a", "v": 1234}, ""),
        ("k;v\na;1,234\nb;987\n", {"k": "a", "v": 1.234}, ""),
        ("k\tv\na\t1,234\nb\t987\n", {"k": "a", "v": 1.234}, "may group thousands"),
        ("k,v\na,1.234\nb,987\n", {"k": "a", "v": 1.234}, ""),
        ("k,v\n1,a,5\n2,b,6\n", {"column_1": 1, "k": "a", "v": 5}, "as R writes it"),
        ("ts,v\n1700000000000,21.5,0\n1700000001000,22.5,0\n", None, "line 2"),
        ("ts,v\n2026-03-01 10:00,21.5,0\n2026-03-01 11:00,22.5,0\n", None, "line 2"),
    ],
    ids=range(8),
)
def test_a_guess_that_would_change_the_numbers_is_never_silent(text, first, said):
    done = weir("query", "SELECT * FROM s", input=text)
    assert next(iter(from_lines(done.stdout)), None) == first
    assert said in done.stderr and bool(done.stderr) == bool(said)


@pytest.mark.parametrize(
    ("top", "flags", "is_in_doubt"),
    [
        ("code,reason,\n", (), True),
        ("code,reason\n", (), True),
        ("code,reason,\n", ("--header-line", 1), False),
        ("code,reason,when\n", (), False),
        ("Reasons\n# by code, in order\ncode,reason,when\n", (), False),
    ],
)
def test_a_row_of_text_never_becomes_the_header_in_silence(top, flags, is_in_doubt):
    done = weir("query", *flags, "SELECT * FROM s", input=f"{top}E1,jam,soon\nE2,empty,later\nE3,hot,now\n")
    if is_in_doubt:
        assert "line 2 was taken for its header and line 1 for a title" in done.stderr
    else:
        assert ([row["code"] for row in from_lines(done.stdout)], done.stderr) == (["E1", "E2", "E3"], "")


def test_a_row_with_no_time_does_not_put_off_a_heartbeat():
    text = "ts,x\n2025-01-01 00:00,1\n,1\n2025-01-01 02:00,1\n2025-01-01 02:30,1\n"
    done = weir("query", "--time-field", "ts", "SELECT deadband(x, 5, '1h') AS d FROM s", input=text)
    assert [row["d"] for row in from_lines(done.stdout)] == [True, False, True, False]
