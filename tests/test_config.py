"""Config files on disk: the examples, conf.d, encodings and register maps."""

import pytest

from support import ROOT, Agent, ModbusServer, table, weir
from support.links import file_sink, wait_written

BROKER = '[broker.field]\nurl = "mqtt://127.0.0.1:1"\n'
SOURCE = '[source.s]  # Zähler\ntype = "mqtt"\nbroker = "field"\ntopic = "s"\n'


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_an_example_passes_the_check(path):
    warnings = [
        line for line in weir("check", "--config", path).stderr.splitlines() if line.startswith("warning")
    ]
    assert [warning for warning in warnings if "cannot read" not in warning] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_config_as_windows_saves_it(rig, encoding):
    agent = Agent(rig, BROKER, SOURCE, '[rule.r]\nsql = """\nSELECT a\nFROM s"""')
    clean = agent.command("check").stdout
    agent.config.write_bytes(agent.config.read_text().replace("\n", "\r\n").encode(encoding))
    check = agent.command("check")
    assert check.stdout.splitlines()[:-1] == clean.splitlines()[:-1]
    assert (f"{agent.config} is not UTF-8" in check.stderr) == (encoding != "utf-8-sig")


def test_conf_d_is_merged_and_a_name_defined_twice_shows_both_places(rig):
    agent, folder = Agent(rig, BROKER, '[[rollup]]\nfrom = "s"'), rig.dir / "conf.d"
    folder.mkdir()
    (folder / "10-source.toml").write_text(f'{SOURCE}[[rollup]]\nfrom = "s"\nencoding = "arle"\n')
    for ignored in (".#lock.toml", "old.toml.bak"):
        (folder / ignored).write_text("not TOML")
    assert all(stream in agent.command("check").stdout for stream in ("s_value", "arle_s"))
    (folder / "20-again.toml").write_text(f"\n{SOURCE}")
    error = agent.command("check", status=2).stderr
    assert all(
        part in error for part in ("`source.s` is defined twice", "20-again.toml:2:9", "10-source.toml:1:9")
    )


def test_a_map_as_a_spreadsheet_saves_it_gives_the_right_values(rig):
    plc = ModbusServer(rig)
    plc.units[1].input.update({0: 0xFFB7, 1: 5769, 2: 1})
    plc.units[1].holding.update({16: 0x8000, 17: 8, 18: 0x4F4B})
    lines = [
        "Wärmepumpe, Firmware 2;;;;;;;",
        '# a "comment',
        "",
        "Name;Address;Data Type;Scale;Divisor;Bit;Invalid;Unit;",
        "Außen [°C];30001;s16;0,1;;;;°C;",
        "Strom;30002;uint32sw;;1000;;;A;",
        ";30004;reserved[4];;;;;;",
        ";;;;;;;;",
        "Fühler;40017;INT16;1;;;-32768 | 32767;;",
        "Störung;40018;bool;1;;3;;;",
        "Status;400019;string[1];;;;;;",
    ]
    (rig.dir / "map.csv").write_bytes("\r\n".join(lines).encode("latin-1"))
    source = table(
        "source.m", type="modbus", bus="b", unit=1, every="1s", map="map.csv", addressing="reference"
    )
    agent = Agent(rig, table("bus.b", url=plc.url, timeout="20s"), source, file_sink("m"))
    check = agent.command("check")
    assert "the column `Unit` is ignored" in check.stderr
    assert "function 3 (holding), address 16 (0x0010), count 3" in check.stdout
    row = wait_written(agent.start(), "m", 1)[0]
    assert row == {"Außen [°C]": -7.3, "Strom": 71.305, "Störung": True, "Status": "OK", "ts": row["ts"]}
