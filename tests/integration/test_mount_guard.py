"""What a live folder keeps from a guest, even from one that has replaced its kernel."""

import contextlib
import ctypes
import os
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import fuse
from harness.mounted import server_of, shell_in
from harness.trees import mode, plant, survey

KEY = "-----BEGIN PRIVATE KEY-----"
RENAME_EXCHANGE, AT_FDCWD = 2, -100


@pytest.fixture
def wick(wick):
    yield wick
    wick.remove_sandboxes()


def test_credentials_and_excluded_files_are_hidden_and_stay_so(wick, tmp_path):
    hidden = {".env": "1", "deep/id_rsa": "2", ".aws/credentials": "3", "tls.pem": KEY}
    hidden |= {"a.log": "4", "build/out/secret": "5", "build/shown": ""}
    plant(tmp_path, {**hidden, ".env.example": "", "ca.pem": "public", ".npmrc": "wanted"})
    patterns = ["--exclude=*.log", "--exclude=/build/out", "--include=.npmrc"]
    box = wick.create("-v", f"{tmp_path}:/m", *patterns)
    shown = ["./.env.example", "./.npmrc", "./build/shown", "./ca.pem"]
    assert sorted(box.sh("cd /m; find -type f").split()) == shown

    done = wick("exec", box.id, "cat", "/m/.env")
    assert f"wick: show {tmp_path}/.env: it usually holds credentials" in done.stderr.decode()
    before = survey(tmp_path)
    attempts = ["echo x >.env", "mv ca.pem .env", "rm .env", "ln .env copy", "echo x >b.log"]
    attempts += ["mv .aws plain", "mv build plain", "rm -r deep", "mkdir build/out"]
    with shell_in(box) as sh:
        for attempt in attempts:
            assert sh(f"(cd /m; {attempt}) 2>/dev/null || echo refused") == "refused", attempt
        assert survey(tmp_path) == before

        assert sh("echo own >/m/new.env; echo 2 >/proc/sys/vm/drop_caches; cat /m/new.env") == "own"
        assert "not permitted" in sh("ln /m/new.env /m/other")
        (tmp_path / "new.env").write_text("the host's")
        assert "the host's" not in sh("cat /m/new.env")


def test_a_file_with_a_secret_cannot_be_read(wick, tmp_path):
    wick.environment["TOKEN"] = token = "a-token-that-is-long-enough"
    try:
        plant(tmp_path, {"notes": f"use {token}", "log": "clean\n"})
        box = wick.create("-v", f"{tmp_path}:/m", "--secret=TOKEN@api.test", "--include=*.txt")
    finally:
        del wick.environment["TOKEN"]
    assert b"holds the value of a secret" in wick("exec", box.id, "cat", "/m/notes").stderr
    deep = "for i in $(seq 17); do mkdir $0; cd -P $0; done; mv /m/notes .; cat notes; mv notes /m"
    for script in (deep, "mv notes shown.txt; cat shown.txt"):
        done = wick("exec", "-w/m", box.id, "sh", "-c", script, "n" * 250)
        assert token.encode() not in done.stdout
        assert b"wick: " in done.stderr
    with shell_in(box) as sh:
        assert sh("exec 3</m/log; cat <&3") == "clean"
        with (tmp_path / "log").open("a") as log:
            log.write(token)
        assert token not in sh("cat /m/log; cat <&3")


def test_what_the_host_would_run_or_follow_is_refused_and_explained(wick, tmp_path):
    host = {".bashrc": "mine", ".git/HEAD": "ref: refs/heads/main\n", ".git/hooks/": ""}
    host |= {".git/modules/one/HEAD": "", ".git/modules/one/config": "", "nested/.git/": ""}
    plant(tmp_path, {**host, "sub/.bashrc": "-> ../env.sh", "env.sh": "", ".vscode/a": ""})
    box = wick.create("-v", f"{tmp_path}:/m")
    box.sh(
        """cd /m; mkdir -p tool a/b/c bare/hooks stopped/sequencer
        touch plain tool/tasks.json bare/hooks/update
        ln -s ../../../plain a/b/c/up; ln -s ../plain sub/in; mv sub/in a/in"""
    )
    before = survey(tmp_path)
    autorun, git, link = "would run it unasked", "Git would run it", "leads out of the folder"
    attempts = {
        "echo x >>.bashrc": autorun,
        "rm .bashrc": autorun,
        "chmod +x .bashrc": autorun,
        "ln .bashrc other": autorun,
        "mv plain .mcp.json": autorun,
        "touch .vscode/tasks.json": autorun,
        "mv tool a/.vscode": autorun,
        "echo x >env.sh": git,
        "touch .git/hooks/pre-commit": git,
        "touch .git/config": git,
        "echo gitdir: /tmp >a/.git": git,
        "touch bare/HEAD": git,
        "mv bare a/.git": git,
        "mv .git plain.git": git,
        "mv nested a/nested": git,
        "rm .git/modules/one/HEAD": git,
        "touch stopped/HEAD": git,
        "ln -s /etc/passwd out": link,
        "ln -s ../out out": link,
        "ln -s a/../.. out": link,
        "ln -s .git/config out": link,
        "mv a/b/c/up up": link,
        "mv a/b/c c": link,
        "mknod null c 1 3": "takes no devices",
    }
    for attempt, reason in attempts.items():
        done = wick("exec", box.id, "sh", "-c", f"cd /m; {attempt}")
        told = [line for line in done.stderr.decode().split("\n") if line.startswith("wick: ")]
        assert done.returncode, (attempt, done)
        assert reason in told[0], (attempt, done)
        assert str(tmp_path) in told[0], (attempt, done)
    assert survey(tmp_path) == before
    assert mode(tmp_path / ".bashrc") == 0o644


