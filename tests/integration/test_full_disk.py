"""A host disk that is full holds writes up, and damages nothing."""

import contextlib
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TIMEOUT, wait_for
from harness.trees import plant
from harness.wick import Wick

MIB = 1 << 20
FILES = 12
SEED = os.urandom(MIB)
WRITE = f"""echo; for n in $(seq {FILES}); do
    (echo $ME $n; cat /seed) | dd of=/file$n bs=256k iflag=fullblock conv=fsync 2>&- || exit
done"""
READ = f"echo 3 >/proc/sys/vm/drop_caches; for n in $(seq {FILES}); do md5sum </file$n; done"


def fill(path, leaving=0):
    """As another program would, which knows of no reserve."""
    os.sync()
    with open(path, "ab", buffering=0) as file:
        if (room := shutil.disk_usage(path.parent).free - leaving - MIB) > 0:
            os.posix_fallocate(file.fileno(), file.tell(), room)
        with contextlib.suppress(OSError):
            while not leaving:
                file.write(bytes(4096))
                os.fsync(file.fileno())


@pytest.fixture
def small(wick, tmp_path):
    """A store on an ext4 of 1 GiB, whose reserve is a quarter."""
    image, mount = tmp_path / "image", tmp_path / "mount"
    mount.mkdir()
    subprocess.run(["mke2fs", "-qt", "ext4", "-m0", image, "1G"], check=True)
    subprocess.run(["mount", "-o", "loop", image, mount], check=True)
    small = Wick(mount / "store")
    small.home.mkdir()
    subprocess.run(["cp", "-a", wick.home / "built-in", small.home], check=True)
    yield small
    small.remove_sandboxes()
    subprocess.run(["umount", "--lazy", mount], check=True)


def waiting(wick):
    return {item["id"] for item in wick.json("ls") if item.get("waits_for_space")}


