"""Times work on files in a live folder, in a volume, on a guest's own disk, and under virtiofsd.

measure.py CLOCK_NAME ROW_WORDS    (bench/run prepares the working folder)
"""

import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import places
from sizes import LARGE_BYTES

RESULTS = places.BUILD / "bench/results"
# A row for each time that a workload prints.
STEPS = {
    "read": [("sequential read", "MB/s")],
    "status": [("first git status", "ms"), ("second git status", "ms")],
    "unpack": [("unpack small files", "ms")],
}
PLACES = {
    "Live folder": (places.in_live_folder, list(STEPS)),
    "Volume": (places.in_volume, ["unpack"]),
    "Own disk": (places.on_own_disk, list(STEPS)),
    "virtiofsd": (places.under_virtiofsd, list(STEPS)),
}


def take_sample(place: Callable[[str], str], workload: str) -> list[float]:
    output = place(workload)
    if "finished" not in output.split():
        sys.exit(f"the workload '{workload}' failed:\n{output}")
    return [float(ms) for ms in re.findall(r"^ms=([\d.]+)", output, re.MULTILINE)]


def measure(title: str, workload: str) -> list[dict]:
    count = int(os.environ.get("BENCH_SAMPLES") or 1)
    samples = [take_sample(PLACES[title][0], workload) for _ in range(count)]
    rows = []
    for (step, unit), times in zip(STEPS[workload], zip(*samples, strict=True), strict=True):
        figures = [statistics.median(times), max(times)]
        p50, p99 = (ms if unit == "ms" else LARGE_BYTES / 1000 / ms for ms in figures)
        rows.append({"name": f"{title}: {step}", "unit": unit, "p50": p50, "p99": p99})
        print(f"{rows[-1]['name']:48} {unit:4} {p50:9.2f} {p99:9.2f}", flush=True)
    if os.environ.get("BENCH_PROFILE"):
        with (RESULTS / "spans").open("a") as spans:
            spans.writelines(f"{row['name']}\n" for row in rows)
    return rows


def is_wanted(title: str, workload: str, words: str) -> bool:
    names = [f"{title}: {step}".lower() for step, _ in STEPS[workload]]
    if not any(word in name for word in words.lower().split("|") for name in names):
        return False
    if title == "virtiofsd" and (os.geteuid() != 0 or os.uname().machine != "x86_64"):
        print(f"'{names[0]}' is left out, since it needs root on x86-64", file=sys.stderr)
        return False
    return True


def main(clock: str, words: str) -> None:
    every = [(title, workload) for title in PLACES for workload in PLACES[title][1]]
    wanted = [pair for pair in every if is_wanted(*pair, words)]
    if not wanted:
        return
    os.environ["WICK_HOME"] = str(Path("home").resolve())
    image = places.FIXTURES / "images/bench"
    subprocess.run(["cp", "-r", "--sparse=always", image, "home/images"], check=True)
    print(f"\nOn the {clock} clock, timed in a guest with 1 vCPU and {places.MEMORY_MIB} MiB.\n")
    print(f"{'':53} {'p50':>9} {'p99':>9}", flush=True)
    rows = [row for pair in wanted for row in measure(*pair)]
    report = json.dumps({"clock": clock, "rows": rows}, indent=1)
    (RESULTS / f"{clock}-mounts.json").write_text(report)


if __name__ == "__main__":
    main(*sys.argv[1:])
