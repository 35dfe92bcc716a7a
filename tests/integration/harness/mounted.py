"""A sandbox with mounts, and a shell in it that stays, and so keeps its files open."""

import contextlib
import os
import select
import signal

from . import BUILD, TIMEOUT, wait_for
from .trees import plant
from .wick import helper_of

DEBIAN = "builtin:base"


def debian(wick):
    wick.adopt(DEBIAN, DEBIAN, BUILD / "tests/built-in/images")
    return ["--image", DEBIAN]


def next_line(process):
    """The process must have been started with bufsize=0."""
    assert select.select([process.stdout], [], [], TIMEOUT)[0], "no line came"
    return process.stdout.readline().decode().rstrip("\n")


class Shell:
    """Runs each script in the same process, without a new command's delay."""

    END = "the script has ended"

    def __init__(self, sandbox):
        self.process = sandbox.start("echo; exec sh 2>&1")

    def __call__(self, script):
        self.process.stdin.write(f"{script}\necho; echo {self.END}\n".encode())
        lines = iter(lambda: next_line(self.process), self.END)
        return "\n".join(lines).strip()

    def close(self):
        self.process.kill()
        self.process.communicate()


def shell_in(sandbox):
    return contextlib.closing(Shell(sandbox))


def server_of(sandbox):
    def running():
        with contextlib.suppress(OSError):  # one of the keeper's children has just ended
            return helper_of(keeper, "wick-fs")

    keeper = sandbox.keeper
    return wait_for(running, "wick-fs")


def kill_server(sandbox):
    pid = server_of(sandbox)
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: server_of(sandbox) != pid, "another wick-fs")


def pause_with_open_files(wick, folder):
    """Returns the sandbox, and the file in which its server has saved them."""
    plant(folder, {"dir/named": "named", "dir/removed": "removed"})
    sandbox = wick.create("-v", f"{folder}:/m")
    sandbox.sh("cd /m/dir; exec 3<named 4<removed; rm removed; sleep 1000 >/dev/null 2>&1 &")
    sandbox("pause")
    [saved] = sandbox.folder.glob("mounts.*")
    return sandbox, saved
