"""What the built programs and a running monitor's address space are made of."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD

PR_SET_MEMORY_MERGE = 67
PROGRAMS = ["wick-vmm", "wick-jailer", "wick", "wick-agent"]
HELPERS = ["wick-import", "wick-service", "wick-ssh"]
SWITCHES = {
    "-fPIE",
    "-fstack-protector-strong",
    "-fstack-clash-protection",
    "-ftrivial-auto-var-init=zero",
}


def readelf(program, *options):
    return subprocess.check_output(["readelf", "--wide", *options, BUILD / program], text=True)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_is_a_static_pie_with_full_relro(program):
    segments = dict(
        re.findall(r"^ +([A-Z_]+) +(?:0x\w+ +){5}([RWE ]{3})", readelf(program, "-l"), re.M)
    )
    dynamic = readelf(program, "-d")
    assert {"INTERP", "GNU_RELRO"} & segments.keys() == {"GNU_RELRO"}
    assert not re.search("NEEDED|TEXTREL", dynamic)
    assert re.search(r"FLAGS_1.* NOW PIE", dynamic)
    assert segments["GNU_STACK"] == "RW "
    assert " RWE " not in readelf(program, "-l")


@pytest.mark.parametrize("program", HELPERS)
def test_a_helper_with_shared_libraries_is_a_pie_with_full_relro(program):
    assert re.search(r"FLAGS_1.* NOW PIE", readelf(program, "-d"))
    assert "GNU_RELRO" in readelf(program, "-l")


@pytest.mark.parametrize("program", [*PROGRAMS, *HELPERS])
def test_every_file_of_a_program_was_compiled_with_the_defences(program):
    commands = re.findall(
        r"GNU C.*", readelf(program, "-p", ".GCC.command.line").replace("-fPIC", "-fPIE")
    )
    assert {frozenset(SWITCHES - set(command.split())) for command in commands} == {frozenset()}
    # libc itself calls none of these, so they are linked only for fortified code.
    assert re.search(r" __(v?snprintf|vasprintf)_chk\b", readelf(program, "-s"), re.M)


@pytest.mark.parametrize("is_restored", [False, True])
def test_guest_ram_lies_between_guards_and_out_of_dumps(new_monitor, snapshot, is_restored):
    prctl = ctypes.CDLL(None).prctl
    vm = new_monitor(
        preexec_fn=lambda: prctl(PR_SET_MEMORY_MERGE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    )
    (vm.load(snapshot) if is_restored else vm.configure().start()).sh("true")
    smaps = Path(f"/proc/{vm.process.pid}/smaps").read_text()
    found = re.findall(r"^(\w+)-(\w+) (\S+).*?^VmFlags:(.*?)$", smaps, re.M | re.S)
    mappings = [(int(a, 16), int(b, 16), mode, flags.split()) for a, b, mode, flags in found]
    (at,) = (n for n, (start, end, *_) in enumerate(mappings) if end - start == 128 << 20)
    below, (start, end, mode, flags), above = mappings[at - 1 : at + 2]
    assert (below[1], below[2], mode, above[0], above[2]) == (start, "---p", "rw-p", end, "---p")
    assert {"dd", "mg"} & set(flags) == {"dd"}
    assert not any("w" in mode and "x" in mode for _, _, mode, _ in mappings)
