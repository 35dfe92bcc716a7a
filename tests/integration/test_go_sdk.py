"""The unmodified firecracker-go-sdk drives wick-vmm, which it finds on PATH as "firecracker"."""

import contextlib
import json
import os
from pathlib import Path

import pytest
from conftest import short_folder
from harness import ARCH, IMAGE, INITRD, KERNEL, receive_all, wait_for
from harness.go_sdk import GoSdk, SdkError
from harness.jail import CGROUP2, GID, UID, call, status
from harness.monitor import QUIET
from harness.network import GUEST, HOST

pytest_plugins = ["harness.jail"]

MMDS = "169.254.77.1"
MAC = "06:00:c0:00:02:02"
SECTOR = 512


@pytest.fixture
def new_sdk():
    with contextlib.ExitStack() as stack:

        def start(**options):
            sdk = GoSdk(stack.enter_context(short_folder()), **options)
            return stack.enter_context(contextlib.closing(sdk))

        yield start


def drive(name, path, is_root=False):
    flags = {"is_root_device": is_root, "is_read_only": is_root}
    return {"drive_id": name, "path_on_host": path, **flags}


# These are fields of the SDK's Config.
PROCESS = {
    "SocketPath": "api.sock",
    "LogFifo": "log",
    "LogLevel": "Debug",
    "MetricsFifo": "metrics",
    "Seccomp": {"Enabled": True},
}
MACHINE = {
    "MachineCfg": {"vcpu_count": 2, "mem_size_mib": 128},
    "KernelImagePath": KERNEL,
    "InitrdPath": INITRD,
    "KernelArgs": QUIET,
    "Drives": [drive("root", IMAGE, is_root=True)],
    "VsockDevices": [{"ID": "vsock", "Path": "vsock.sock", "CID": 3}],
}
NETWORK = {
    "NetworkInterfaces": [
        {
            "AllowMMDS": True,
            "StaticConfiguration": {
                "HostDevName": "tap0",
                "MacAddress": MAC,
                "IPConfiguration": {
                    "IPAddr": {"IP": GUEST, "Mask": [255, 255, 255, 0]},
                    "Gateway": HOST,
                },
            },
        }
    ],
    "MmdsAddress": MMDS,
    "MmdsVersion": "V1",
}


def flush_metrics(sdk, fifo):
    """The lines since the last call. They are in the FIFO by the time the action is answered."""
    sdk.CreateSyncAction(action_type="FlushMetrics")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        return [json.loads(line) for line in pipe.readall().splitlines()]


def wait_for_log(sdk, text):
    wait_for(lambda: text in (sdk.folder / "log.captured").read_text(), f"'{text}' in the log")


def shut_down(sdk):
    pid = sdk.PID()
    if ARCH == "aarch64":
        with pytest.raises(SdkError, match="has no keyboard"):
            sdk.Shutdown()
        sdk.StopVMM()
        with pytest.raises(SdkError, match="signal: terminated"):
            sdk.Wait()
    else:
        sdk.sh("until grep -q 'AT Raw' /proc/bus/input/devices; do :; done")
        sdk.Shutdown()
        sdk.Wait()
    assert not Path(f"/proc/{pid}").exists()


def use_every_device(sdk, network, disk, word):
    sdk.sh(f"echo {word} | dd of=/dev/vdb conv=fsync")
    assert disk.read_bytes().startswith(word.encode())

    with network.listen(7) as listener:
        sender = sdk.spawn(f"exec nc {HOST} 7 -e echo {word}")
        with listener.accept()[0] as connection:
            assert receive_all(connection).decode() == f"{word}\n"
        assert sender.wait() == (0, 0)

    assert sdk.Dial(Path="vsock.sock", Port=7, Text=f"{word}\nmore\n") == f"{word}\n"

    sdk.SetMetadata(latest={"word": "none", "kept": "yes"})
    sdk.UpdateMetadata(latest={"word": word})
    assert sdk.GetMetadata() == {"latest": {"word": word, "kept": "yes"}}
    assert sdk.sh(f"wget -qO- http://{MMDS}/latest/word") == word

    lines = flush_metrics(sdk, sdk.folder / "metrics")
    for group, key in [
        ("block_data", "write_bytes"),
        ("net", "tx_bytes_count"),
        ("vsock", "rx_bytes_count"),
        ("mmds", "connections_created"),
    ]:
        assert sum(line[group][key] for line in lines) > 0, (group, key)


