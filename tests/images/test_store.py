"""The store of images: its commands, and what a failure leaves."""

import os
import pty
import select
import subprocess
from pathlib import Path

import pytest
from harness import TIMEOUT, WICK, wait_for
from harness.oci import entry, tar

FILES = tar(entry("noise", os.urandom(2 << 20)))


def names(store):
    return [image["name"] for image in store.json("image", "ls")]


def start_import(store, name):
    """Returns while the importer waits for the rest of its input."""
    process = store.start("image", "import", "-", name, bufsize=0)
    process.stdin.write(FILES[: 1 << 20])
    return process


def test_ls_df_rm_and_prune(store):
    assert (names(store), store.output("prune", "--all")) == ([], "Removed 0.0 MiB.")
    assert not store.home.exists()
    for name in ("c", "example.test:5000/a/b:1", "a", "c"):
        store.add("-", name, input=FILES)
    assert names(store) == ["a", "c", "example.test:5000/a/b:1"]
    assert [row.split()[0] for row in store.output("image", "ls").splitlines()][:2] == ["NAME", "a"]
    used = sum(path.stat().st_blocks * 512 for path in store.files() if path.is_file())
    assert store.json("df")["images"] == {"count": 3, "bytes": used}
    assert f"images 3 {used / 2**20:.1f}" in " ".join(store.output("df").split())

    assert "there is no image 'b'; see 'wick image ls'" in store.refusal("image", "rm", "a", "b")
    store.output("image", "rm", "a", "example.test:5000/a/b:1")
    store.output("prune")
    assert names(store) == ["c"]
    store.output("prune", "-a")
    assert not store.files()


@pytest.mark.parametrize("name", ["", "..", "../x", "/x", "a b", "a%b", "x" * 256])
def test_bad_names(store, name):
    assert "cannot name an image" in store.refusal("image", "import", "-", name, input=b"")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["image"], "'image' needs a second word"),
        (["image", "walk"], "unknown command 'image walk'"),
        (["image", "import", "x"], "an argument is missing; see 'wick image import --help'"),
        (["df", "x"], "unknown argument 'x'"),
        (["df", "--cpus=1"], "unknown option '--cpus=1'"),
    ],
)
def test_bad_arguments(store, arguments, message):
    assert message in store.refusal(*arguments)


def test_an_image_that_cannot_be_read_is_listed_and_can_be_removed(store):
    for name, text in (("damaged", "{"), ("later", '{"version": 2}')):
        store.add("-", name, input=FILES).path.with_name("image.json").write_text(text)
    damaged, later = store.output("image", "ls").splitlines()[1:]
    assert "is damaged or missing; remove it" in damaged
    assert "version 2, and this release reads up to 1; upgrade Wick" in later
    store.output("image", "rm", "damaged", "later")
    assert not store.files()


def test_other_commands_leave_an_import_alone(store):
    process = start_import(store, "slow")
    store.add("-", "quick", input=FILES)
    store.output("prune", "--all")
    assert process.communicate(FILES[1 << 20 :], TIMEOUT) == (b"", b"")
    assert names(store) == ["slow"]


def test_a_killed_import_leaves_no_process_and_no_file(store):
    with start_import(store, "image") as process:
        child = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        importer = os.pidfd_open(int(child))
        process.kill()
        assert select.select([importer], [], [], TIMEOUT)[0]
    assert store.files()
    assert (names(store), store.files()) == ([], {})


@pytest.mark.parametrize(
    ("arguments", "after"),
    [(["import", "-", "image"], [{"old"}, {"new"}]), (["rm", "image"], [{"old"}, None])],
)
def test_a_kill_at_each_change_leaves_the_old_state_or_the_new(store, arguments, after):
    seen = []
    for call in ("mkdirat", "flock", "renameat", "renameat2", "fsync", "unlinkat"):
        for count in range(1, 100):
            disk = store.add("-", input=tar(entry("old")))
            kill = ["strace", "-o", os.devnull, f"--inject={call}:signal=KILL:when={count}"]
            done = store("image", *arguments, input=tar(entry("new")), prefix=kill)
            state = type(disk)(disk.path).names() if names(store) else None
            assert state in after
            assert len(store.files()) == (3 if state else 0)
            if done.returncode == 0:
                break
            seen.append(state)
    assert all(state in seen for state in after)


@pytest.mark.parametrize("size", ["1m", "3m"])  # too small for the spool, and for the disk
def test_a_full_disk(store, tmp_path, size):
    store.home.mkdir()
    (tmp_path / "tar").write_bytes(FILES)
    script = f"""mount -t tmpfs -o size={size} tmpfs $WICK_HOME
                 $0 image import {tmp_path}/tar image; find $WICK_HOME -mindepth 2"""
    done = store(prefix=["unshare", "-rm", "sh", "-c", script])
    assert b"No space left on device; free some space" in done.stderr
    assert done.stdout == b""


def test_progress_shows_only_on_a_terminal(store):
    assert store("image", "import", "-", "a", input=FILES).stderr == b""
    ours, theirs = pty.openpty()
    command = [WICK, "image", "import", "-", "a"]
    subprocess.run(command, input=FILES, stderr=theirs, env=store.environment, check=True)
    shown = bytearray()
    wait_for(lambda: shown.extend(os.read(ours, 4096)) or shown.endswith(b"MiB\r\033[K"), "the end")
    assert b"Unpacking: " in shown
    assert b"Writing the disk: 0.0 of 2.0 MiB" in shown
