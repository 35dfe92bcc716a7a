"""OpenSSH's ssh, scp and sftp, and rsync, against images that have no server for them."""

import fcntl
import hashlib
import os
import pty
import random
import signal
import socket
import struct
import termios
from pathlib import Path

import pytest
from conftest import short_folder
from harness import BUILD, VMM, receive_all, receive_exactly, wait_for
from harness import ssh as wire
from harness.oci import entry, tar
from harness.ssh import Ssh, pack, run_sftp
from harness.trees import survey
from harness.wick import Wick, children

# More than all the windows and buffers between a client and a command.
LARGE = random.Random(0).randbytes(5 << 20)
SMALL = LARGE[:600_000]


@pytest.fixture
def ssh(wick):
    with short_folder() as folder:
        yield Ssh(wick, folder)


@pytest.fixture(params=["busybox", "debian"])
def guest(request, wick, create):
    """Debian has a user and a working folder, and gets BusyBox only for the tests' servers."""
    if request.param == "busybox":
        return create()
    if not (wick.home / "images/debian").exists():
        wick.output("image", "import", f"oci:{BUILD}/tests/debian:app", "debian")
    sandbox = create("--image=debian", "--workdir=/tmp")
    wick.output("cp", "/bin/busybox", f"{sandbox.id}:/bin")
    return sandbox


def host_of(sandbox):
    return f"{sandbox.id}.wick"


def digest(data):
    return hashlib.md5(data).hexdigest()


def test_scp_sftp_and_local_forwarding(ssh, guest):
    host, here = host_of(guest), ssh.folder
    (here / "tree/deep").mkdir(parents=True)
    (here / "tree/deep/a 'b'").write_bytes(SMALL)
    (here / "tree/script").write_text("text")
    (here / "tree/script").chmod(0o555)
    os.utime(here / "tree/script", (1e9, 1e9))
    ssh.output("scp", "-rp", "tree", f"{host}:new")
    ssh.output("scp", "-rp", f"{host}:new", "back")
    assert (here / "back/deep/a 'b'").read_bytes() == SMALL
    status = (here / "back/script").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o555, 1e9)

    (here / "start").write_bytes(SMALL[:1000])
    (here / "whole").write_bytes(SMALL)
    done = run_sftp(
        *[ssh, host, "mkdir /tmp/www", "cd /tmp/www", "put start a", "reput -f whole a"],
        *["rename a b", "ln -s b soft", "ln b hard", "chmod 640 b", "ls -l", "df", "rm hard"],
        *["mkdir gone", "rmdir gone", "get soft got", "-get missing", "-rmdir /tmp/www"],
    )
    owner = guest.sh("id -un")
    listing = [line.split()[:5] for line in done.stdout.decode().splitlines()]
    assert ["-rw-r-----", "2", owner, owner, str(len(SMALL))] in listing
    assert done.stderr.count(b"\n") == 2, done
    assert (here / "got").read_bytes() == SMALL
    assert guest.sh("cd /tmp/www; ls; stat -c %U b").split() == ["b", "soft", owner]

    guest.sh("busybox httpd -p 127.0.0.1:80 -h /tmp/www")
    with ssh.master(host, "-L", f"{here}/web:localhost:80"):
        connections = [ssh.connect("web") for _ in range(3)]
        for connection in connections:
            connection.sendall(b"GET /b HTTP/1.0\r\n\r\n")
        for connection in connections:
            with connection:
                assert receive_all(connection).endswith(SMALL)


def test_rsync_on_an_image_without_it(ssh, guest):
    (ssh.folder / "tree/deep").mkdir(parents=True)
    (ssh.folder / "tree/deep/a b").write_text("text")
    (ssh.folder / "tree/link").symlink_to("deep")
    ssh.output("rsync", "-az", "tree/", f"{host_of(guest)}:/tmp/a tree")
    ssh.output("rsync", "-a", f"{host_of(guest)}:/tmp/a tree/", "back")
    assert survey(ssh.folder / "back") == {"deep/a b": "text", "link": "-> deep"}

    guest.sh("printf '#!/bin/sh\\necho its own >&2' >/bin/rsync; chmod +x /bin/rsync", "-u0")
    assert b"its own" in ssh("rsync", "tree", f"{host_of(guest)}:").stderr


