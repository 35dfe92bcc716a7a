"""Checks that the other tests run on the host that make has named."""

import os
import re
from pathlib import Path


def test_the_host_is_the_one_that_was_asked_for():
    cpu = Path("/proc/cpuinfo").read_text()
    linux = tuple(map(int, re.match(r"(\d+)\.(\d+)", os.uname().release).groups()))
    ept = Path("/sys/module/kvm_intel/parameters/ept")
    traits = {
        "linux-5.10": linux == (5, 10),
        "linux-6.1": linux == (6, 1),
        "linux-newest": linux > (6, 12),
        "39-bits": "39 bits physical" in cpu,
        "no-xsave": " xsave " not in cpu,
        "intel": ept.exists() and ept.read_text() == "Y\n" and " avx512f " in cpu,
    }
    assert traits[os.environ["WICK_TEST_HOST"]], (linux, cpu)
