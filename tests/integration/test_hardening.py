"""What the built programs and a running monitor's address space are made of."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD

PROGRAMS = ["wick-vmm", "wick-jailer", "wick", "wick-agent"]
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
    assert "INTERP" not in segments and "NEEDED" not in dynamic and "TEXTREL" not in dynamic
    assert re.search(r"FLAGS_1.* NOW PIE", dynamic) and "GNU_RELRO" in segments
    assert segments["GNU_STACK"] == "RW "
    assert " RWE " not in readelf(program, "-l")


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_file_of_a_program_was_compiled_with_the_defences(program):
    commands = re.findall(r"GNU C.*", readelf(program, "-p", ".GCC.command.line"))
    assert commands and all(set(command.split()) >= SWITCHES for command in commands)
    # libc itself calls neither of these, so they are linked only for fortified code.
    assert re.search(r" __(v?snprintf|vasprintf)_chk$", readelf(program, "-s"), re.M)


@pytest.mark.parametrize("is_restored", [False, True])
def test_guest_ram_lies_between_guards_and_out_of_dumps(vm, snapshot, is_restored):
    (vm.load(snapshot) if is_restored else vm.configure().start()).sh("true")
    smaps = Path(f"/proc/{vm.process.pid}/smaps").read_text()
    found = re.findall(r"^(\w+)-(\w+) (\S+).*?^VmFlags:(.*?)$", smaps, re.M | re.S)
    mappings = [(int(a, 16), int(b, 16), mode, flags.split()) for a, b, mode, flags in found]
    (at,) = (n for n, (start, end, *_) in enumerate(mappings) if end - start == 128 << 20)
    below, (start, end, mode, flags), above = mappings[at - 1 : at + 2]
    assert (below[1], below[2], mode, above[0], above[2]) == (start, "---p", "rw-p", end, "---p")
    assert "dd" in flags and "mg" not in flags
    assert not any("w" in mode and "x" in mode for _, _, mode, _ in mappings)
