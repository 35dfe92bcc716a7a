"""wick doctor, and what each program says on a host whose KVM it cannot use."""

import ctypes
import os

import pytest

IN_OPEN = 0x20
START = ("PUT", "/actions", {"action_type": "InstanceStart"})

# Each script hides the real device, so the stand-in for PVM is safe to get wrong.
HOSTS = {
    "missing": (
        "mount -t tmpfs tmpfs /dev; touch /dev/null; mount -t tmpfs tmpfs /sys/class/misc",
        "open /dev/kvm: No such file or directory; enable virtualization in the firmware",
    ),
    "not passed on": (
        "mount -t tmpfs tmpfs /dev; touch /dev/null",
        "open /dev/kvm: No such file or directory; this kernel has KVM, so start the container",
    ),
    "forbidden": (
        "chmod 0 {stand_in}; mount --bind {stand_in} /dev/kvm; "
        'set -- setpriv --bounding-set=-all --inh-caps=-all "$@"',
        "open /dev/kvm: Permission denied; join the group that owns it",
    ),
    "not KVM": (
        "mount --bind {stand_in} /dev/kvm",
        "use /dev/kvm: it does not answer as KVM; recreate it",
    ),
    "PVM": (
        "mount --bind {stand_in} /dev/kvm; mount -t tmpfs tmpfs /sys/module; "
        "mkdir /sys/module/kvm_pvm",
        "use /dev/kvm: it is backed by PVM, which cannot run standard guests; use a host with",
    ),
}


def watch_for_opens(path):
    libc = ctypes.CDLL(None)
    fd = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(fd, bytes(path), IN_OPEN) >= 0
    return os.fdopen(fd, "rb", buffering=0)


def test_doctor_on_a_good_host(wick):
    done = wick("doctor")
    assert (done.returncode, done.stdout.count(b"ok  ")) == (0, 5)
    assert done.stdout.endswith(b"This host can run microVMs.\n")


def test_doctor_on_a_store_that_cannot_be_made(new_wick):
    new_wick.home.parent.touch()
    done = new_wick("doctor")
    assert done.returncode == 1
    assert b"Not a directory; set WICK_HOME to a folder that you can write" in done.stdout


@pytest.mark.parametrize("host", HOSTS)
def test_every_program_names_the_cause_and_the_remedy(
    host, new_wick, new_monitor, in_namespace, tmp_path
):
    script, message = HOSTS[host]
    stand_in = tmp_path / "kvm"
    stand_in.touch()
    opens = watch_for_opens(stand_in)
    prefix = in_namespace(script.format(stand_in=stand_in))

    done = new_wick("run", "true", prefix=prefix)
    assert (done.returncode, done.stderr.count(b"\n")) == (125, 1)
    assert message in done.stderr.decode()
    assert done.stderr.endswith(b"; or try --emulate\n")
    assert not new_wick.home.exists()

    done = new_wick("doctor", prefix=prefix)
    assert done.returncode == 1
    assert f"FAIL  KVM      {message}" in done.stdout.decode()
    assert b"with nested=1" in done.stdout

    vm = new_monitor(prefix=prefix).configure()
    assert message in vm.refusal(*START)
    assert vm.get("/")["state"] == "Not started"
    assert bool(opens.read(4096)) == (host == "not KVM")
