"""The sandbox's own tests, run by a user who has only the group of /dev/kvm."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT
from harness.jail import GID, KVM_GROUP, UID, host, stock  # noqa: F401

pytestmark = pytest.mark.host_root

MODULES = [
    "sandboxes",
    "cp",
    "workspace",
    "limits",
    "audit",
    "library",
    "kills",
    "images",
    "run",
    "terminal",
    "network",
    "mounts",
    "mount_guard",
]
SOME = "jailed or life_cycle or listed_with_modes or goes_in_and_out or example or both_families"
SOME += " or files_and_owners or keeps_owners"
MOST = "(not soak and not host_root) or rounds_of_write"


@pytest.mark.parametrize(
    "selection", [SOME, pytest.param(MOST, marks=pytest.mark.soak)], ids=["some", "most"]
)
def test_as_a_user(host, selection):  # noqa: F811
    host.admit_user()
    # The checkout, or a folder above it, may be closed to the user.
    for folder in (ROOT, *ROOT.parents):
        folder.chmod(folder.stat().st_mode | 0o001)
    files = [Path(__file__).with_name(f"test_{name}.py") for name in MODULES]
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-n", "2", "-k", selection, *files],
        user=UID,
        group=GID,
        extra_groups=[KVM_GROUP],
        env={**os.environ, "HOME": str(host.base), "TMPDIR": str(host.base)},
        check=False,
    )
    assert done.returncode == 0
