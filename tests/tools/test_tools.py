"""The build's own scripts. These run outside the emulated host."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ARCH, KERNEL, ROOT


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def copy_of_kernel_config(tmp_path):
    return Path(shutil.copytree(ROOT / "guest-kernel-config", tmp_path / "config"))


def test_the_kernel_cache_ignores_comments_and_how_a_fragment_was_saved(tmp_path):
    config = copy_of_kernel_config(tmp_path)
    fragment = config / f"{ARCH}.config"
    options = [line for line in fragment.read_text().splitlines() if "CONFIG_" in line]
    fragment.write_text("\ufeff" + " \r\n".join(options) + "\r\n# A comment")
    done = run(config / "build", tmp_path / "out")
    assert (done.returncode, done.stdout) == (0, "")
    assert (tmp_path / "out" / KERNEL.name).read_bytes() == KERNEL.read_bytes()


@pytest.mark.soak
def test_an_option_that_does_not_take_fails_the_kernel_build(tmp_path):
    config = copy_of_kernel_config(tmp_path)
    with open(config / "common.config", "a") as fragment:
        fragment.write("CONFIG_NO_SUCH_THING=y\nCONFIG_BTRFS_ASSERT=y\n# CONFIG_MMU is not set\n")
    done = run(config / "build", tmp_path / "out", env={**os.environ, "WICK_CACHE": str(tmp_path)})
    assert done.returncode == 1
    missed = ["CONFIG_NO_SUCH_THING=y", "CONFIG_BTRFS_ASSERT=y", "# CONFIG_MMU is not set"]
    assert [line.strip() for line in done.stderr.splitlines()[-3:]] == missed
    assert not list((tmp_path / "out").iterdir())


def test_a_missing_kernel_source_is_named(tmp_path):
    environment = {**os.environ, "KERNEL_SOURCE": "/nowhere"}
    done = run(ROOT / "guest-kernel-config/build", tmp_path, env=environment)
    assert done.returncode == 1
    assert "/nowhere does not exist; install linux-source-6.12, or set KERNEL_SOURCE" in done.stderr


@pytest.mark.parametrize(
    ("file", "header", "is_allowed"),
    [
        ("devices/a.c", '"snapshot/visitor.h"', True),
        ("devices/a.c", '"vmm/machine.h"', False),
        ("devices/a.c", '"devices/../vmm/machine.h"', False),
        ("devices/a.c", "<linux/kvm.h>", False),
        ("api/a.c", '"devices/config.h"', True),
        ("api/a.c", '"devices/block/block.h"', False),
        ("vmm/a.c", '"vmm/x86_64/layout.h"', False),
        ("sandbox/a.h", '"guest/agent/command.h"', False),
        ("service/tenants/a.c", '"service/core/service.h"', False),
        ("service/tenants/a.c", '"service/fleet/node.h"', False),
        ("service/core/a.c", '"service/tenants/accounts.h"', True),
        ("service/core/a.c", '"service/fleet/node.h"', False),
        ("service/core/a.c", '"service/http/status.h"', False),
        ("service/core/a.c", '"service/e2b/router.h"', False),
        ("service/http/a.c", '"service/core/instance.h"', False),
        ("service/http/a.c", '"sandbox/sandbox.h"', False),
        ("service/e2b/a.c", '"service/core/instance.h"', True),
        ("service/e2b/a.c", '"service/fleet/node.h"', False),
        ("service/fleet/a.c", '"service/core/instance.h"', True),
        ("service/fleet/bucket/a.c", '"service/fleet/node.h"', False),
        ("service/util.h", '"service/fleet/node.h"', False),
        ("cli/a.c", '"sandbox/workspace.h"', True),
        ("cli/a.c", '"sandbox/handle.h"', False),
        ("cli/a.c", '"sandbox/workspace/merge.h"', False),
        ("libwick/worker/a.c", '"sandbox/sandbox.h"', True),
        ("libwick/worker/a.c", '"sandbox/store/record.h"', False),
        ("newcomer/a.c", '"base/err.h"', False),
    ],
)
def test_the_include_rule(tmp_path, file, header, is_allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    done = run(ROOT / "tools/check-includes", tmp_path)
    assert (done.returncode == 0, file in done.stdout) == (is_allowed, not is_allowed)


def test_the_guest_tests_are_collected_before_anything_is_built(tmp_path):
    """make compiles them by collecting them, beside the rest of the build."""
    for entry in ROOT.iterdir():
        if entry.name not in ("build", "tests"):
            (tmp_path / entry.name).symlink_to(entry)
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    done = run(sys.executable, "-m", "pytest", "--collect-only", "tests/integration", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def test_the_emulated_host(tmp_path):
    shared, private = tmp_path / "shared, with a comma", tmp_path / "private"
    shared.mkdir()
    host = [ROOT / "tools/kvm-host", "--scratch", tmp_path / "disk"]
    script = f"""test -c /dev/kvm; echo kept >/scratch/file; echo out >'{shared}/file'
        touch {private}; ls /sys/class/net; nproc; dmesg | grep -o 'Brought up.*'
        printf %s "$1" >/dev/stderr; sleep 1000 & exit 7"""
    done = run(*host, "--rw", shared, "--", "sh", "-ec", script, "-", "a 'b' $c")
    assert (done.returncode, done.stderr) == (7, "a 'b' $c")
    assert done.stdout.splitlines() == ["lo", "2", "Brought up 1 node, 1 CPU"]
    assert ((shared / "file").read_text(), private.exists()) == ("out\n", False)

    # The machine calls out to say that it listens, and then sends the file to a crowd of callers.
    outside, inside_port = socket.create_server(("127.0.0.1", 0)), free_port()
    outside_port, received, crowd = outside.getsockname()[1], [], threading.Barrier(16)

    def call(_):
        crowd.wait()
        with socket.create_connection(("127.0.0.1", inside_port)) as connection:
            return connection.makefile().read()

    def call_back():
        outside.accept()[0].close()
        with ThreadPoolExecutor(crowd.parties) as pool:
            received.extend(pool.map(call, range(crowd.parties)))
        outside.accept()[0].close()

    threading.Thread(target=call_back, daemon=True).start()
    script = f"""import socket
