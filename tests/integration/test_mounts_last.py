"""Mounts, open files and locks outlast a pause, a fork, a killed server and the host's restart."""

import contextlib
import fcntl
import os
import shutil
import struct
import subprocess
import tarfile

import pytest
from harness import fuse, wait_for
from harness.mounted import debian, kill_server, next_line, pause_with_open_files, shell_in
from harness.released import ARCHIVES
from harness.trees import plant, survey
from harness.wick import Sandbox, Wick

# A shell that keeps its files open, and runs each line that it is sent.
KEEP_OPEN = """cd /m/dir; exec 3<read 4>>written 5>removed 6<removed 7>/v/written
    echo before >&5; rm removed; read line <&3; mkfifo /ask /answer; echo
    (while :; do read script </ask; eval "$script" >/answer 2>&1; done) >/dev/null 2>&1 &"""
USE = "read line <&3; echo $line; echo {0} >&4; echo {0} >&5; echo {0} >&7; cat <&6; ls"


@pytest.fixture
def wick(wick):
    yield wick
    wick.remove_sandboxes()


def ask(box, script):
    return box.sh("cat >/ask; cat /answer", input=f"{script}\n".encode()).split("\n")


def keep_open(wick, folder, volume):
    plant(folder, {"dir/read": "".join(f"{number}\n" for number in range(9))})
    box = wick.create("-v", f"{folder}:/m", "-v", f"{volume}:/v")
    box.sh(KEEP_OPEN)
    return box


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_open_files_survive_a_kill_a_pause_and_a_fork(wick, tmp_path):
    box, listing = keep_open(wick, tmp_path, "lasting"), ["read", "written"]
    kill_server(box)
    assert ask(box, USE.format("killed")) == ["1", "before", "killed", *listing]
    box("pause")
    box("resume")
    assert ask(box, USE.format("paused")) == ["2", "paused", *listing]
    fork = box.copy()
    assert ask(fork, USE.format("fork")) == ["3", "fork", *listing]
    assert ask(box, USE.format("source")) == ["3", "source", *listing]
    assert (tmp_path / "dir/written").read_text() == "killed\npaused\nfork\nsource\n"
    assert box.sh("cat /v/written") == "killed\npaused\nsource"


def test_changes_during_a_pause_are_seen_after_it(wick, tmp_path):
    plant(tmp_path, {"edited": "1", "removed": "", "dir/replaced": "1"})
    box = wick.create("-v", f"{tmp_path}:/m")
    box.sh("find /m -type f | xargs cat")
    box("pause")
    (tmp_path / "removed").unlink()
    shutil.rmtree(tmp_path / "dir")
    plant(tmp_path, {"edited": "22", "dir/replaced": "333"})
    box("resume")
    sizes = "stat -c %s /m/edited /m/dir/replaced /m/removed 2>/dev/null; true"
    wait_for(lambda: box.sh(sizes) == "2\n3", "the new sizes")
    assert box.sh("cat /m/edited /m/dir/replaced") == "22333"


def test_a_restart_of_the_host_gives_files_other_numbers(new_wick, tmp_path):
    """No process is left, and neither the store nor the folder has its device or its inodes."""
    folder = tmp_path / "folder"
    box = keep_open(new_wick, folder, "lasting")
    box("pause")
    assert not new_wick.processes()
    for path in (folder, new_wick.home):
        path.rename(old := path.with_name("old"))
        subprocess.run(["cp", "-a", old, path], check=True)
        shutil.rmtree(old)
    box = Sandbox(Wick(new_wick.home), box.id)
    box("resume")
    assert ask(box, USE.format("after")) == ["1", "before", "after", "read", "written"]

    box.sh("sync")
    box.kill_keeper()  # as a power cut does, which leaves only the disk
    assert b"booted from its disk" in box.wick("resume", box.id).stderr
    assert box.sh("cat /m/dir/written /v/written") == "after\nafter"


