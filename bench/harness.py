"""Where things are, how a figure is reported, and how processes are measured."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parent
# Not the system's temporary folder, which may be in memory: commits should reach a disk.
WORK = ROOT / "target" / "bench"
MIB = 2**20


class Figure(NamedTuple):
    """A line of the table. `met` is None where there is no target."""

    work: str
    measured: str
    target: str = ""
    met: bool | None = None


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def build(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)


@cache
def weir() -> Path:
    if named := os.environ.get("WEIR"):
        return Path(named).resolve(strict=True)
    build("cargo", "build", "--release", "--locked", "--target-dir", ROOT / "target")
    # The build of a package would replace it where it is.
    return Path(shutil.copy(ROOT / "target/release/weir", WORK))


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads, from the process's CPU clock. /proc counts only in ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def resident_mib(pid: int, field: str) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1024


def peak_rss_mib(pid: int) -> float:
    return resident_mib(pid, "VmHWM")


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
