"""A valid body for each route, with every field that Firecracker has."""

from harness.monitor import QUIET

BUCKET = {"size": 1 << 30, "one_time_burst": 7, "refill_time": 100}
LIMITER = {"bandwidth": BUCKET, "ops": BUCKET}

MACHINE = {
    "vcpu_count": 2,
    "mem_size_mib": 128,
    "smt": False,
    "track_dirty_pages": True,
    "huge_pages": "None",
    "cpu_template": "None",
}
BOOT = {"kernel_image_path": "kernel", "initrd_path": "initrd", "boot_args": QUIET}
ROOT = {"drive_id": "root", "path_on_host": "image", "is_root_device": True, "is_read_only": True}
DRIVE = {
    "drive_id": "data",
    "path_on_host": "disk",
    "is_root_device": False,
    "is_read_only": False,
    "partuuid": "0eaa91a0-01",
    "cache_type": "Writeback",
    "io_engine": "Sync",
    "socket": None,
    "rate_limiter": LIMITER,
}
NIC = {
    "iface_id": "eth0",
    "host_dev_name": "tap0",
    "guest_mac": "06:00:c0:00:02:02",
    "mtu": 1400,
    "rx_rate_limiter": LIMITER,
    "tx_rate_limiter": LIMITER,
}
PMEM = {
    "id": "pm",
    "path_on_host": "pmem",
    "root_device": False,
    "read_only": False,
    "rate_limiter": LIMITER,
}
VSOCK = {"guest_cid": 3, "uds_path": "vsock.sock", "vsock_id": "old"}
BALLOON = {
    "amount_mib": 0,
    "deflate_on_oom": True,
    "stats_polling_interval_s": 1,
    "free_page_hinting": True,
    "free_page_reporting": True,
}
MMDS = {
    "network_interfaces": ["eth0"],
    "version": "V2",
    "ipv4_address": "169.254.77.1",
    "imds_compat": False,
}
LOGGER = {
    "log_path": "log",
    "level": "Info",
    "show_level": True,
    "show_log_origin": True,
    "module": "a",
}
METRICS = {"metrics_path": "metrics", "emit_id": True, "properties": {"rack": "7"}}
CPU = {
    "kvm_capabilities": ["7"],
    "cpuid_modifiers": [
        {
            "leaf": "0x1",
            "subleaf": "0x0",
            "flags": 0,
            "modifiers": [{"register": "ecx", "bitmap": "0bx0xx"}],
        }
    ],
    "msr_modifiers": [{"addr": "0x174", "bitmap": "0bxxx0"}],
}
HOTPLUG = {"total_size_mib": 1024, "block_size_mib": 2, "slot_size_mib": 128}
CREATE = {"snapshot_path": "state", "mem_file_path": "memory", "snapshot_type": "Full"}
LOAD = {
    "snapshot_path": "state",
    "mem_backend": {"backend_type": "File", "backend_path": "memory"},
    "mem_file_path": None,
    "track_dirty_pages": False,
    "enable_diff_snapshots": False,
    "resume_vm": False,
    "network_overrides": [{"iface_id": "eth0", "host_dev_name": "tap1"}],
    "vsock_override": {"uds_path": "other.sock"},
    "clock_realtime": False,
    "huge_pages": "Snapshot",
}

START = ("PUT", "/actions", {"action_type": "InstanceStart"})
FLUSH = ("PUT", "/actions", {"action_type": "FlushMetrics"})
PAUSE = ("PATCH", "/vm", {"state": "Paused"})
RESUME = ("PATCH", "/vm", {"state": "Resumed"})

BARE_VM = {"/boot-source": BOOT, "/drives/root": ROOT, "/vsock": VSOCK}
FULL_VM = {
    "/machine-config": MACHINE,
    **BARE_VM,
    "/drives/data": DRIVE,
    "/network-interfaces/eth0": NIC,
    "/pmem/pm": PMEM,
    "/balloon": BALLOON,
    "/entropy": {"rate_limiter": LIMITER},
    "/mmds/config": MMDS,
}


def configure(pair, parts):
    for path, body in parts.items():
        pair.accept("PUT", path, body)
    return pair


def boot(pair, parts):
    """Returns once both guests answer, and so have their drivers up."""
    configure(pair, parts).accept(*START)
    for monitor in pair.monitors:
        monitor.sh("true")
    return pair
