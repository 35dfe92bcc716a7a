"""Where a workload can run. Each function starts a new guest, and returns what it printed.

The working folder has Wick's programs, and a store with the image.
"""

import os
import shutil
import socket
import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
FIXTURES = BUILD / "bench/mounts"
MEMORY_MIB = 256
SECONDS_MAX = 600
KERNEL_ARGS = "console=ttyS0 quiet reboot=k panic=-1 swiotlb=noforce i8042.nokbd root=/dev/vda rw"
PROFILE = f"BENCH_PROFILE={os.environ.get('BENCH_PROFILE', '')}"


def output_of(command: list, stdin=subprocess.DEVNULL) -> str:
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, **streams, text=True, timeout=SECONDS_MAX).stdout


def host_folder(workload: str) -> Path:
    """Only unpacking changes its folder, so the others are kept for the next guest."""
    folder = Path(workload).resolve()
    if workload == "unpack" and folder.exists():
        shutil.rmtree(folder)
    if not folder.exists():
        folder.mkdir()
        subprocess.run(["tar", "-xf", FIXTURES / f"{workload}.tar", "-C", folder], check=True)
    return folder


def wick_run(*arguments: str, stdin=subprocess.DEVNULL) -> str:
    options = ["--image=bench", f"--memory={MEMORY_MIB}", f"--env={PROFILE}"]
    return output_of(["./wick", "run", *options, *arguments], stdin)


def in_live_folder(workload: str) -> str:
    return wick_run("-v", f"{host_folder(workload)}:/mnt", "workload", workload)


def in_volume(workload: str) -> str:
    """The volume is new, so this suits only a workload that begins with no files."""
    return wick_run("-v", f"bench-{os.urandom(4).hex()}:/mnt", "workload", workload)


def on_own_disk(workload: str) -> str:
    with (FIXTURES / f"{workload}.tar").open("rb") as archive:
        return wick_run("sh", "-c", f"tar -x -C /mnt && workload {workload}", stdin=archive)


def qemu_command(workload: str) -> list[str]:
    """The device is on PCI, where its interrupts cost QEMU's guest the least."""
    options = f"""
        -accel kvm -cpu host -smp 1 -m {MEMORY_MIB} -M q35,memory-backend=ram,sata=off,smbus=off
        -object memory-backend-memfd,id=ram,size={MEMORY_MIB}M,share=on
        -nodefaults -display none -no-reboot -serial stdio -kernel guest/vmlinux
        -drive if=virtio,format=raw,file=qemu.disk
        -chardev socket,id=fs,path=virtiofsd.sock
        -device vhost-user-fs-pci,chardev=fs,tag=shared,queue-size=1024"""
    boot = f"{KERNEL_ARGS} {PROFILE} init=/bin/qemu-init -- {workload}"
    return ["qemu-system-x86_64", *options.split(), "-append", boot]


def under_virtiofsd(workload: str) -> str:
    subprocess.run(["cp", "--sparse=always", "home/images/bench/disk", "qemu.disk"], check=True)
    Path("virtiofsd.sock").unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("virtiofsd.sock")
        listener.listen()
        fd, source = listener.fileno(), host_folder(workload)
        command = [FIXTURES / "virtiofsd", f"--fd={fd}", "-o", f"source={source}"]
        server = subprocess.Popen(command, pass_fds=[fd], stderr=subprocess.PIPE, text=True)
    with server:
        try:
            output = output_of(qemu_command(workload))
        finally:
            server.kill()
        return output + server.communicate()[1]