def test_work_goes_on_while_the_server_is_killed_again_and_again(wick, tmp_path):
    script = """set -e; cd /m; echo; i=0
        until [ -e stop ]; do
            i=$((i + 1)); mkdir d; echo $i >d/f; ln d/f d/g; mv d e; cat e/g >>log; rm -r e
        done"""
    box = wick.create("-v", f"{tmp_path}:/m")
    log = tmp_path / "log"
    with box.start(script) as worker:
        for _ in range(12):
            size = log.stat().st_size if log.exists() else 0
            wait_for(
                lambda at=size: worker.poll() or (log.exists() and log.stat().st_size > at), "work"
            )
            kill_server(box)
        (tmp_path / "stop").touch()
        assert (*worker.communicate(), worker.returncode) == (b"", b"", 0)
    lines = survey(tmp_path)["log"].split()
    assert lines == [str(number + 1) for number in range(len(lines))]


def test_a_lock_outlasts_its_server_and_is_lost_only_to_another_holder(wick, tmp_path):
    path = plant(tmp_path, {"file": "mine"}) / "file"
    box = wick.create(*debian(wick), "-v", f"{tmp_path}:/m")
    with shell_in(box) as sh:
        sh("exec 3<>/m/file; flock 3")
        with box.start("echo; flock /m/file echo waited") as waiter:
            kill_server(box)
            assert is_locked(path)
            box("pause")
            assert not is_locked(path)
            box("resume")
            assert is_locked(path)
            assert sh("printf M >&3") == ""
            sh("flock -u 3")
            assert next_line(waiter) == "waited"

        sh("flock 3")
        box("pause")
        path.write_text("the host's")
        box("resume")
        assert "error" in sh("printf X >&3")
        assert sh("exec 3>&-; cat /m/file") == "the host's"
    assert any("locked or changed elsewhere" in str(line) for line in wick.audit(box.id))


def test_a_folder_that_has_gone_is_named_and_can_return(wick, tmp_path):
    folder = plant(tmp_path / "project", {"file": "first"})
    box = wick.create("-v", f"{folder}:/m")
    assert box.sh("cat /m/file") == "first"
    shutil.rmtree(folder)
    done = wick("exec", box.id, "touch", "/m/file")
    assert done.returncode
    assert os.fsencode(folder) in done.stderr
    plant(folder, {"file": "second"})
    assert box.sh("cat /m/file") == "second"

    box("pause")
    folder.rename(tmp_path / "elsewhere")
    done = wick("resume", box.id)
    assert (done.returncode, box.state) == (125, "paused")
    assert os.fsencode(folder) in done.stderr
    (tmp_path / "elsewhere").rename(folder)
    assert wick("resume", box.id).stderr == b""
    assert box.sh("cat /m/file") == "second"


def test_more_files_than_the_server_has_descriptors_can_be_open(wick, tmp_path):
    plant(tmp_path, {str(number): str(number) for number in range(300)})
    script = """files = [open(f"/m/{n}", "r+b", 0) for n in range(300)]
assert [int(file.read()) for file in files] == list(range(300))
for file in files: file.write(b"!")"""
    command = ["run", *debian(wick), "-v", f"{tmp_path}:/m", "python3", "-c", script]
    wick.output(*command, prefix=["prlimit", "--nofile=600"])
    assert survey(tmp_path) == {str(number): f"{number}!" for number in range(300)}


def saved_ids(saved):
    """Reads each node's id by its name, as docs/formats.md says."""
    node_count, holder_count, queue_start, queue_end = struct.unpack_from("<48xII24xQQ", saved)
    ids, at = {}, 96 + 792 * holder_count + queue_end - queue_start
    for index in range(node_count):
        generation, length = struct.unpack_from("<I60xB", saved, at)
        ids[saved[at + 65 : at + 65 + length].decode()] = generation << 32 | index
        at += 65 + length
    return ids


def test_the_open_files_of_each_stored_version_are_restored(wick, tmp_path):
    box, saved = pause_with_open_files(wick, tmp_path)
    with tarfile.open(ARCHIVES / "x86_64/mounts-1.tar.xz") as archive:
        saved.write_bytes(stored := archive.extractfile("mounts").read())
    box("resume")
    with contextlib.closing(fuse.FalseKernel(box)) as guest:
        for name in ("named", "removed"):
            assert guest.read(saved_ids(stored)[name]) == name.encode()
