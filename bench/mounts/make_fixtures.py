"""Makes what the rows of mounts work on: an archive for each workload, and the guests' image.

make_fixtures.py WICK STOPWATCH OUTPUT
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sizes import FILES_PER_FOLDER, LARGE_BYTES, REPOSITORY_FILES, UNPACKED_FILES

HERE = Path(__file__).parent
LONG_AGO = 1_600_000_000  # Git reads a file again unless it is older than the index
TAR = ["tar", "--create", "--owner=0", "--group=0", "--numeric-owner", "--sort=name"]


def fill(tree: Path, count: int, size_max: int) -> None:
    """Folders are three deep, with ten in each."""
    generator = random.Random(count)
    for number in range(count):
        digits = f"{number // FILES_PER_FOLDER:03}"
        path = tree.joinpath(*(f"part-{digit}" for digit in digits), f"source-{number}.c")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(generator.randbytes(generator.randint(1, size_max // 2)).hex())
        os.utime(path, (LONG_AGO, LONG_AGO))


def make_repository(tree: Path) -> None:
    def git(*arguments: str) -> None:
        alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", "-C", tree, *arguments], env=alone, check=True)

    fill(tree, REPOSITORY_FILES, 512)
    git("init", "--quiet", "--initial-branch=main", "--template=")
    # Git then compares only sizes and mtimes, so one index is fresh for every copy of the files.
    git("config", "core.checkStat", "minimal")
    git("config", "core.trustctime", "false")
    git("-c", "core.bigFileThreshold=1", "add", ".")  # straight into a pack
    author = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    git(*author, "-c", "gc.auto=0", "commit", "--quiet", "--message=Add the files")
    git("repack", "-adq", "--window=0")


def make_root(root: Path, stopwatch: str) -> None:
    """BusyBox, with this machine's Git and GNU tar."""
    for name in ("bin", "dev", "mnt", "proc", "root", "tmp"):
        (root / name).mkdir(parents=True)
    programs = ["/usr/bin/git", "/usr/bin/tar"]
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    for path in {*programs, *libraries, "/bin/busybox"}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "usr/share/git-core/templates").mkdir(parents=True)
    for applet in set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split()):
        if applet != "busybox":
            (root / "bin" / applet).symlink_to("busybox")
    for path in (stopwatch, HERE / "workload", HERE / "qemu-init"):
        shutil.copy(path, root / "bin")


def pack(tree: Path, archive: Path) -> None:
    subprocess.run([*TAR, "--file", archive, "-C", tree, "."], check=True)


def main(wick: str, stopwatch: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for name in ("read", "status", "unpack"):
            (work / name).mkdir()
        (work / "read/large").write_bytes(random.Random(0).randbytes(LARGE_BYTES))
        make_repository(work / "status")
        for name in ("read", "status", "unpack"):
            pack(work / name, Path(output, f"{name}.tar"))

        make_root(work / "root", stopwatch)
        fill(work / "small", UNPACKED_FILES, 4096)
        pack(work / "small", work / "root/small-files.tar")
        pack(work / "root", work / "root.tar")
        store = {**os.environ, "WICK_HOME": os.path.abspath(output)}
        subprocess.run([wick, "image", "import", work / "root.tar", "bench"], env=store, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
