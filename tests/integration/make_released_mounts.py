"""Saves a guest's open files, for test_mounts_last.py. Run it whenever that format gains a version:

tools/kvm-host --rw tests/integration/released -- \
    python3 -B tests/integration/make_released_mounts.py
"""

import tarfile
import tempfile
from pathlib import Path

from harness.mounted import pause_with_open_files
from harness.released import ARCHIVES
from harness.wick import Wick

with tempfile.TemporaryDirectory() as folder:
    wick = Wick(Path(folder, "home"))
    _, saved = pause_with_open_files(wick, Path(folder, "project"))
    version = int.from_bytes(saved.read_bytes()[8:16], "little")
    with tarfile.open(ARCHIVES / f"x86_64/mounts-{version}.tar.xz", "w:xz") as archive:
        archive.add(saved, "mounts")
