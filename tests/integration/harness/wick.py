"""The wick command, with a store of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from . import BUILD, KERNEL, TIMEOUT, WICK, wait_for

COUNT_COMMANDS = "cat /sys/fs/cgroup/wick/*/cgroup.events | grep -c 'populated 1'"


def install_copy(folder):
    """Wick's files in another folder, where a test may change the initrd or drop a link."""
    (folder / "guest").mkdir(parents=True)
    for name in ("wick", "wick-keeper", "guest/initrd"):
        shutil.copy2(BUILD / name, folder / name)
    for name in ("wick-vmm", "wick-egress", "wick-fs", f"guest/{KERNEL.name}", "guest/base.ext4"):
        (folder / name).symlink_to(BUILD / name)
    for name in ("wick-ssh", "guest/ssh-helper"):
        (folder / name).symlink_to(BUILD / name)
    return folder / "wick"


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def helper_of(keeper, name):
    """The PID of the keeper's child of that name, or None."""
    return {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in children(keeper)}.get(
        name
    )


def cgroup_of(pid):
    own = Path(f"/proc/{pid}/cgroup").read_text().split("0::/")[1]
    return Path("/sys/fs/cgroup", own.strip())


def data_runs(path):
    with path.open("rb") as file:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:  # there is no more
                return
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)


class Sandbox:
    def __init__(self, wick, name):
        self.wick, self.id = wick, name
        self.folder = wick.home / "sandboxes" / name

    def __call__(self, verb, *options):
        return self.wick.output(verb, *options, self.id)

    def sh(self, script, *options, input=b""):
        return self.wick.output("exec", *options, self.id, "sh", "-c", script, input=input)

    def start(self, script, *options):
        """Returns once the script has printed a line."""
        process = self.wick.start("exec", *options, self.id, "sh", "-c", script, bufsize=0)
        assert process.stdout.readline(), process.stderr.read()
        return process

    def await_commands(self, count):
        """Waits until so many others still have a process."""
        wait_for(lambda: int(self.sh(COUNT_COMMANDS)) == count + 1, f"{count} commands")

    def copy(self, verb="fork", *options):
        return Sandbox(self.wick, self(verb, *options))

    @property
    def state(self):
        return {item["id"]: item["state"] for item in self.wick.json("ls")}.get(self.id)

    @property
    def record(self):
        return json.loads((self.folder / "sandbox.json").read_text())

    @property
    def keeper(self):
        return next(pid for pid, folder in self.wick.keepers().items() if folder == self.folder)

    def kill_keeper(self, number=signal.SIGKILL):
        pid = self.keeper
        os.kill(pid, number)
        wait_for(lambda: pid not in self.wick.keepers(), "the keeper's end")


class Wick:
    def __init__(self, home, prefix=(), program=WICK):
        self.home, self.prefix, self.program, self.patience = home, prefix, program, TIMEOUT
        # Without the user's proxies and registry credentials.
        self.environment = {"PATH": os.environ["PATH"], "WICK_HOME": str(home)}

    def start(self, *arguments, prefix=(), program=None, **popen):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        # A prefix that enters another mount namespace leaves the present folder.
        again = ["env", "-C", popen["cwd"]] if self.prefix and "cwd" in popen else []
        command = [*self.prefix, *again, *prefix, program or self.program, *arguments]
        return subprocess.Popen(command, **{"env": self.environment, **pipes, **popen})

    def __call__(self, *arguments, input=b"", **options):
        with self.start(*arguments, **options) as process:
            try:
                output = process.communicate(input, self.patience)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def output(self, *arguments, **options):
        done = self(*arguments, **options)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def sh(self, script, *options, input=b""):
        return self.output("run", *options, "--", "sh", "-c", script, input=input)

    def json(self, *arguments):
        return json.loads(self.output(*arguments, "--json"))

    def create(self, *options):
        return Sandbox(self, self.output("create", *options))

    def audit(self, *arguments):
        return [json.loads(line) for line in self.output("audit", *arguments).splitlines()]

    def processes(self):
        """Those that have a file of this store open: their names, and what descriptor 3 is."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                name = (process / "comm").read_text().strip()
                links = (process / "fd").iterdir() if name.startswith("wick") else ()
                if any(Path(os.readlink(link)).is_relative_to(self.home) for link in links):
                    found[int(process.name)] = (name, Path(os.readlink(process / "fd/3")))
        return found

    def keepers(self):
        processes = self.processes().items()
        return {
            pid: path for pid, (name, path) in processes if name == "wick-keeper" and path.is_dir()
        }

    def adopt(self, image, name, images=BUILD / "tests/store/images"):
        """Copies in an image that make has made."""
        if not (self.home / "images" / name).exists():
            (self.home / "images").mkdir(parents=True, exist_ok=True)
            paths = [images / image, self.home / "images" / name]
            subprocess.run(["cp", "-r", "--sparse=always", *paths], check=True)

    def remove_sandboxes(self):
        if names := [path.name for path in self.home.glob("sandboxes/*")]:
            self.output("rm", "--force", *names)

    def files(self):
        """Those of the store, with their times, but for the empty lock and the audit trail."""
        found = (
            p for p in self.home.rglob("*") if p.parent not in (self.home, self.home / "audit")
        )
        return {path: path.is_dir() or path.lstat().st_mtime_ns for path in found}

    def traces_of(self, *texts, under):
        """The files that hold any of them, in what is not a hole."""
        found = set()
        for path in (path for folder in under for path in folder.rglob("*") if path.is_file()):
            if any(text.encode() in run for run in data_runs(path) for text in texts):
                found.add(path)
        return found

    def refusal(self, *arguments, **options):
        """The message of a command that must fail, and leave the store as it was."""
        before = self.files()
        done = self(*arguments, **options)
        assert (done.returncode, done.stderr[:6], done.stderr.count(b"\n")) == (
            125,
            b"wick: ",
            1,
        ), done
        assert self.files() == before
        return done.stderr.decode()