def test_the_server_is_jailed_with_only_its_folders(wick, tmp_path):
    plant(tmp_path, {"rw/a": "", "ro/b": ""})
    box = wick.create("-v", f"{tmp_path}/rw:/a", "-v", f"{tmp_path}/ro:/b:ro")
    process = Path(f"/proc/{server_of(box)}")
    mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    assert {fields[4]: fields[5].split(",")[0] for fields in mounts} == {
        "/": "ro",
        "/0": "rw",
        "/1": "ro",
        "/fd": "rw",
    }
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["CapBnd"], 16) == 0b1010  # DAC_OVERRIDE and FOWNER
    assert status["NSpid"].split()[-1] == "1"
    limits = (process / "limits").read_text().splitlines()
    assert not any("unlimited" in line for line in limits if "address" in line or "files" in line)


@contextlib.contextmanager
def swapping(one, other):
    """Exchanges the two names again and again."""
    stop = threading.Event()

    def swap():
        while not stop.wait(0.001):
            names = (AT_FDCWD, bytes(one), AT_FDCWD, bytes(other))
            assert ctypes.CDLL(None).renameat2(*names, RENAME_EXCHANGE) == 0

    with ThreadPoolExecutor() as pool:
        swapper = pool.submit(swap)
        try:
            yield
        finally:
            stop.set()
        swapper.result()


def test_a_hostile_guest_and_a_host_that_swaps_folders_for_links(wick, tmp_path):
    outside = plant(tmp_path / "outside", {"file": "canary"})
    read_only = plant(tmp_path / "ro", {"file": "fixed"})
    folder = plant(
        tmp_path / "rw", {"dir/file": "inside", "link": "-> ../outside", "file": "inside"}
    )
    (folder / "to-file").symlink_to(outside / "file")
    box = wick.create("-v", f"{folder}:/a", "-v", f"{read_only}:/b:ro")
    seen = set()

    def attempt(action, *arguments):
        with contextlib.suppress(OSError):
            return action(*arguments)

    def misuse(parent, name):
        if node := attempt(lambda: guest.find(name, node=parent)):
            seen.add(attempt(guest.read, node))
            attempt(guest.write, node)
            attempt(guest.write, node, os.O_RDONLY | os.O_TRUNC)
            attempt(guest.chmod, node, 0o6777)
            attempt(guest.call, fuse.LINK, top, struct.pack("<Q", node), "stolen")
        attempt(guest.create, parent, f"{name}-new", 0o6777)
        attempt(guest.call, fuse.MKDIR, parent, bytes(8), f"{name}-dir")
        attempt(guest.call, fuse.MKNOD, parent, struct.pack("<IIQ", 0o20666, 259, 0), "null")
        attempt(guest.call, fuse.UNLINK, parent, b"", f"{name}-new")
        return node

    with contextlib.closing(fuse.FalseKernel(box)) as guest:
        top, fixed = guest.find("0"), guest.find("1")
        for name in ("..", "../outside/file", str(outside / "file"), "link/file", "to-file"):
            misuse(top, name)
        misuse(guest.find("0", "link"), "file")
        misuse(fixed, "file")
        attempt(guest.rename, fixed, "file", top, "taken")
        attempt(guest.rename, top, "file", fixed, "file")
        attempt(guest.rename, top, "file", top, "../outside/file")
        with (
            swapping(folder / "dir", folder / "link"),
            swapping(folder / "file", folder / "to-file"),
        ):
            for _ in range(40):
                misuse(top, "file")
                if parent := attempt(lambda: guest.find("dir", node=top)):
                    misuse(parent, "file")

    assert {b"inside", b"fixed"} <= seen
    assert b"canary" not in seen
    assert (survey(outside), survey(read_only)) == ({"file": "canary"}, {"file": "fixed"})
    for path in (outside / "file", read_only / "file"):
        assert (mode(path), path.stat().st_nlink) == (0o644, 1)
    for parent, _, names in os.walk(folder):
        for bits in (Path(parent, name).lstat().st_mode for name in names):
            assert not stat.S_ISCHR(bits)
            assert not bits & 0o6000


def test_a_hostile_guest_gets_no_refund_for_a_rename_that_frees_nothing(wick):
    box = wick.create("-v", "counted:/v")
    box.sh("mkdir /v/dir; head -c 100000 /dev/zero >/v/file; echo 2 >/proc/sys/vm/drop_caches")
    before = wick.json("volume", "inspect", "counted")["bytes"]
    with contextlib.closing(fuse.FalseKernel(box)) as guest:
        top = guest.find("0")
        for name in ("dir", "file"):
            guest.rename(top, name, top, name)
    assert wick.json("volume", "inspect", "counted")["bytes"] == before > 100000
