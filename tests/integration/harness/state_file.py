"""Reads and forges state files, by docs/formats.md."""

import ctypes
import struct
from dataclasses import dataclass

from . import ARCH

xxh64 = ctypes.CDLL("libxxhash.so.0").XXH64
xxh64.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
xxh64.restype = ctypes.c_uint64

HEADER = struct.Struct("<8sIIQ")
CPUID_ENTRY = struct.Struct("<10I")
MSR_ENTRY = struct.Struct("<I4xQ")
# The MP state, and KVM's regs, sregs, xcrs, debugregs and LAPIC.
REGISTERS_SIZE = 4 + 144 + 312 + 392 + 128 + 1024
MIDR = 0x6030_0000_0013_C000


@dataclass
class StateFile:
    version: int
    machine: int
    sections: list

    @classmethod
    def read(cls, path):
        data = path.read_bytes()
        _, version, machine, _ = HEADER.unpack_from(data)
        sections, at = [], HEADER.size + 8
        while at < len(data):
            tag, length = struct.unpack_from("<4sI", data, at)
            sections.append((tag.decode(), bytearray(data[at + 8 : at + 8 + length])))
            at += 8 + length
        return cls(version, machine, sections)

    def all(self, tag):
        return [body for found, body in self.sections if found == tag]

    def bytes(self):
        body = b"".join(
            struct.pack("<4sI", tag.encode(), len(data)) + data for tag, data in self.sections
        )
        header = HEADER.pack(b"WICKSNAP", self.version, self.machine, len(body))
        checksum = xxh64(body, len(body), xxh64(header, len(header), 0))
        return header + struct.pack("<Q", checksum) + body


def cpuid_offset(vcpu, leaf):
    (count,) = struct.unpack_from("<I", vcpu)
    offsets = (4 + index * CPUID_ENTRY.size for index in range(count))
    return next(at for at in offsets if struct.unpack_from("<II", vcpu, at) == (leaf, 0))


def split_vcpu(vcpu):
    """CPUID, the registers, the MSRs, and the rest."""
    registers_at = 4 + struct.unpack_from("<I", vcpu)[0] * CPUID_ENTRY.size
    msrs_at = registers_at + REGISTERS_SIZE
    rest_at = msrs_at + 4 + struct.unpack_from("<I", vcpu, msrs_at)[0] * MSR_ENTRY.size
    msrs = dict(MSR_ENTRY.iter_unpack(vcpu[msrs_at + 4 : rest_at]))
    return vcpu[:registers_at], vcpu[registers_at:msrs_at], msrs, vcpu[rest_at:]


def arm_registers(vcpu):
    """Where in the section each register's value lies, by KVM's id."""
    places, at = {}, 4
    for _ in range(struct.unpack_from("<I", vcpu)[0]):
        (number,) = struct.unpack_from("<Q", vcpu, at)
        places[number] = slice(at + 8, at := at + 8 + (1 << (number >> 52 & 15)))
    return places


def change_cpu(state):
    """Makes it a snapshot from a CPU of another maker."""
    vcpu = state.all("VCPU")[0]
    if ARCH == "aarch64":
        vcpu[arm_registers(vcpu)[MIDR]] = b"Fake\0\0\0\0"
    else:
        struct.pack_into("4s", vcpu, cpuid_offset(vcpu, 0) + 4 * 4, b"Fake")
