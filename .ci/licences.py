#!/usr/bin/env python3
"""Fails if a crate that goes into weir can be used under none of the licences allowed here."""

import subprocess
import sys

from license_expression import Licensing  # type: ignore[import-untyped]

ALLOWED = {
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}
# MPL-2.0 binds only the crate's own files, which weir uses unchanged. systemd/debian/copyright names these.
OPC_UA = [f"async-opcua-{part}" for part in ("client", "core", "crypto", "macros", "nodes", "types")]
ALLOWED_FOR_CRATE = {name: {"MPL-2.0"} for name in ["serialport", *OPC_UA]}
TARGETS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "arm-unknown-linux-musleabihf"]


def permits(expression: str, allowed: set[str]) -> bool:
    """Whether an SPDX expression can be met with `allowed` alone. Older crates write OR as a slash."""
    licensing = Licensing()
    parsed = licensing.parse(expression.replace("/", " OR "))
    if parsed is None:
        return False
    truth = {name: licensing.TRUE if str(name) in allowed else licensing.FALSE for name in parsed.symbols}
    return bool(parsed.subs(truth).simplify() == licensing.TRUE)


def crates() -> set[tuple[str, str]]:
    command = ["cargo", "tree", "--locked", "--edges", "no-dev", "--prefix", "none", "--format", "{p}|{l}|"]
    command += ["--all-features", *(f"--target={target}" for target in TARGETS)]
    listing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {(line.split()[0], line.split("|")[1]) for line in listing.splitlines() if line}


def main() -> int:
    used = crates()
    refused = [
        f"{name}: {licence or 'no licence is stated'}"
        for name, licence in sorted(used)
        if not permits(licence, ALLOWED | ALLOWED_FOR_CRATE.get(name, set()))
    ]
    print(*refused, f"{len(used) - len(refused)} of {len(used)} crates have an allowed licence", sep="\n")
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
