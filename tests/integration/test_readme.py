"""The README's demo and the monitor page's curl example. tests/package runs the others."""

import re
import subprocess

import pytest
from harness import BUILD, KERNEL, ROOT, TIMEOUT, examples


def test_the_curl_example(tmp_path):
    script = examples("docs/monitor.md")[0]
    script = script.replace("vmlinux", KERNEL.name)  # as the page tells Arm's users to
    (tmp_path / "build").symlink_to(BUILD)
    options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, "timeout": TIMEOUT, "text": True}
    output = subprocess.check_output(["sh", "-ec", script], **options)
    assert re.search(r"^Linux \S+ 6\.12", output, re.MULTILINE)
    assert "the guest powered off" in output


@pytest.mark.soak
def test_the_demo():
    output = subprocess.check_output([ROOT / "tools/demo"], timeout=2 * TIMEOUT, text=True)
    steps = re.findall(r"^wick: (\w+) +[\d.]+ ms$", output, re.MULTILINE)
    assert steps == ["boot", "snapshot"] + ["restore", "command"] * 4
    assert "left: /dev /proc /sys\n" in output
    assert "/bin/busybox\n/etc/passwd\n" in output
