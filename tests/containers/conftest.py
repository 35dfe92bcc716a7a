"""Runs on the emulated host, whose scratch disk make-host has filled."""

import os
import subprocess
from pathlib import Path

import pytest
from engines import ENGINES, Engine, Host
from harness import ROOT, wait_for

# What a boot would have done. There is no systemd to manage cgroups or keep a journal.
BOOT = """
    mount -t tmpfs run /run; mount -t securityfs securityfs /sys/kernel/security
    mount --make-rshared /; hostname host; echo 127.0.0.1 localhost host >/etc/hosts
    chgrp kvm /dev/kvm; chmod 660 /dev/kvm; chmod 666 /dev/net/tun
    install -d -o user -m 700 /run/user/1000
    printf '%s\\n' '[engine]' 'cgroup_manager = "cgroupfs"' 'events_logger = "file"' \\
        >/etc/containers/containers.conf
    /var/lib/dpkg/info/wick.postinst configure
    echo booted; exec sleep infinity"""


@pytest.fixture(scope="session")
def host():
    assert os.environ.get("WICK_EMULATED_HOST"), "run 'make test-containers'"
    for module in sorted(Path(os.environ["CONTAINER_MODULES"]).iterdir()):
        # Some are loaded already, and some accelerate another CPU.
        subprocess.run(["busybox", "insmod", module], capture_output=True, check=False)
    enter = [ROOT / "tests/package/enter", "/scratch/root", "sh", "-ec", BOOT]
    with subprocess.Popen(enter, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"booted\n"
            yield Host(holder.pid)
        finally:
            holder.kill()


@pytest.fixture(scope="session")
def docker(host):
    start = [*host.as_root, "sh", "-c", "exec dockerd >/tmp/dockerd.log 2>&1"]
    with subprocess.Popen(start) as daemon:
        try:
            wait_for(lambda: daemon.poll() or host("docker info").returncode == 0, "Docker")
            assert daemon.poll() is None, host.output("cat /tmp/dockerd.log")
            yield Engine(host, "docker")
        finally:
            daemon.terminate()


@pytest.fixture(scope="session")
def podman(host):
    return Engine(host, "podman")


@pytest.fixture(scope="session", params=ENGINES)
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def _denials():
    """Shows what AppArmor has refused during a test that fails."""
    yield
    log = subprocess.check_output(["dmesg", "--read-clear"], text=True)
    print(*(line for line in log.splitlines() if "DENIED" in line), sep="\n")