server = socket.create_server(("127.0.0.1", {inside_port}))
socket.create_connection(("127.0.0.1", {outside_port})).recv(1)
for _ in range({crowd.parties}):
    server.accept()[0].sendall(open("/scratch/file", "rb").read())
socket.create_connection(("127.0.0.1", {outside_port})).recv(1)"""
    ports = ["--publish", str(inside_port), "--reach", str(outside_port)]
    done = run(*host, *ports, "--", "/usr/bin/python3", "-c", script)
    assert (done.returncode, received) == (0, ["kept\n"] * crowd.parties), done.stderr
    done = run(*host, "--publish", str(outside_port), "--", "true")
    assert (done.returncode, f"publish port {outside_port}" in done.stderr) == (125, True)


@pytest.mark.x86_64
@pytest.mark.soak
def test_the_emulated_host_outlasts_vms_that_come_and_go():
    """Only x86 patches code by way of a breakpoint."""
    script = """import fcntl, os, threading
def switch_tasks():
    while True:
        os.sched_yield()
threading.Thread(target=switch_tasks, daemon=True).start()
kvm = os.open("/dev/kvm", os.O_RDWR)
for _ in range(300):
    vm = fcntl.ioctl(kvm, 0xAE01)
    fcntl.ioctl(vm, 0xAE60)
    os.close(fcntl.ioctl(vm, 0xAE41))
    os.close(vm)
pids = filter(str.isdigit, os.listdir("/proc"))
print(sum("pause" in open(f"/proc/{pid}/wchan").read() for pid in pids))"""
    done = run(ROOT / "tools/kvm-host", "--", "/usr/bin/python3", "-c", script)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr


def test_the_emulated_host_times_out():
    done = run(ROOT / "tools/kvm-host", "--timeout", "1", "--", "sleep", "1000")
    assert (done.returncode, "raise --timeout" in done.stderr) == (124, True)


def test_a_paused_sandbox_survives_a_reboot_and_a_running_one_a_power_cut(tmp_path):
    def boot_and_run(script):
        prelude = f"export WICK_HOME=/scratch/home PATH=$PATH:{ROOT}/build\n"
        scratch = ["--scratch", tmp_path / "scratch"]
        return run(ROOT / "tools/kvm-host", *scratch, "--", "sh", "-ec", prelude + script)

    boot_and_run("""wick create --name=paused
        wick exec paused sh -c 'echo ram >/dev/shm/a'
        wick fork paused --name=running
        wick exec running sh -c 'echo disk >/b; sync'
        wick pause paused
        busybox poweroff -fn""")
    done = boot_and_run("""wick resume paused; wick exec paused cat /dev/shm/a
        wick resume running; wick exec running cat /b""")
    assert (done.returncode, done.stdout) == (0, "ram\ndisk\n"), done.stderr
    assert done.stderr.count("has booted from its disk") == 1
