"""Times a second run on a large workspace, and its write-back, beside an idle rsync.

[FILES=COUNT] workspace.py CLOCK_NAME [SAMPLES]
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WICK = Path(__file__).resolve().parents[1] / "build/wick"
FILES = int(os.environ.get("FILES") or 200_000)
FILE_SIZE, PER_FOLDER, CHANGED = 10_240, 100, 10


def name_of(number: int) -> str:
    folder = number // PER_FOLDER
    return f"{folder // 50}/{folder}/{number}"


def fill(tree: Path) -> None:
    content = os.urandom(FILE_SIZE)
    for number in range(FILES):
        path = f"{tree}/{name_of(number)}"
        if number % PER_FOLDER == 0:
            os.makedirs(os.path.dirname(path))
        fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(fd, content)
        os.close(fd)


def run(tree: Path, script: str) -> dict[str, float]:
    """The milliseconds of each step."""
    command = [str(WICK), "run", "--timings", "--memory=1024", f"--workspace={tree}"]
    environment = {**os.environ, "WICK_HOME": str(tree.parent / "home")}
    done = subprocess.run(
        [*command, "sh", "-ec", script], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return {step: float(ms) for step, ms in re.findall(r"wick: (\w+) +([\d.]+) ms", done.stderr)}


def rsync(tree: Path) -> float:
    began = time.monotonic()
    subprocess.run(["rsync", "-a", "--delete", f"{tree}/", tree.parent / "copy"], check=True)
    return 1000 * (time.monotonic() - began)


def sample(tree: Path) -> tuple[float, float, float]:
    names = [name_of(number) for number in range(0, FILES, FILES // CHANGED)]
    for name in names:
        (tree / name).write_bytes(os.urandom(FILE_SIZE))
    steps = run(tree, f"for name in {' '.join(names)}; do echo >>$name; done")
    rsync(tree)
    os.sync()
    return rsync(tree), steps["restore"] + steps["send"], steps["return"]


def main(clock: str, samples: str = "3") -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(tree := Path(folder, "tree"))
        first = run(tree, ":")["send"]
        rows = zip(*(sample(tree) for _ in range(int(samples))), strict=True)
        medians = [statistics.median(row) for row in rows]
    print(f"\n{FILES} files, {CHANGED} of them changed; p50 in ms of the {clock} clock")
    names = ["rsync, with no change", "Second run, to its command", "Its write-back", "First run"]
    for name, ms in zip(names, [*medians, first], strict=True):
        print(f"{name:28}{ms:10.0f}{ms / medians[0]:8.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
