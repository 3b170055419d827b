"""`weir demo`, from a folder that holds nothing."""

import os
import re
import select
import signal
import subprocess
import urllib.request

from support import HOST, WEIR, from_lines, values_of, wait_for, weir


def test_the_demo_shows_a_fault_and_leaves_a_config_to_start_from(rig):
    command = [*WEIR, "demo", "--listen", f"{HOST}:0"]
    with open(rig.dir / "rows.log", "w") as rows:
        demo = rig.spawn("demo", command, stdout=rows, cwd=rig.dir, env=os.environ | {"TMPDIR": str(rig.dir)})

    def stream(name):
        return values_of(from_lines(rig.log("rows").rpartition("\n")[0]), name)

    wait_for(lambda: any(row["state"] == "tripped" for row in stream("pump_state")), "a pump to trip")
    wait_for(lambda: stream("power") and stream("overheating"), "the other rules' rows")
    assert {row["device"] for row in stream("overheating")} == {"pump_b"}
    assert stream("overheating")[0]["active"] and stream("overheating")[0]["bearing_c"] > 75
    assert all(5 < row["avg_kw"] <= row["peak_kw"] < 15 for row in stream("power"))
    config, page = (
        re.search(r"config +(\S+)", rig.log("demo"))[1],
        re.search(r"http://\S+", rig.log("demo"))[0],
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page, timeout=60) as response:
        assert b"<title>weir</title>" in response.read()
    assert "bounds_pumps" in weir("rollups", "--config", config).stdout

    demo.send_signal(signal.SIGINT)
    assert demo.wait(60) == 0
    assert sorted(os.listdir(os.path.dirname(config))) == ["pumps.csv", "weir.toml"]
    assert "warning" not in weir("check", "--config", config).stderr


def test_the_demo_ends_by_itself_and_never_overwrites_a_config(rig):
    options = ["--duration", "1s", "--listen", f"{HOST}:0", "--dir", rig.dir / "mine"]
    weir("demo", *options)
    (config := rig.dir / "mine/weir.toml").write_text("# edited\n")
    assert "already" in weir("demo", *options, status=1).stderr
    assert config.read_text() == "# edited\n"


def test_the_demo_ends_when_its_reader_does(rig):
    options = ["--listen", f"{HOST}:0", "--dir", rig.dir / "mine"]
    demo = rig.spawn("demo", [*WEIR, "demo", *options], stdout=subprocess.PIPE)
    assert select.select([demo.stdout], [], [], 60)[0]
    assert demo.stdout.readline().startswith(b'{"gateway":"pump-station"')
    demo.stdout.close()
    assert demo.wait(60) == 0
