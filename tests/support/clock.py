"""A wall clock for the agent alone, moved by libfaketime."""

import os
import time
from pathlib import Path

DAY_S = 86400


class WallClock:
    """Start the agent with `env=clock.environment`."""

    def __init__(self, rig):
        self._file = rig.dir / "offset"
        self.environment = os.environ | {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, day):
        """To just after the start of a day, counted from 1970."""
        self.shift(day * DAY_S + 60 - int(time.time()))

    def shift(self, seconds):
        """To so far ahead of this machine's clock."""
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._file)
