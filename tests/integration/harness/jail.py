"""wick-jailer, and the host that it changes. Only for the emulated host, which is thrown away.

Tests import this module and then load it as a plug-in, hence: PYTEST_DONT_REWRITE
"""

import contextlib
import os
import select
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from . import BUILD, IMAGE, INITRD, KERNEL, TIMEOUT, VMM, wait_for
from .monitor import Monitor, connect

UID, GID, KVM_GROUP = 1234, 5678, 4321
CGROUP2 = Path("/sys/fs/cgroup")


def call(*command):
    return subprocess.check_output(list(map(str, command)), text=True, timeout=TIMEOUT).strip()


def status(process):
    lines = Path(f"{process}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def survey(*folders):
    """All that a start could change in these folders, and in the tables of cgroups and mounts."""

    def describe(path):
        st = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(st.st_mode) else None
        return st.st_ino, st.st_mode, st.st_uid, st.st_gid, content

    files = {path: describe(path) for top in folders for path in [top, *top.rglob("*")]}
    cgroups = [path for path, _, _ in os.walk(CGROUP2)]
    return files, sorted(cgroups), Path("/proc/self/mountinfo").read_text()


def remove_cgroups(top):
    for path, _, _ in os.walk(top, topdown=False):
        os.rmdir(path)


def as_user(cgroup=None):
    """Popen's options for an ordinary user who may open /dev/kvm."""

    def log_in():
        if cgroup:
            (cgroup / "cgroup.procs").write_text("0")
        os.setgroups([KVM_GROUP])
        os.setgid(GID)
        os.setuid(UID)

    return {"preexec_fn": log_in}


class JailedMonitor(Monitor):
    """Tests name its files as the host sees them, and those from outside are linked in."""

    def __init__(self, jail, command, **popen):
        self.jail, self.folder, self.layers = jail, jail.root, []
        self.pid_file = jail.root / "wick-vmm.pid"
        self._output = jail.host.folder / f"{jail.id}.output"
        self.api = self.pidfd = None
        with open(self._output, "wb") as output:
            popen = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **popen}
            self.process = subprocess.Popen(command, **popen)
        jail.host.stack.callback(self.kill)

    def await_api(self):
        self.api = wait_for(self._connect_unless_ended, "the API socket")
        self.pid = int(self.pid_file.read_text())
        self.pidfd = os.pidfd_open(self.pid)
        self.proc = Path(f"/proc/{self.pid}")
        self.get("/")
        return self

    def _connect_unless_ended(self):
        assert self.process.poll() in (None, 0), self.output
        return connect(self.folder / "run/firecracker.socket")

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def kill(self):
        if self.pidfd is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
            assert select.select([self.pidfd], [], [], TIMEOUT)[0]
            os.close(self.pidfd)
            self.api.close()
            self.pidfd = None
        self.process.kill()
        self.process.wait()

    def _inside(self, value):
        if isinstance(value, dict):
            return {name: self._inside(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._inside, value))
        if isinstance(value, Path):
            if value.is_relative_to(BUILD):
                value = self.jail.host.programs / value.name
            if not value.is_relative_to(self.folder):
                value = self.jail.link(value)
            return f"/{value.relative_to(self.folder)}"
        return value

    def send(self, method, path, body=None, fds=()):
        super().send(method, path, self._inside(body), fds)

    def new_layer(self):
        layer = self.folder / f"{self.jail.id}.layer"
        layer.touch()
        os.chown(layer, self.jail.uid, GID)
        return layer

    def boot(self, **machine):
        return self.configure(**machine).start()

    def load(self, snapshot, **changes):
        self._inside(IMAGE)  # the state file names it
        return super().load(snapshot, **changes)

    def descriptors(self):
        return {int(fd.name): os.readlink(fd) for fd in (self.proc / "fd").iterdir()}

    def shares_namespace(self, kind):
        return os.readlink(self.proc / "ns" / kind) == os.readlink(f"/proc/self/ns/{kind}")