def test_boot_pause_snapshot_restore_and_stop(new_sdk, network, tmp_path):
    disk = tmp_path / "disk"
    disk.write_bytes(bytes(8 * SECTOR))
    files = {"MemFilePath": tmp_path / "memory", "SnapshotPath": tmp_path / "state"}

    first = new_sdk(prefix=network.prefix)
    drives = [*MACHINE["Drives"], drive("data", disk)]
    first.Start(**PROCESS, **MACHINE | {"Drives": drives}, **NETWORK, VMID="first")
    info = first.DescribeInstanceInfo()
    assert (info["id"], info["state"]) == ("first", "Running")
    assert first.GetFirecrackerVersion() == info["vmm_version"]
    assert first.sh("nproc; cat /sys/class/net/eth0/address").split() == ["2", MAC]
    first.sh(f"ip route add {MMDS} dev eth0; probe listen 7 head -n1; echo kept >/dev/shm/file")
    use_every_device(first, network, disk, "booted")

    with pytest.raises(SdkError, match="the microVM is running; pause it"):
        first.CreateSnapshot(**files)
    first.PauseVM()
    assert first.DescribeInstanceInfo()["state"] == "Paused"
    first.CreateSnapshot(**files)
    wait_for_log(first, "PUT /snapshot/create")
    first.StopVMM()
    with pytest.raises(SdkError, match="signal: terminated"):
        first.Wait()

    # The SDK would add VsockDevices after the load, when it is too late for any monitor.
    second = new_sdk(prefix=network.prefix)
    second.Start(**PROCESS, Snapshot=files)
    assert second.DescribeInstanceInfo()["state"] == "Paused"
    second.ResumeVM()
    assert second.sh("cat /dev/shm/file") == "kept"
    use_every_device(second, network, disk, "restored")

    larger = tmp_path / "larger"
    larger.write_bytes(bytes(16 * SECTOR))
    second.UpdateGuestDrive(DriveID="data", PathOnHost=larger)
    second.sh("until grep -qx 16 /sys/block/vdb/size; do :; done")

    shut_down(second)


@pytest.mark.host_root
def test_a_start_through_the_jailer(host, network, new_sdk):
    sdk, files = new_sdk(), host.programs
    jailer = {
        "JailerBinary": files / "wick-jailer",
        "ExecFile": files / "wick-vmm",
        "ChrootBaseDir": host.base,
        "ID": "jailed",
        "UID": UID,
        "GID": GID,
        "NumaNode": 0,
        "CgroupVersion": "2",
    }
    # The SDK links these into the jail, so they must be on its file system.
    linked = {
        "KernelImagePath": files / KERNEL.name,
        "InitrdPath": files / INITRD.name,
        "Drives": [drive("root", files / IMAGE.name, is_root=True)],
    }
    network.ip("link delete tap0")  # for one that belongs to the jail's user
    call("nsenter", f"--net={network.path}", *f"ip tuntap add tap0 mode tap user {UID}".split())
    sdk.Start(**PROCESS, **MACHINE | linked, **NETWORK, JailerCfg=jailer, NetNS=network.path)
    root = host.jail("jailed").root
    (sdk.folder / "vsock.sock").symlink_to(root / "vsock.sock")

    pid = sdk.PID()
    process = Path(f"/proc/{pid}")
    assert (root / "wick-vmm.pid").read_text() == str(pid)
    assert (process / "root").samefile(root)
    assert (process / "ns/net").samefile(network.path)
    facts = status(process)
    assert (facts["Uid"].split(), facts["Seccomp"]) == ([str(UID)] * 4, "2")
    cgroup = CGROUP2 / "wick-vmm/jailed"
    assert [(cgroup / name).read_text() for name in ("cgroup.procs", "cpuset.mems")] == [
        f"{pid}\n",
        "0\n",
    ]

    assert sdk.DescribeInstanceInfo()["id"] == "jailed"
    sdk.SetMetadata(word="jailed")
    assert sdk.sh(f"ip route add {MMDS} dev eth0; wget -qO- http://{MMDS}/word") == "jailed"
    assert sum(line["block"]["read_bytes"] for line in flush_metrics(sdk, root / "metrics")) > 0
    wait_for_log(sdk, "InstanceStart")
    shut_down(sdk)
