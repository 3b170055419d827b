"""What the ceiling counts, beside what an agent has in memory."""

import json
import signal
import subprocess
from collections.abc import Iterator

import jobs
import live
from harness import MIB, Figure, resident_mib, weir
from peers import Site


def counted_mib(site: Site) -> dict[str, float]:
    report = json.loads(subprocess.check_output([weir(), "check", "--json", "--config", site.config]))
    return {part["name"]: part["bytes"] / MIB for part in report["memory_parts"]}


def against_use() -> Iterator[Figure]:
    """the ceiling of a filter, and the code that it counts beside the code that is resident"""
    rows = jobs.readings(20_000)
    for job in ("filter", "lag"):
        sql, model = live.JOBS[job]
        with Site() as site:
            site.configure({"job": sql}, source='max_message = "16KiB"', has_page=False)
            agent = site.start_weir()
            live.load(site, [agent], rows, len(model(rows)))
            site.status()
            agent.send_signal(signal.SIGHUP)
            site.wait_logged("weir", "reloaded")
            parts, resident = counted_mib(site), resident_mib(agent.pid, "RssFile")
        if job == "filter":
            ceiling = sum(parts.values())
            work = "The ceiling of a filter on messages of up to 16 KiB, with no page"
            yield Figure(work, f"{ceiling:.1f} MiB", "16 MiB", ceiling <= 16)
        counted = parts["program code"]
        measured = f"{resident:.1f} MiB, and the ceiling counts {counted:.1f}"
        yield Figure(f"Resident code, {job}", measured, "at most that", resident <= counted)
