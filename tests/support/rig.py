"""Scratch space, child processes, ports and waiting."""

import itertools
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
# The heaviest waits take 40 s with an unoptimised build, and longer on a busy machine.
PATIENCE_S = 240

# These lie below the range that the kernel gives to outgoing connections, so a port stays free while a
# test has its server stopped.
_PORTS = range(10000, 32000)
_next_port = itertools.count(os.getpid() * 211)
_claims = []


def free_port():
    """A loopback TCP port that nothing listens on, and that no other test process will pick."""
    for _ in _PORTS:
        port = _PORTS[next(_next_port) % len(_PORTS)]
        # Holding the UDP port of the same number is the claim.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, port))
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        del _claims[:-200]
        return port
    raise OSError("no free port on loopback")


def wait_for(condition, what, seconds=PATIENCE_S):
    """Returns the first true result of `condition`. `what` is a text, or a function that gives one."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.2)
    return result


class Rig(ExitStack):
    """Ends, in reverse order, whatever a test has started."""

    def __init__(self, folder):
        super().__init__()
        self.dir = Path(folder)

    def spawn(self, name, command, **options):
        """Starts a process whose output is appended to NAME.log, unless `options` send it elsewhere."""
        with open(self.dir / f"{name}.log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen([str(word) for word in command], **(streams | options))
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def log(self, name):
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def print_logs(self):
        for path in sorted(self.dir.glob("*.log")):
            print(f"--- end of {path.name}", *self.log(path.stem).splitlines()[-40:], sep="\n")
