"""Says where the instructions of each traced span went, in counted microseconds."""

import argparse
import bisect
import collections
import struct
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

BLOCK = struct.Struct("<QH?B20s")  # see tracer.c
RUN = struct.Struct("<II")
PAGE = 4096
KERNEL = 0xFFFF800000000000
KERNEL_ALIGNMENT = 2 << 20
FIRST_SEGMENT = struct.Struct("<72xQQ8xQ")  # of an ELF file: its offset, address and size
MODULES = 0xFFFFFFFFC0000000  # only the host has any, and KVM is one
HOST_PROGRAMS = ("wick-vmm", "wick-fs", "wick-keeper", "wick-jailer", "wick", "bench/bench")
GUEST_PROGRAMS = ("wick-agent", "bench/streamer")
ENTRIES = ("__x64_sys_", "__do_sys_", "exc_", "sysvec_", "common_interrupt", "ret_from_fork")
ENTRIES += ("npf_interception",)


class Interval(NamedTuple):
    """One task's unbroken interval in one place, and the instructions that it ran there."""

    place: str
    functions: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.functions.values())

    @property
    def cause(self) -> str:
        entry = next((name for name in self.functions if name.startswith(ENTRIES)), "-")
        return entry.removeprefix("__x64_sys_")


class Symbols:
    def __init__(self, listing: str) -> None:
        rows = [line.split() for line in listing.splitlines()]
        code = sorted((int(row[0], 16), row[2]) for row in rows if row[1] in "tTwWi")
        self.addresses = [address for address, _ in code]
        self.names = [name.split(".")[0] for _, name in code]

    def at(self, address: int) -> str:
        index = bisect.bisect(self.addresses, address) - 1
        return self.names[index] if index >= 0 else "?"


class Program:
    def __init__(self, path: Path) -> None:
        self.content = path.read_bytes()
        self.symbols = Symbols(subprocess.check_output(["nm", "--defined-only", path], text=True))

    def find(self, address: int, code: bytes) -> str | None:
        """Loading a program moves it by whole pages."""
        for offset in range(address % PAGE, self.symbols.addresses[-1], PAGE):
            if self.content.startswith(code, offset):
                return self.symbols.at(offset)
        return None


class GuestKernel:
    """Each boot moves it by a multiple of 2 MiB. Code that it has patched keeps the last offset."""

    def __init__(self, folder: Path) -> None:
        self.symbols = Symbols((folder / "System.map").read_text())
        content = (folder / "vmlinux").read_bytes()
        start, self.address, size = FIRST_SEGMENT.unpack_from(content)
        self.text = content[start : start + size]
        self.moved_by = 0

    def find(self, address: int, code: bytes) -> str:
        offsets = range(address % KERNEL_ALIGNMENT, len(self.text), KERNEL_ALIGNMENT)
        matches = [offset for offset in offsets if self.text.startswith(code, offset)]
        if len(matches) == 1 and len(code) >= 8:
            self.moved_by = address - self.address - matches[0]
        return self.symbols.at(address - self.moved_by)


class Trace:
    def __init__(self, build: Path) -> None:
        self.folder = build / "bench/results"
        self.blocks = [*BLOCK.iter_unpack(bytes(BLOCK.size) + self.read("blocks"))]
        self.host_kernel = Symbols((self.folder / "host.map").read_text())
        self.guest_kernel = GuestKernel(build / "guest")
        self.programs = [
            [Program(build / name) for name in names] for names in (HOST_PROGRAMS, GUEST_PROGRAMS)
        ]
        self.known: dict[tuple[int, bool], tuple[str, str]] = {}

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def locate(self, number: int, in_guest: bool) -> tuple[str, str]:
        address, _, _, length, code = self.blocks[number]
        side = "guest" if in_guest else "host"
        if address >= KERNEL and in_guest:
            found = "guest's kernel", self.guest_kernel.find(address, code[:length])
        elif address >= KERNEL:
            found = "host's kernel", self.host_kernel.at(address)
        else:
            names = (program.find(address, code[:length]) for program in self.programs[in_guest])
            found = f"{side}'s programs", next(filter(None, names), "(not Wick's)")
        self.known[number, in_guest] = found
        return found

    def intervals(self, span: int) -> Iterator[Interval]:
        interval, in_guest, previous = Interval("", {}), False, ""
        for number, times in RUN.iter_unpack(self.read(f"span.{span}")):
            address, instructions, enters_guest, _, _ = self.blocks[number]
            in_guest &= address < MODULES
            place, function = self.known.get((number, in_guest)) or self.locate(number, in_guest)
            if place != interval.place or function == "__switch_to_asm" != previous:
                if interval.place:
                    yield interval
                interval = Interval(place, {})
            interval.functions[function] = (
                interval.functions.get(function, 0) + instructions * times
            )
            in_guest |= enters_guest
            previous = function
        yield interval


def describe(counts: dict[str, int], most: int) -> str:
    largest = collections.Counter(counts).most_common(most)
    return ", ".join(f"{name} {count / 1000:.1f}" for name, count in largest)


def print_summary(intervals: Iterable[Interval], most: int) -> None:
    causes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    functions: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for interval in intervals:
        causes[interval.place][interval.cause] += interval.total
        functions[interval.place].update(interval.functions)
    for place, own in sorted(functions.items(), key=lambda pair: -pair[1].total()):
        print(f"  The {place}: {own.total() / 1000:.0f}")
        if place.endswith("kernel"):
            print(f"    Entered by {describe(causes[place], most)}")
        print(f"    In {describe(own, most)}")


def print_timeline(intervals: Iterable[Interval], most: int) -> None:
    now = 0
    for interval in intervals:
        times = f"{now / 1000:8.1f} {interval.total / 1000:6.1f}"
        columns = f"{times} {interval.place:16} {interval.cause:16}"
        print(columns, describe(interval.functions, most // 4))
        now += interval.total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--timeline", action="store_true")
    parser.add_argument("--most", type=int, default=16, help="how many functions to name")
    parser.add_argument("--rows", default="", help="only the spans that have these words")
    options = parser.parse_args()
    trace = Trace(options.build)
    for span, name in enumerate(trace.read("spans").decode().splitlines()):
        if options.rows in name:
            print(f"\n{name}")
            (print_timeline if options.timeline else print_summary)(
                trace.intervals(span), options.most
            )


if __name__ == "__main__":
    main()