def test_an_image_with_no_shell_libc_or_accounts(wick, ssh, create):
    program = entry("busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
    wick.output("image", "import", "-", "bare", input=tar(program))
    host = host_of(create("--image=bare"))
    (ssh.folder / "file").write_text("text")
    ssh.output("scp", "file", f"{host}:/copied")
    ssh.output("rsync", "file", f"{host}:/a b")
    assert ssh.output("ssh", host, """/busybox cat '/a b' /a\\ b "/cop"ied""") == "text" * 3
    for command in (["/busybox id | cat"], []):
        done = ssh("ssh", "-T", host, *command)
        assert (done.returncode, b"the image has no /bin/sh" in done.stderr) == (125, True)


def test_a_command_runs_as_with_wick_exec(wick, create):
    sandbox = create("--name=Mixed.Case", "-eA=1", "-unobody", "-w/tmp", "--max-processes=8")
    script = "id -un; pwd; echo $A $B $LANG $LC_ALL; cat; echo error >&2; exit 7"
    variables = "-oSetEnv=B=2 LANG=xx LC_ALL=xx"
    done = wick("ssh", sandbox.id, "-F", "none", variables, script, input=b"in")
    assert (done.returncode, done.stderr) == (7, b"error\n")
    assert done.stdout == b"nobody\n/tmp\n1 2 C.UTF-8\nin"
    start, end = wick.audit("--event=exec", "--event=exit", sandbox.id)[-2:]
    assert (start["arguments"][1:], start["user"]) == (["exec", script], "nobody")
    assert (end["exit_status"], end["stdin"]["bytes"]) == (7, 2)

    done = wick("ssh", f"root@{sandbox.id}", "-Fnone", "--", "id -u; while :; do sleep 99 & done")
    assert (done.returncode, done.stdout) == (137, b"0\n")
    assert b"raise --max-processes" in done.stderr
    done = wick("ssh", sandbox.id, "-Fnone", "-l", "missing", "true")
    assert (done.returncode, b"user 'missing' is not in" in done.stderr) == (125, True)
    with wick.start("ssh", sandbox.id, "-Fnone", "yes") as unread:
        unread.stdout.close()
        try:
            assert unread.wait(wick.patience) == 128 + signal.SIGPIPE
        finally:
            unread.kill()
    assert "'unknown'" in wick.refusal("ssh", "unknown")
    assert "-L needs a value" in wick.refusal("ssh", sandbox.id, "-L")


def test_a_terminal_its_size_and_its_hang_up(ssh, sandbox):
    ours, theirs = pty.openpty()
    seen = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(text):
        while text not in seen:
            piece = client.stdout.read(999)
            assert piece, seen
            seen.extend(piece)

    resize(30, 100)
    ssh.options["env"]["TERM"] = "vt220"
    with ssh.start("ssh", host_of(sandbox), stdin=theirs, bufsize=0) as client:
        expect(b"# ")
        os.write(ours, b"(trap '' HUP; exec sleep 999) & echo $TERM $PWD $SHELL $(stty size)\n")
        expect(b"vt220 /root /bin/sh 30 100")
        os.write(
            ours, b"""sh -c 'trap "stty size" WINCH; echo $((6 * 7)); sleep 998 & wait; wait'\n"""
        )
        expect(b"42")
        resize(40, 120)
        client.send_signal(signal.SIGWINCH)
        expect(b"40 120")
        client.kill()
    os.close(ours)
    os.close(theirs)
    wait_for(lambda: sandbox.sh("ps | grep -o 'sleep 99[89]$'") == "sleep 999", "the hang-up")


def test_channels_share_a_connection_and_one_that_stalls_holds_up_only_itself(ssh, sandbox):
    host, shared = host_of(sandbox), ["-S", "master"]
    (ssh.folder / "large").write_bytes(LARGE * 2)
    sandbox.sh("mkfifo /go")
    with ssh.master(host, "-oRekeyLimit=2M") as master, (ssh.folder / "large").open("rb") as large:
        stalled = ssh.start("ssh", *shared, host, "cat /go; md5sum", stdin=large)
        unread = ssh.start("ssh", *shared, host, "cat /dev/zero")
        echo = ssh("ssh", *shared, host, "cat", input=LARGE)
        assert (echo.returncode, echo.stderr, digest(echo.stdout)) == (0, b"", digest(LARGE))
        assert os.lseek(large.fileno(), 0, os.SEEK_CUR) < 2 * len(LARGE)
        (proxy,) = children(master.pid)
        assert int(Path(f"/proc/{proxy}/status").read_text().split("VmHWM:")[1].split()[0]) < 32768

        sandbox.sh(": >/go")
        assert stalled.communicate(timeout=ssh.wick.patience)[0].split()[0].decode() == digest(
            LARGE * 2
        )
        unread.kill()
        unread.wait()
        # OpenSSH's master closes a dead client's channel only when something else wakes it.
        assert ssh.output("ssh", *shared, host, "echo usable") == "usable"
        unread.communicate(timeout=ssh.wick.patience)
        sandbox.await_commands(0)


def test_forwards_pass_on_a_half_close_and_a_refusal(wick, ssh, sandbox):
    wick.output("cp", VMM, f"{sandbox.id}:/bin")  # a static server for a Unix socket
    sandbox.sh(
        "nc -l -p 1 -e md5sum & echo first | nc -l -p 2 >/late & wick-vmm --api-sock /api &"
        "echo 127.0.0.1 named >>/etc/hosts; until test -S /api; do sleep 0.1; done"
    )
    wait_for(lambda: {":::1", ":::2"} <= set(sandbox.sh("netstat -ltn").split()), "the servers")
    targets = {"sum": "named:1", "late": "[::1]:2", "none": "localhost:3", "api": r"\/api:1"}
    targets["refused"] = "/api"
    forwards = [f"-L{ssh.folder}/{name}:{target}" for name, target in targets.items()]
    with ssh.master(host_of(sandbox), *forwards) as master:
        with ssh.connect("none") as connection:
            assert connection.recv(1) == b""
        assert b"localhost:3 in the sandbox: Connection refused" in master.stderr.readline()
        with ssh.connect("sum") as connection:
            connection.sendall(SMALL)
            connection.shutdown(socket.SHUT_WR)
            assert receive_all(connection).split()[0].decode() == digest(SMALL)
        with ssh.connect("late") as connection:
            assert receive_all(connection) == b"first\n"
            connection.sendall(SMALL)
        wait_for(lambda: sandbox.sh("md5sum /late").split()[0] == digest(SMALL), "the upload")
        with ssh.connect("api") as connection:
            connection.sendall(b"GET /version HTTP/1.1\r\n\r\n")
            assert receive_exactly(connection, 12) == b"HTTP/1.1 200"
        with ssh.connect("refused") as connection:
            assert connection.recv(1) == b""
        assert any(b"forward a Unix socket as in" in line for line in master.stderr)


def test_a_forward_obeys_the_rules_and_nothing_leads_to_the_host(online, outside):
    host = host_of(online.create("--allow=api.test:80"))

    def fetch_by_socks(name):
        with outside.host.connect("127.0.0.1", 1080) as proxy:
            proxy.sendall(b"\5\1\0")
            receive_exactly(proxy, 2)
            proxy.sendall(b"\5\1\0\3%c%s\0\x50" % (len(name), name))
            receive_exactly(proxy, 10)
            proxy.sendall(b"GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n" % name)
            return receive_all(proxy)

    with short_folder() as folder:
        ssh = Ssh(online, folder)
        with ssh.master(host, "-D", "127.0.0.1:1080"):
            assert fetch_by_socks(b"api.test").endswith(b"ok\n")
            with pytest.raises(ConnectionResetError):
                fetch_by_socks(b"other.test")
        assert len(outside.requests) == 1

        assert b"--allow other.test" in ssh("ssh", host, "wget -qO- other.test").stderr
        done = ssh("ssh", "-oExitOnForwardFailure=yes", "-R", f"8000:{folder}/own", host, "true")
        assert (done.returncode, b"remote port forwarding failed" in done.stderr) == (255, True)
        command = ["ssh", "-AF", ssh.config, host, "echo ${SSH_AUTH_SOCK-none}"]
        assert online.output(*command, program="ssh-agent") == "none"


def test_a_signal_the_limit_on_channels_and_bad_sftp_requests(ssh, sandbox):
    with ssh.master(host_of(sandbox)) as master, ssh.raw() as raw:
        channel = raw.open_session(0)
        raw.send(wire.REQUEST, channel, b"exec", False, b"echo; exec sleep 999")
        raw.receive(wire.DATA)
        raw.send(wire.REQUEST, channel, b"signal", False, b"TERM")
        assert raw.receive(wire.REQUEST)[1] == pack(b"exit-status", False, 143)

        channel = raw.open_session(1)
        raw.send(wire.REQUEST, channel, b"subsystem", False, b"sftp")
        for kind, fields, status in (
            (3, pack(99), 5),  # a path that ends early
            (17, pack(b"/\0"), 5),
            (17, pack(b"a/" * 4000), 4),
            (4, pack(b"\xff" * 4), 4),  # a handle that was never opened
            (200, pack(b"unknown"), 8),
        ):
            raw.send(wire.DATA, channel, pack(bytes([kind]) + pack(7) + fields))
            assert raw.receive(wire.DATA)[1][8:17] == b"\x65" + pack(7, status)
        raw.send(wire.DATA, channel, pack(1 << 20))
        assert raw.receive(wire.REQUEST)[1] == pack(b"exit-status", False, 125)

        opened = [raw.open_session(number) is not None for number in range(2, 129)]
        assert opened == [True] * 126 + [False]
        assert b"has 128 already" in master.stderr.readline()


def test_a_pause_a_lost_helper_and_a_removal(wick, ssh, sandbox):
    host, shared = host_of(sandbox), ["-S", "master"]
    with (
        ssh.master(host) as master,
        ssh.start("ssh", *shared, host, "echo; cat", bufsize=0) as client,
    ):
        assert client.stdout.readline()
        sandbox("pause")
        client.stdin.write(b"kept")
        advice = f"is paused; run 'wick resume {sandbox.id}'"
        assert advice in wick.refusal("ssh", sandbox.id)
        for options, status in (([], 255), (shared, 125)):
            done = ssh("ssh", *options, host, "true")
            assert (done.returncode, advice in done.stderr.decode()) == (status, True)
        sandbox("resume")
        assert client.communicate(timeout=wick.patience) == (b"kept", b"")
        sandbox.sh("rm -r /dev/wick")  # as a boot would
        assert ssh.output("ssh", *shared, host, "echo again") == "again"
        sandbox("rm")
        assert b"was removed" in master.communicate(timeout=wick.patience)[1]


def test_a_store_with_an_odd_path_and_a_damaged_key(wick, sandbox, tmp_path):
    """It has the shared store's sandboxes."""
    odd = Wick(tmp_path / """it's "100%h" $HOME #1""")
    odd.home.mkdir()
    (odd.home / "sandboxes").symlink_to(wick.home / "sandboxes")
    ssh = Ssh(odd, tmp_path)
    assert ssh.output("ssh", host_of(sandbox), "echo first") == "first"
    (odd.home / "ssh/host_key").write_text("damaged")
    assert odd.output("ssh", sandbox.id, "-Fnone", "echo second") == "second"
    assert "rename it" in Wick(tmp_path / "${A}").refusal("ssh-config")


@pytest.mark.local
def test_a_host_name_with_a_quote_reaches_no_shell(tmp_path):
    ssh = Ssh(Wick(tmp_path / "store"), tmp_path)
    assert "ssh-proxy" in ssh.output("ssh", "-GT", "a.wick")
    assert b"ssh-proxy" not in ssh("ssh", "-GT", "a'b'.wick").stdout
    assert """ "!*'*"\n""" in ssh.config.read_text()  # a recent ssh refuses the name by itself
