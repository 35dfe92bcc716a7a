"""Has a guest fill a volume, for test_volumes.py. Run it whenever that format gains a version:

tools/kvm-host --rw tests/integration/released -- \
    python3 -B tests/integration/make_released_volume.py
"""

import subprocess
import tempfile
from pathlib import Path

from harness.released import ARCHIVES, FILL_VOLUME
from harness.wick import Wick

with tempfile.TemporaryDirectory() as home:
    wick = Wick(Path(home))
    wick.output("volume", "create", "--size=1M", "data")
    wick.sh(FILL_VOLUME, "-vdata:/d")
    version = int.from_bytes((wick.home / "volumes/data/usage").read_bytes()[8:16], "little")
    archive = ARCHIVES / f"x86_64/volume-{version}.tar.xz"
    options = ["--xattrs", "--numeric-owner", "-C", home]
    subprocess.run(["tar", "-cJf", archive, *options, "volumes"], check=True)
