"""What the OPC UA client costs those who install the package and do not use it."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jobs
import live
from harness import ROOT, WORK, Figure, build, weir
from peers import Site

ROUNDS = 5


def package() -> Path:
    if named := os.environ.get("WEIR_PACKAGE"):
        return Path(named)
    build(ROOT / "boards/build", "generic")
    return next((ROOT / "target/boards/generic").glob("*.deb"))


def peak_mib(program: Path) -> float:
    rows = jobs.readings(2 * live.RATE)
    expected = jobs.filtered(rows)
    with Site() as site:
        site.configure({"job": jobs.FILTER})
        [cost] = live.load(site, [site.start_weir(program)], rows, len(expected))
        live.check_values(site, expected)
    return cost.mib


def with_opc_ua() -> Iterator[Figure]:
    """the package's size, and its memory beside that of a build without OPC UA"""
    deb = package()
    size = int(subprocess.check_output(["dpkg-deb", "--field", deb, "Installed-Size"])) / 1024
    yield Figure("The package, with OPC UA, unpacked", f"{size:.1f} MiB", "under 13 MiB", size < 13)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        build("dpkg-deb", "--extract", deb, folder)
        packaged = Path(folder, "usr/bin/weir")
        more = statistics.median(peak_mib(packaged) - peak_mib(weir()) for _ in range(ROUNDS))
    work = "Peak RSS of the package with no OPC UA source, against a plain build"
    yield Figure(work, f"{more:.2f} MiB more", "at most 1 MiB", more <= 1)
