"""examples/cortex-m on an emulated Cortex-M3. It has no allocator, or it would not have linked."""

import subprocess
import tomllib

from support import ROOT

TARGET = "thumbv7m-none-eabi"
EXPECTED = """\
pump 1: min 2, max 2.02, mean 2.01
pump 2: min 2.04, max 2.04, mean 2.04
pump 2: min 2.6, max 2.6, mean 2.60
pump 1: min 2.56, max 2.64, mean 2.60
pump 1: min 1.2, max 1.22, mean 1.21
lag 20 s, pump 2: no room for a new key: the capacity is 1
lag 40 s, pump 1: +2
lead 0 s, pump 1: 202
lead 20 s, pump 2: 260
lead 40 s, pump 1: 264
lead 60 s, pump 2: none
lead 80 s, pump 1: 256
lead 100 s, pump 1: 120
lead 120 s, pump 1: 122
lead 140 s, pump 1: 124
lead 250 s, pump 1: 200
lead 260 s, pump 1: none
closed 0..40 s: count 3, min 200, mean 202, max 204
closed 60..100 s: count 3, min 256, mean 260, max 264
breach max: 264
closed 120..140 s: count 2, min 120, mean 121, max 122
ring 250..260 s: count 2, min 124, mean 162, max 200
ring 120..140 s: count 2, min 120, mean 121, max 122
ring 60..100 s: count 3, min 256, mean 260, max 264
run 0..40 s: count 3, min 200, mean 202, max 204
run 60..100 s: count 3, min 256, mean 260, max 264
run 120..250 s: count 3, min 120, mean 122, max 124
run 260..260 s: count 1, min 200, mean 200, max 200
"""


def test_the_firmware_operators_on_bare_metal():
    cargo = tomllib.loads((ROOT / "examples/cortex-m/.cargo/config.toml").read_text())
    command = [
        *cargo["target"][TARGET]["runner"].split(),
        ROOT / f"target/cortex-m/{TARGET}/release/weir-cortex-m",
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, EXPECTED), done.stderr