@pytest.mark.host_root
def test_three_sandboxes_fill_the_store_and_lose_nothing(small, tmp_path):
    folder, filler = plant(tmp_path / "folder", {"a": "1\n"}), small.home.parent / "filler"
    writers = [
        small.create(f"--name={name}", f"-eME={name}", *options)
        for name, options in [("a", [f"--workspace={folder}"]), ("b", []), ("c", [])]
    ]
    neighbour = small.create("--name=quiet")
    for sandbox in writers:
        sandbox.sh("cat >/seed; sync", input=SEED)
    writers[0].sh("echo 2 >a")
    fill(filler, leaving=shutil.disk_usage(filler.parent).total // 4 + 3 * MIB)
    commands = [sandbox.start(WRITE) for sandbox in writers]
    wait_for(lambda: waiting(small) == {"a", "b", "c"}, "the writes to wait")
    assert small.output("ls").count("waits for disk space") == 3
    assert b"the sandbox's writes wait" in commands[0].stderr.readline()

    # The reserve lets all of this work, also on those that wait.
    assert neighbour.sh("seq 50000 >/small; sync; wc -l </small") == "50000"
    assert writers[2].sh("echo 1 >/proc/sys/vm/drop_caches; wc -c </seed") == str(MIB)
    writers[1]("pause")
    assert writers[1].record["is_unsynced"]
    writers[0]("sync")
    assert (folder / "a").read_text() == "2\n"

    # With no byte free, the spare space in the reserve file does.
    fill(filler)
    assert neighbour.sh("echo alive") == "alive"
    neighbour("pause")
    fill(filler)
    neighbour("rm")
    assert [event["event"] for event in small.audit("quiet")][-4:] == [
        "exec",
        "exit",
        "pause",
        "remove",
    ]

    filler.unlink()
    assert small("resume", "b").stderr == b""
    assert [command.wait(TIMEOUT) for command in commands] == [0] * 3
    assert not waiting(small)
    writers[2].kill_keeper()
    writers[2]("resume")
    for sandbox in writers:
        contents = (b"%s %d\n%s" % (sandbox.id.encode(), n + 1, SEED) for n in range(FILES))
        assert sandbox.sh(READ).split()[::2] == [hashlib.md5(c).hexdigest() for c in contents]
        assert sandbox.sh("echo >/new && sync && cat /sys/fs/ext4/vda/errors_count") == "0"


@pytest.mark.host_root
def test_a_guest_cannot_use_syncs_to_take_the_reserve(small, tmp_path):
    folder, filler = plant(tmp_path / "folder", {"a": "1\n"}), small.home.parent / "filler"
    hog = small.create("--memory=64", f"--workspace={folder}")
    reserve = shutil.disk_usage(filler.parent).total // 4
    fill(filler, leaving=reserve + 3 * MIB)
    hog.sh("dd if=/dev/zero of=/hog bs=1M oflag=direct >/dev/null 2>&1 &")
    for _ in range(3):
        wait_for(lambda: waiting(small) == {hog.id}, "the writes to wait")
        small("sync", hog.id)
    wait_for(lambda: waiting(small) == {hog.id}, "the writes to wait")
    # Its share of 8 MiB, and half of its memory.
    assert 32 * MIB < reserve - shutil.disk_usage(filler.parent).free < 48 * MIB


def claimed(wick):
    with open(wick.home / "reserve", "rb") as file:
        return int.from_bytes(file.read(8), "little") // MIB


def test_the_reserve_follows_the_memory_of_what_runs(wick, create):
    def await_claim(mib):
        wait_for(lambda: claimed(wick) == mib, f"a claim of {mib} MiB")

    first = create()
    await_claim(256)
    second = first.copy()
    await_claim(512)
    first("pause")
    await_claim(256)
    second.kill_keeper()
    first("resume")
    first("rm")
    await_claim(0)


@pytest.mark.parametrize("engine", ["Sync", "Async"])
def test_a_write_without_room_waits_also_in_a_snapshot(new_monitor, in_namespace, engine):
    def start():
        vm = new_monitor(prefix=in_namespace("mkdir d; mount -t tmpfs -o size=8m tmpfs d"))
        disk = Path(f"/proc/{vm.process.pid}/cwd/d/disk")
        disk.write_bytes(b"old\n")
        os.truncate(disk, 4 * MIB)
        fill(disk.with_name("filler"))
        return vm, disk

    vm, _ = start()
    vm.configure().add_drive("d", "d/disk", io_engine=engine, cache_type="Writeback")
    write = "yes | dd of=/dev/vdb bs=4k seek=1 count=1 iflag=fullblock oflag=direct conv=fsync"
    vm.start().sh(f"({write}; echo $? >/dev/shm/status) >/dev/null 2>&1 &")
    wait_for(lambda: "drive 'd': writes wait until the host has space" in vm.output, "the wait")
    read = "dd if=/dev/vdb bs=4k count=1 iflag=direct skip={} 2>&- | head -n1"
    assert vm.sh(read.format(0)) == "old"
    saved = vm.save()
    vm.kill()

    clone, disk = start()
    clone.load(saved)
    wait_for(lambda: "writes wait" in clone.output, "the wait")
    clone.sh("! test -e /dev/shm/status")
    disk.with_name("filler").unlink()
    assert clone.sh("until grep . /dev/shm/status 2>&-; do usleep 10000; done") == "0"
    assert clone.sh(read.format(1)) == "y"


def mark_error(disk):
    return "echo test >/sys/fs/ext4/vda/trigger_fs_error; sync"


def erase_journal(disk):
    block = int(subprocess.check_output(["/sbin/debugfs", "-R", "bmap <8> 0", disk]))
    return f"mount -o remount,ro /; dd if=/dev/zero of=/dev/vda bs=4k seek={block} count=1; sync"


@pytest.mark.parametrize("damage", [mark_error, erase_journal])
def test_a_damaged_file_system_boots_and_gives_its_files(wick, sandbox, tmp_path, damage):
    sandbox.sh(f"echo kept >/precious; sync; {damage(sandbox.folder / 'disk')}")
    sandbox.kill_keeper()
    sandbox("resume")
    wick.output("cp", f"{sandbox.id}:/precious", tmp_path)
    assert (tmp_path / "precious").read_text() == "kept\n"


@pytest.mark.host_root
def test_sandboxes_are_made_past_the_limit_on_a_files_links(small):
    def use_up_links(path):
        others = small.home.parent / f"links to {path.name}"
        others.mkdir()
        for number in range(65000 - path.stat().st_nlink):
            os.link(path, f"{others}/{number}")
        with pytest.raises(OSError, match="Too many links"):
            os.link(path, others / "one more")
        return others

    def copies_left_without(*sandboxes):
        small.output("rm", *(sandbox.id for sandbox in sandboxes))
        wait_for(lambda: not [*small.home.glob("tmp/*")], "the removed folders to go")
        small.output("prune")
        return len([*small.home.glob("copies/*")])

    first = small.create()
    first.sh("echo ram >/dev/shm/a")
    first("pause")
    others = first.copy("snapshot"), first.copy("snapshot")
    use_up_links(first.folder / "disk")
    assert small.sh("echo new") == "new"
    fork = first.copy()
    assert fork.sh("echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/a /etc/hosts").startswith("ram")
    assert small("resume", first.id).stderr == b""

    # One copy serves every source, until it is at the limit too.
    (copy,) = (small.home / "copies").iterdir()
    forks = [fork, *(other.copy() for other in others)]
    assert all(copy.samefile(each.folder / "disk") for each in forks)
    filler = use_up_links(copy)
    last = first.copy()
    shutil.rmtree(filler)
    assert [copies_left_without(*forks), copies_left_without(last)] == [2, 0]
