"""wick run -it."""

import fcntl
import os
import pty
import select
import termios

import pytest
from harness import TIMEOUT


def read_until(fd, text, patience=TIMEOUT):
    shown = b""
    while text not in shown:
        assert select.select([fd], [], [], patience)[0], shown
        shown += os.read(fd, 4096)


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_shell_with_resize_and_ctrl_c(wick, create, verb):
    where = [create().id] if verb == "exec" else []
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    before = termios.tcgetattr(theirs)
    process = wick.start(
        *[verb, "-it", "--user=nobody", *where, "sh"],
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    read_until(ours, b"$ ")
    os.write(ours, b"echo $TERM $(stty size <$(tty))\r")
    read_until(ours, b"xterm 30 100\r\n")
    termios.tcsetwinsize(ours, (40, 120))
    os.write(
        ours, b"until [ \"$(stty size)\" = '40 120' ]; do :; done; sh -c 'echo $((6*7)); cat'\r"
    )
    read_until(ours, b"42\r\n")
    os.write(ours, b"\3")
    read_until(ours, b"$ ")
    os.write(ours, b"exit $?\r")
    assert process.wait(TIMEOUT) == 130
    assert termios.tcgetattr(theirs) == before


def test_a_terminal_between_pipes_loses_nothing_and_ends(wick):
    done = wick("run", "-t", "sh", "-c", "wc -c; sleep 1000 & seq 50000 >&2", input=b"abc")
    lines = b"".join(b"%d\r\n" % number for number in range(1, 50001))
    assert (done.returncode, done.stdout, done.stderr) == (0, b"abc3\r\n" + lines, b"")
