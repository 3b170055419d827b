"""The host's Debian package, which tests/run builds, and `boards/build`. tests/arm installs a package."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from support import HOST, ROOT, Agent, free_port, table, weir
from support.main_job import check_main_job

UNIT = ROOT / "systemd/weir.service"
PROFILES = {path.stem: tomllib.loads(path.read_text()) for path in (ROOT / "boards").glob("*.toml")}


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def unpacked(tmp_path):
    packages = list((ROOT / "target/boards-debug/generic").glob("weir_*.deb"))
    assert len(packages) == 1, "run `boards/build --debug generic` first"
    output("dpkg-deb", "--raw-extract", packages[0], tmp_path / "root")
    return tmp_path / "root"


def test_the_packaged_binary_runs_the_main_job_outside_the_checkout(rig, unpacked):
    check_main_job(rig, program=[str(unpacked / "usr/bin/weir")])


def test_the_package_has_the_opc_ua_client_and_its_notice(rig, unpacked):
    url = f"opc.tcp://{HOST}:{free_port()}"
    source = table("source.line", type="opcua", url=url, security="none", fields={"a": {"node": "i=1"}})
    assert "1 node" in Agent(rig, source, program=[str(unpacked / "usr/bin/weir")]).command("check").stdout
    notice = (unpacked / "usr/share/doc/weir/copyright").read_text()
    assert "async-opcua" in notice and "Mozilla Public License 2.0" in notice


def test_the_man_page_and_the_completions_know_every_command(unpacked):
    commands = set(re.findall(r"^  ([a-z]+)  ", weir("--help").stdout, re.MULTILINE)) - {"help"}
    assert {"run", "query"} < commands
    page = output("zcat", unpacked / "usr/share/man/man1/weir.1.gz")
    assert set(re.findall(r'\.SS "weir (\w+)"', page)) == commands
    script = unpacked / "usr/share/bash-completion/completions/weir"
    press_tab = '. "$0"; COMP_WORDS=(weir ""); COMP_CWORD=1; _weir weir "" weir; echo "${COMPREPLY[@]}"'
    assert commands <= set(output("bash", "-c", press_tab, script).split())
    for path in ("zsh/vendor-completions/_weir", "fish/vendor_completions.d/weir.fish"):
        assert "rollups" in (unpacked / "usr/share" / path).read_text()


def test_the_default_config_is_valid_as_it_is_and_with_its_examples_turned_on(unpacked):
    config = unpacked / "etc/weir/weir.toml"
    weir("check", "--config", config)
    config.write_text(re.sub(r"^#(?=\S)", "", config.read_text(), flags=re.MULTILINE))
    (config.parent / "credentials/cloud").write_text("secret")
    assert "bounds_meter" in weir("check", "--config", config).stdout


def test_the_sandbox_scores_two_or_lower(unpacked):
    shipped = unpacked / "usr/lib/systemd/system/weir.service"
    assert shipped.read_text() == UNIT.read_text()
    report = output("systemd-analyze", "security", "--offline=true", shipped)
    assert float(re.search(r"exposure level for weir.service: ([\d.]+)", report)[1]) <= 2.0


@pytest.mark.parametrize("board", sorted(PROFILES))
def test_a_board_sets_the_memory_limit_and_the_unit_allows_more(rig, board):
    limit_mib = PROFILES[board]["agent"]["memory_mib"]
    assert limit_mib < int(re.search(r"^MemoryMax=(\d+)M$", UNIT.read_text(), re.MULTILINE)[1])

    def config(rule_mib):
        sql = "SELECT lag(kind) OVER (PARTITION BY name) AS before FROM weir_events"
        return Agent(rig, f'[rule.r]\nsql = "{sql}"\nmemory = "{rule_mib}MiB"', board=board)

    ceiling = json.loads(config(1).command("check", "--json").stdout)["memory_ceiling_bytes"]
    assert ceiling < limit_mib << 20
    assert "memory" in config(limit_mib).command("check", status=2).stderr


def test_a_memory_that_an_earlier_release_accepted_is_a_warning(rig):
    # Version 0.1.0 gave this example a ceiling of 20.8 MiB, and advised the next whole number.
    example = (ROOT / "examples/xy-md02.toml").read_text()
    config = rig.dir / "weir.toml"
    config.write_text('[agent]\nmemory = "21MiB"\n' + example)
    assert "warning: the memory ceiling is" in weir("check", "--config", config).stderr
    config.write_text('[agent]\nmemory = "12MiB"\n' + example)
    assert "error: the memory ceiling is" in weir("check", "--config", config, status=2).stderr


def test_the_package_cannot_make_apt_remove_another():
    """apt meets Breaks or Conflicts by offering to remove the other package."""
    fields = set(re.findall(r"^(\S+):", (ROOT / "systemd/debian/control").read_text(), re.MULTILINE))
    assert "Depends" in fields and fields.isdisjoint({"Breaks", "Conflicts", "Replaces"})


@pytest.mark.parametrize(
    ("systemd", "status"),
    [("installed 247.3-7", 1), ("installed 252.1", 0), ("config-files 247", 0), ("", 0)],
)
def test_the_package_refuses_an_old_systemd(tmp_path, systemd, status):
    query = tmp_path / "dpkg-query"
    query.write_text(f"#!/bin/sh\nprintf '{systemd}'\n")
    query.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["sh", ROOT / "systemd/debian/preinst", "install"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "systemd 251" in done.stderr) == (status, status == 1)


def test_cross_is_configured_for_every_target():
    targets = {profile["build"]["target"] for profile in PROFILES.values()} - {"host"}
    assert set(tomllib.loads((ROOT / "Cross.toml").read_text())["target"]) == targets


def test_an_unknown_board_gets_the_list_of_boards():
    done = subprocess.run([ROOT / "boards/build", "pi-6"], capture_output=True, text=True)
    assert done.returncode == 2
    assert all(f"\n  {board} " in done.stderr for board in PROFILES)


def test_cross_is_used_where_a_container_engine_answers(tmp_path, unpacked):
    """The engine and cross are stand-ins, so this checks the script's half alone."""
    for folder in ("boards", "systemd"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("LICENSE-MIT", "Cargo.toml"):
        shutil.copy(ROOT / name, tmp_path)
    target = "armv7-unknown-linux-gnueabihf"
    built = tmp_path / f"target/cross/{target}/release/weir"
    cross = tmp_path / "cross"
    cross.write_text(f"""#!/bin/sh
        echo "$QEMU_CPU $*" >>calls
        [ "$1" = run ] || exec install -D '{unpacked}/usr/bin/weir' '{built}'
        until [ "$1" = -- ]; do shift; done
        shift
        # cross 0.2.5 keeps these for itself, wherever they stand.
        case $1 in --version | -V) shift ;; esac
        exec '{built}' "$@"
    """)
    cross.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CROSS_CONTAINER_ENGINE": "true"}
    package = tmp_path / output(tmp_path / "boards/build", "beaglebone-black", env=environment).strip()

    options = "--locked --package weir-agent --profile release --features opcua"
    options += f" --target {target} --target-dir target/cross"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls[:2] == [f" build {options}", f"cortex-a8 run --quiet {options} -- generate man"]
    assert output("dpkg-deb", "--field", package, "Architecture") == "armhf\n"
    assert weir("--version").stdout == "weir " + output("dpkg-deb", "--field", package, "Version")
    output("dpkg-deb", "--extract", package, tmp_path / "board")
    config = (tmp_path / "board/etc/weir/weir.toml").read_text()
    assert '\nboard = "beaglebone-black"\n' in config and "rtu:///dev/ttyS1" in config
