"""Paused sandboxes go from one emulated host to the next, on its scratch disk."""

import subprocess

from harness import ROOT, WICK

CREATE = """wick create --name plain; wick create --name pinned --cpu-baseline x86-64-v3
    for id in plain pinned; do wick exec $id sh -c 'seq 100000 >/dev/shm/saved'; done"""
RESUME = """for id in plain pinned; do
        wick resume $id
        wick exec $id sh -c "seq 100000 | cmp -s - /dev/shm/saved && echo $id" || true
    done"""


def test_memory_outlasts_each_upgrade_and_with_a_baseline_a_move_back(tmp_path):
    def on_host(kernel, address_bits, script):
        host = ["--kernel", kernel, "--address-bits", address_bits, "--scratch", tmp_path / "disk"]
        variables = [f"PATH={WICK.parent}:/usr/bin", "WICK_HOME=/scratch/store"]
        command = ["env", *variables, "sh", "-ec", f"{script}; wick pause --all >&2"]
        done = subprocess.run(
            [ROOT / "tools/kvm-host", *host, "--", *command], capture_output=True, text=True
        )
        assert done.returncode == 0, done
        return done

    on_host("5.10", "48", CREATE)
    for kernel in ("6.1", "6.12", "newest"):
        done = on_host(kernel, "48", RESUME)
        assert done.stdout.split() == ["plain", "pinned"], (kernel, done.stderr)

    done = on_host("5.10", "46", RESUME)
    assert done.stdout.split() == ["pinned"], done.stderr
    assert "physical address width is 48, and this CPU's is 46" in done.stderr
