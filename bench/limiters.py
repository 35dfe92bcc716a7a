"""Measures the rate that each limiter lets through, as the guest counts it.

limiters.py CLOCK_NAME [FIRECRACKER], in the folder that bench/run fills
"""

import contextlib
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/integration"))

from harness import KERNEL as BUILT_KERNEL
from harness.monitor import QUIET, Monitor
from harness.network import GUEST, HOST, Network

NAMES = (BUILT_KERNEL.name, "initrd", "base.ext4")
KERNEL, INITRD, IMAGE = (Path("guest", name).absolute() for name in NAMES)
SPAN_S, REFILL_MS = 2, 100
DISK = "/sys/block/vdb/stat"
CARD = "/sys/class/net/eth0/statistics"
READ = "dd if=/dev/vdb of=/dev/null iflag=direct"
WRITE = "dd if=/dev/zero of=/dev/vdb oflag=direct"
DOWNLOAD, UPLOAD = f"nc {HOST} 1 >/dev/null", f"nc {HOST} 2 </dev/zero"


@dataclass
class Row:
    name: str
    limiter: str
    bucket: str
    rate: int
    load: str
    counter: str  # prints what has passed so far


ROWS = [
    Row(
        "Drive, bytes read",
        "Sync",
        "bandwidth",
        1000000,
        f"{READ} bs=16k",
        f"awk '{{print $3*512}}' {DISK}",
    ),
    Row("Drive, writes", "Sync", "ops", 100, f"{WRITE} bs=16k", f"awk '{{print $5}}' {DISK}"),
    Row(
        "Async drive, bytes written",
        "Async",
        "bandwidth",
        1000000,
        f"{WRITE} bs=16k",
        f"awk '{{print $7*512}}' {DISK}",
    ),
    Row("Network, bytes received", "rx", "bandwidth", 1000000, DOWNLOAD, f"cat {CARD}/rx_bytes"),
    Row("Network, bytes sent", "tx", "bandwidth", 1000000, UPLOAD, f"cat {CARD}/tx_bytes"),
    Row(
        "Network, frames sent",
        "tx",
        "ops",
        100,
        f"ping -q -i0.005 {HOST}",
        f"cat {CARD}/tx_packets",
    ),
    Row(
        "Entropy, bytes",
        "entropy",
        "bandwidth",
        6400,
        "dd if=/dev/hwrng of=/dev/shm/f bs=64",
        "stat -c%s /dev/shm/f",
    ),
]


def pump(network: Network, port: int) -> None:
    """Port 1 sends without end, and port 2 takes whatever comes."""
    listener = network.listen(port)
    listener.settimeout(None)

    def serve() -> None:
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            while connection.send(bytes(1 << 16)) if port == 1 else connection.recv(1 << 16):
                pass

    threading.Thread(target=serve, daemon=True).start()


@contextlib.contextmanager
def limited_guest(program: Path, row: Row) -> Iterator[Monitor]:
    bucket = {row.bucket: {"size": row.rate * REFILL_MS // 1000, "refill_time": REFILL_MS}}
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        contextlib.closing(Network()) as net,
    ):
        vm = Monitor(Path(folder), prefix=net.prefix, program=program)
        with open(vm.folder / "disk", "wb") as disk:
            disk.truncate(1 << 30)
        vm.put("/boot-source", kernel_image_path=KERNEL, initrd_path=INITRD, boot_args=QUIET)
        vm.add_drive("root", IMAGE, is_root_device=True, is_read_only=True)
        vm.put("/vsock", guest_cid=3, uds_path="vsock.sock")
        if row.limiter == "entropy":
            vm.put("/entropy", rate_limiter=bucket)
        elif row.limiter in ("rx", "tx"):
            limit = {f"{row.limiter}_rate_limiter": bucket}
            vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0", **limit)
        else:
            vm.add_drive("d", "disk", io_engine=row.limiter, rate_limiter=bucket)
        pump(net, 1)
        pump(net, 2)
        try:
            vm.start().sh(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up; true")
            yield vm
        finally:
            vm.kill()


def percent_of_limit(program: Path, row: Row) -> float:
    sample = f"cut -d' ' -f1 /proc/uptime; {row.counter}"
    with limited_guest(program, row) as vm:
        vm.spawn(row.load)
        printed = vm.sh(f"sleep 0.3; ({sample}) >/dev/null; {sample}; sleep {SPAN_S}; {sample}")
    began, before, ended, after = map(float, printed.split())
    return 100 * (after - before) / (ended - began) / row.rate


def main(clock: str, peer: str = "") -> None:
    programs = [Path(name).absolute() for name in ("wick-vmm", peer) if name]
    print(f"Per cent of the limit, over {SPAN_S} s of the {clock} clock.\n")
    print(f"{'':28}{'a second':>10}{'Wick':>8}" + (f"{'Firecracker':>13}" if peer else ""))
    for row in ROWS:
        shares = (f"{percent_of_limit(program, row):8.1f}" for program in programs)
        print(f"{row.name:28}{row.rate:10}" + "     ".join(shares), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
