"""Makes, from one valid body, all those that differ from it in one place."""

import json

from differences import ABSENT, brief

WIDTHS = [8, 16, 32, 63, 64]
BY_TYPE = {
    bool: [True, False, 1, "true"],
    int: [-1, 0, 1, 1.0, "1", *((1 << bits) + step for bits in WIDTHS for step in (-1, 0))],
    str: ["", "x", "a b", "é", "a\0b", "x" * 5000, 1],
    dict: [{}, [], 1],
    list: [[], {}, [None]],
    type(None): [[], 1],
}

# Limits and choices that a field's type does not show.
PATHS = ["folder", "empty", "no/such"]
BY_NAME = {
    "vcpu_count": [3, 32, 33],
    "mem_size_mib": [129, 1 << 20, (1 << 20) + 1],
    "huge_pages": ["None", "2M", "Transparent", "Snapshot", "2m", "1G"],
    "cpu_template": ["C3", "T2", "T2S", "T2CL", "T2A", "V1N1", "none"],
    "boot_args": ["x" * 2047, "x" * 2048, "a\nb", "a\tb", "a -- b", '"'],
    "kernel_image_path": PATHS,
    "initrd_path": PATHS,
    "path_on_host": PATHS,
    "log_path": PATHS,
    "metrics_path": PATHS,
    "serial_out_path": PATHS,
    "uds_path": [*PATHS, "x" * 107, "x" * 108],
    "cache_type": ["Unsafe", "unsafe"],
    "io_engine": ["Async", "sync"],
    "socket": ["vhost.sock"],
    "host_dev_name": ["x" * 15, "x" * 16, "lo", "t%d"],
    "guest_mac": ["06:00:C0:00:02:0A", "06:00:c0:00:02", "6:0:c0:0:2:2", "06-00-c0-00-02-02"],
    "mtu": [67, 68],
    "guest_cid": [2],
    "amount_mib": [128, 129],
    "level": ["Off", "Error", "Warn", "Warning", "Debug", "Trace", "INFO", "trace"],
    "version": ["V1", "v2", "V3"],
    "ipv4_address": ["169.254.0.255", "169.254.1.0", "169.254.254.255", "169.254.255.0",
                     "192.0.2.9", "169.254.77", "169.254.077.1"],
    "network_interfaces": [["eth0", "eth0"], ["eth0", "eth9"]],
    "kvm_capabilities": [["!7"], ["!"], ["-1"], ["+7"], ["4294967295"], ["4294967296"]],
    "leaf": ["1", "0b1", "0X1", "0x", "0xffffffff", "0x100000000"],
    "addr": ["372", "0b1", "0xffffffff", "0x100000000"],
    "register": ["eax", "ebx", "edx", "EAX", "esi"],
    "bitmap": ["1", "0b", "0b1_x", "0bX", "0b2", "1" * 32, "1" * 33, "1" * 64, "1" * 65],
    "snapshot_type": ["Diff", "full"],
    "backend_type": ["Uffd", "file"],
    "state": ["Paused", "Resumed", "Running", "paused"],
}  # fmt: skip

# Without this field MMDS would take the address that clouds use for their own service.
ALWAYS_GIVEN = {"ipv4_address"}


def replace(container, key, value):
    copy = container.copy()
    copy[key] = value
    if value is ABSENT:
        del copy[key]
    return copy


def members(container, path, opaque):
    for key in container if isinstance(container, dict) else range(len(container)):
        value, name = container[key], f"{path}{key}"
        others = [*BY_TYPE[type(value)], *BY_NAME.get(key, [])]
        if isinstance(value, dict):
            others.append({**value, "unknown": 1})
        for other in others if key in ALWAYS_GIVEN else [ABSENT, None, *others]:
            yield f"{name}={brief(other)}", replace(container, key, other)
        if isinstance(value, dict | list) and key not in opaque:
            for label, inner in members(value, f"{name}.", opaque):
                yield label, replace(container, key, inner)


def variants(body, opaque=()):
    """Yields labels and bodies. It does not look into the members named in `opaque`."""
    first = json.dumps(dict([next(iter(body.items()))]))
    yield "as it is", body
    yield "with an unknown field", {**body, "unknown": 1}
    yield "with a field twice", f"{first[:-1]},{json.dumps(body)[1:]}".encode()
    yield from members(body, "", opaque)
