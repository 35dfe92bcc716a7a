"""Saves a guest in today's formats, for test_released.py. Run it once for each new version,
on each architecture:

tools/kvm-host --rw tests/integration/released -- python3 tests/integration/make_released.py
"""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from harness import ARCH, bare_guest
from harness.monitor import Monitor
from harness.network import Network
from harness.state_file import StateFile

# Features that another release of the emulator or of KVM might not offer.
HIDDEN = [("0x7", 1, "ebx ecx edx"), ("0x40000001", 0, "eax"), ("0x80000008", 0, "ebx")]
TEMPLATE = [
    {
        "leaf": leaf,
        "subleaf": "0x0",
        "flags": flags,
        "modifiers": [{"register": name, "bitmap": "0" * 32} for name in registers.split()],
    }
    for leaf, flags, registers in HIDDEN
]

with contextlib.closing(Network()) as network, tempfile.TemporaryDirectory() as folder:
    vm = Monitor(Path(folder), prefix=network.prefix)
    if ARCH == "x86_64":
        vm.put("/cpu-config", cpuid_modifiers=TEMPLATE)
    bare_guest.await_rounds(bare_guest.start(vm, "behave"), 3)
    version = StateFile.read(vm.save().state).version
    vm.kill()
    archive = Path(__file__).parent / f"released/{ARCH}/version-{version}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    files = ["snapshot.state", "snapshot.memory", "layer", "sync", "async", "pmem"]
    options = ["--sparse", "--numeric-owner", "-C", folder]
    subprocess.run(["tar", "-cJf", archive, *options, *files], check=True)
