"""Instructions a message on x86-64 and ARM, counted under QEMU. The kernel's are left out."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator
from functools import partial

import files
import jobs
from harness import ROOT, Figure, build, weir
from peers import Site

BOARDS = {"arm64": "pi-64bit", "ARMv6": "pi-zero"}
# Each job runs with this many rows and with twice as many. The difference leaves out the start.
ROWS = 1000


def launcher(board: str) -> list[str]:
    build("boards/build", "--no-container", "--no-opcua", board)
    return shlex.split((ROOT / "target/boards" / board / "launcher").read_text())


def count(run: Callable[[dict[str, str], int], None], rows: int) -> int:
    """QEMU logs a line for each instruction."""
    with Site() as site:
        log = site.dir / "instructions"
        os.mkfifo(log)
        lines = site.spawn("lines", "wc", "-l", log)
        run({"QEMU_SINGLESTEP": "1", "QEMU_LOG": "exec,nochain", "QEMU_LOG_FILENAME": str(log)}, rows)
        lines.wait()
        return int(site.log("lines").split()[0])


def query(command: list[str], job: str, qemu: dict[str, str], rows: int) -> None:
    sql, model = {
        "filter": (jobs.FILTER, jobs.filtered),
        "keyed lag": (jobs.LAG, jobs.lagged),
        "keyed tumbling average": (jobs.window_sql(), lambda rows: jobs.windowed(rows)),
    }[job]
    run = files.query(sql, model(jobs.readings(rows)), rows)
    printed = subprocess.check_output([*command, *run.command[1:]], env=os.environ | qemu)
    jobs.check(job, map(json.loads, printed.splitlines()), run.expected)


def on_each_processor() -> Iterator[Figure]:
    """instructions a message on x86-64, arm64 and ARMv6, under QEMU"""
    commands = {"x86-64": ["qemu-x86_64", "-cpu", "max", str(weir())]}
    commands |= {processor: launcher(board) for processor, board in BOARDS.items()}
    for job in ("filter", "keyed lag", "keyed tumbling average"):
        counts = []
        for processor, command in commands.items():
            run = partial(query, command, job)
            counts.append(f"{processor} {(count(run, 2 * ROWS) - count(run, ROWS)) // ROWS:,}")
        yield Figure(f"Instructions a message under QEMU, {job}", "; ".join(counts))