class Jail:
    def __init__(self, host, name, uid=UID):
        self.host, self.id, self.uid = host, name, uid
        self.root = host.base / "wick-vmm" / name / "root"

    def command(self, *flags, arguments=()):
        defaults = {
            "--id": self.id,
            "--exec-file": self.host.programs / "wick-vmm",
            "--chroot-base-dir": self.host.base,
            **({} if "--rootless" in flags else {"--uid": self.uid, "--gid": GID}),
        }
        given = [word for pair in defaults.items() if pair[0] not in flags for word in pair]
        jailer = self.host.programs / "wick-jailer"
        return list(map(str, [jailer, *given, *flags, "--", *arguments]))

    def launch(self, *flags, arguments=(), prefix=(), **popen):
        return JailedMonitor(self, [*prefix, *self.command(*flags, arguments=arguments)], **popen)

    def start(self, *flags, **options):
        return self.launch(*flags, **options).await_api()

    def run(self, *flags, prefix=(), **popen):
        """Runs the jailer to its end. A monitor that starts only prints its version."""
        command = [*prefix, *self.command(*flags, arguments=["--version"])]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **popen)

    def refusal(self, *flags, **options):
        """The message of a run that must fail, and leave everything as it was."""
        before = survey(self.host.base, self.host.outside)
        done = self.run(*flags, **options)
        assert (done.returncode, done.stderr[:7], done.stderr.count("\n")) == (1, "Error: ", 1), (
            done
        )
        assert survey(self.host.base, self.host.outside) == before
        return done.stderr

    def link(self, file):
        """Puts a file in the jail as orchestrators do."""
        inside = self.root / file.name
        if not inside.exists():
            inside.hardlink_to(file)
        return inside


class Host:
    """A base folder for jails, and a folder outside them that nothing may change."""

    def __init__(self, stack, programs):
        self.stack, self.programs = stack, programs
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.base, self.outside = self.folder / "base", self.folder / "outside"
        self.base.mkdir()
        self.outside.mkdir()
        self.canary = self.outside / "canary"
        self.canary.write_text("canary")
        stack.callback(remove_cgroups, CGROUP2 / "wick-vmm")

    def jail(self, name="vm", **options):
        return Jail(self, name, **options)

    def mount(self, *arguments):
        call("busybox", "mount", *arguments)
        self.stack.callback(call, "busybox", "umount", "-l", arguments[-1])

    def share_mounts(self):
        """Lets mounts propagate between namespaces, as systemd does."""
        call("busybox", "mount", "--make-rshared", "/")
        self.stack.callback(call, "busybox", "mount", "--make-rprivate", "/")

    def admit_user(self):
        kvm = os.stat("/dev/kvm")
        self.stack.callback(os.chmod, "/dev/kvm", stat.S_IMODE(kvm.st_mode))
        self.stack.callback(os.chown, "/dev/kvm", kvm.st_uid, kvm.st_gid)
        os.chown("/dev/kvm", 0, KVM_GROUP)
        os.chmod("/dev/kvm", 0o660)
        os.chown(self.base, UID, GID)

    def delegate(self, *controllers):
        """Does for the user what systemd would, and returns the cgroup of its session."""
        top = CGROUP2 / "user"
        (CGROUP2 / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers))
        (top / "session").mkdir(parents=True)
        self.stack.callback(remove_cgroups, top)
        for name in (".", "cgroup.procs", "cgroup.subtree_control", "session/cgroup.procs"):
            os.chown(top / name, UID, GID)
        return top / "session"

    def strace(self, *options):
        """A command prefix that traces the jailer, or fails its calls, up to the monitor's exec."""
        self.trace = self.folder / "trace"
        return ["strace", "-Dfqq", "-b", "execve", "-o", str(self.trace), *options]


@pytest.fixture(scope="session")
def stock():
    """A folder with the build's files, where any user can read them and any jail link them."""
    assert os.environ.get("WICK_EMULATED_HOST"), "run this with tools/kvm-host"
    with tempfile.TemporaryDirectory() as folder:
        for file in (BUILD / "wick", BUILD / "wick-jailer", VMM, KERNEL, INITRD):
            shutil.copy(file, folder)
        call("e2image", "-ra", IMAGE, Path(folder, IMAGE.name))  # which skips the zeros
        call("chmod", "-R", "u=rwX,go=rX", folder)
        yield Path(folder)


@pytest.fixture
def host(stock):
    with contextlib.ExitStack() as stack:
        yield Host(stack, stock)


@pytest.fixture
def jail(host):
    return host.jail()


@pytest.fixture(scope="session")
def saved(stock):
    """A snapshot that was made in a jail, of a guest with a file that is only in its RAM."""
    with contextlib.ExitStack() as stack:
        vm = Host(stack, stock).jail("origin").start().boot()
        vm.sh("echo from the first jail >/dev/shm/saved")
        snapshot = vm.save()
        vm.kill()
        yield snapshot
