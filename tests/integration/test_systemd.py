"""The shipped units under Debian's systemd, which is PID 1 of a container on the emulated host."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, TIMEOUT, wait_for
from harness.jail import CGROUP2, remove_cgroups
from harness.wick import Sandbox, Wick, cgroup_of, children

pytestmark = pytest.mark.host_root

KEY = "e2b_" + "1" * 40
STORES = ("wick", "shell")
MARK = "echo memory >/dev/shm/mark; echo disk >/mark"
STOCK_UNITS = ["poweroff.target", "systemd-poweroff.service"]
STOCK_UNITS += [f"{name}.target" for name in ("shutdown", "umount", "final")]
POWER_OFF = signal.SIGRTMIN + 4


def write_units(units, disk):
    """/var/lib is a mount. When what is under it goes, each store's sandboxes are listed."""
    for name in STOCK_UNITS:
        shutil.copy(f"/lib/systemd/system/{name}", units)
    for unit in (ROOT / "packaging").glob("*.service"):
        (units / unit.name).write_text(unit.read_text().replace("/usr/bin/", "/run/build/"))
    (units / "service.d").mkdir()
    lister = "ExecStop=sh -c 'WICK_HOME={0} /run/build/wick ls --json >{0}.json'"
    for name, text in {
        "sysinit.target": "[Unit]\nDefaultDependencies=no",
        "service.d/log.conf": f"[Service]\nStandardOutput=append:{disk}/log",
        "var-lib.mount": f"""[Unit]\nRequires=disk.service\nAfter=disk.service
            [Mount]\nWhat={disk}\nWhere=/var/lib\nOptions=bind""",
        "disk.service": f"""[Unit]\nDefaultDependencies=no\nRequiresMountsFor={disk} /run/build
            Conflicts=shutdown.target\nBefore=shutdown.target
            [Service]\nType=oneshot\nRemainAfterExit=yes\n"""
        + "\n".join(lister.format(disk / store) for store in STORES),
    }.items():
        (units / name).write_text(text + "\n")


class Container:
    def __init__(self, units, cgroup):
        script = f"""
            ip link set lo up; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
            mount -t tmpfs run /run; mkdir /run/build; mount --bind {BUILD} /run/build
            systemd-sysusers {ROOT}/packaging/wick.sysusers
            mknod -m 660 /run/kvm c $(stat -c '%Hr %Lr' /dev/kvm); chgrp kvm /run/kvm
            mount --bind /run/kvm /dev/kvm; mount -o remount,bind,ro /sys
            export container=test SYSTEMD_UNIT_PATH={units} SYSTEMD_GENERATOR_PATH=/missing
            exec /lib/systemd/systemd --unit=sysinit.target"""
        # Only PID 1 enters, since systemd can enable no controller while an outsider is there.
        enter = f'echo $$ >{cgroup}/cgroup.procs; exec unshare -C "$@"'
        unshare = ["unshare", "-pn", "--kill-child", "--mount-proc"]
        self.process = subprocess.Popen([*unshare, "sh", "-ec", enter, "-", "sh", "-ec", script])
        (self.pid,) = wait_for(lambda: children(self.process.pid), "the container")
        wait_for(Path(f"/proc/{self.pid}/root/run/systemd/private").exists, "systemd")

    def sh(self, script):
        start = f"""PATH=/run/build:$PATH; echo $$ >/sys/fs/cgroup/init.scope/cgroup.procs
            as_wick() {{ WICK_HOME=/var/lib/wick setpriv --reuid wick --regid wick --init-groups \
                wick "$@"; }}
            call() {{ curl -fsS -H 'X-API-Key: {KEY}' "http://127.0.0.1:3000$@"; }}\n"""
        command = ["nsenter", "-at", str(self.pid), "sh", "-ec", start + script]
        return subprocess.check_output(command, text=True, timeout=TIMEOUT).strip()


@pytest.fixture
def disk(tmp_path_factory):
    assert os.environ.get("WICK_EMULATED_HOST"), "this test adds a user to its host"
    return tmp_path_factory.mktemp("disk")


@pytest.fixture
def container(tmp_path, disk):
    disk.chmod(0o755)
    write_units(tmp_path, disk)
    (CGROUP2 / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    (cgroup := CGROUP2 / "container").mkdir()
    container = Container(tmp_path, cgroup)
    yield container
    container.process.kill()
    container.process.wait()
    wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "its end")
    remove_cgroups(cgroup)
    print((disk / "log").read_text())


def monitor_cgroups():
    monitors = subprocess.check_output(["pgrep", "-x", "wick-vmm"], text=True).split()
    return [
        cgroup for cgroup in map(cgroup_of, monitors) if cgroup.name.startswith("wick-sandbox.")
    ]


def test_a_restart_leaves_sandboxes_running_and_a_shutdown_saves_them_in_time(container, disk):
    served = container.sh(f"""
        printf '%s\\n' WICK_API_KEY={KEY} WICK_OPTIONS=--offer-template=small >/etc/default/wick
        systemctl start var-lib.mount; install -d -o wick -g wick /var/lib/wick
        as_wick template build small --memory=64 >&2; systemctl start wick; rm /etc/default/wick
        id=$(call /sandboxes -d '{{"templateID": "small", "timeout": 3600}}' | cut -d'"' -f4)
        as_wick exec $id sh -c {shlex.quote(MARK)}; echo $id""")
    # With the settings that logind gives a session.
    container.sh(f"""export WICK_HOME=/var/lib/shell
        systemd-run -q --scope -p SendSIGHUP=yes -p RequiresMountsFor=$WICK_HOME \
            wick create --name=mine --memory=64
        wick exec mine sh -c {shlex.quote(MARK)}""")
    sandboxes = [Sandbox(Wick(disk / "wick"), served), Sandbox(Wick(disk / "shell"), "mine")]

    keepers = container.sh("pgrep -xa wick-keeper | grep clone")
    assert len(keepers.splitlines()) == 2
    cgroups = monitor_cgroups()
    units = sorted(cgroup.parent.suffix for cgroup in cgroups)
    assert units == [".scope", ".service"]
    crash = """pid=$(systemctl show -P MainPID wick); kill -KILL $pid
        until [ $(systemctl show -P NRestarts wick) != 0 ] && systemctl -q is-active wick; do
            sleep 0.1
        done"""
    for event in ("true", "systemctl restart wick", crash):
        container.sh(event)
        assert container.sh("pgrep -xa wick-keeper | grep clone") == keepers
        assert [(c / "memory.max").read_text() for c in cgroups] == [f"{640 << 20}\n"] * 2, event
    container.sh("systemctl daemon-reload")
    (ours,) = (cgroup for cgroup in cgroups if cgroup.parent.name == "wick.service")
    assert (ours / "cpu.weight").read_text() == "100\n"

    os.kill(container.pid, POWER_OFF)
    container.process.wait(TIMEOUT)
    for store, sandbox in zip(STORES, sandboxes, strict=True):
        (last_seen,) = json.loads((disk / f"{store}.json").read_text())
        assert last_seen["state"] == "paused", store
        sandbox("resume")
        assert sandbox.sh("cat /dev/shm/mark /mark").split() == ["memory", "disk"]
        sandbox("rm")
