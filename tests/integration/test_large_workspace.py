"""A large workspace starts from a saved copy, and only changes move."""

import os
import shutil
import subprocess

import pytest
from harness import TIMEOUT
from harness.trees import mode, plant, survey
from harness.wick import data_runs
from test_sync import changes
from test_workspace import run

BALLAST = 17 << 20
TREE = {"a/edited": "0", "a/gone": "0", "b/c/deep": "0", "was-file": "0", "was-folder/a": "0"}
LIST = "find . -name ballast -o -type f -exec grep -H '' {} + | sort"


@pytest.fixture
def large(wick, here):
    with (plant(here, TREE) / "ballast").open("w") as file:
        file.truncate(BALLAST)
    yield here
    shutil.rmtree(wick.home / "head-starts")


def moved(wick, done):
    """The bytes of the run's archives, in and out."""
    return [event["parcel"]["bytes"] for event in wick.audit(done["sandbox"]) if "parcel" in event]


def small_files(folder):
    return {name: text for name, text in survey(folder).items() if name != "ballast"}


def listed(output):
    return dict(line.removeprefix("./").split(":") for line in output.splitlines())


def test_only_changes_move_in_either_direction(wick, large):
    first = run(wick, large, "printf 1 >/outside; printf 1 >a/guests")
    assert (moved(wick, first)[0] > BALLAST, first["listed"]) == (True, {"a/guests": "added"})

    subprocess.run(["rm", "-r", "a/gone", "was-file", "was-folder"], cwd=large, check=True)
    times = (large / "a/edited").stat()
    plant(large, {"a/edited": "1", "was-file/a": "2", "was-folder": "3"})
    os.utime(large / "a/edited", ns=(times.st_atime_ns, times.st_mtime_ns))
    (large / "b/c").chmod(0o700)
    before = small_files(large)
    script = f"""test ! -e /outside; test $(stat -c %a b/c) = 700; {LIST}
        mv b moved; mkdir b; rm -r a; mkdir a; printf 4 >a/new; chmod 600 was-folder"""
    second = run(wick, large, script)
    assert (listed(second["stdout"]), max(moved(wick, second)) < 2000) == (before, True)
    after = {"moved/c/deep": "0", "b/": "", "a/new": "4", "was-file/a": "2", "was-folder": "3"}
    assert (small_files(large), mode(large / "was-folder")) == (after, 0o600)
    assert (large / "ballast").stat().st_size == BALLAST

    wick.output("undo", large)
    assert listed(run(wick, large, LIST)["stdout"]) == before


@pytest.mark.soak
def test_a_run_that_waits_for_room_uses_the_copy_that_is_saved_meanwhile(wick, large):
    twice = ["env", "WICK_MAX_CPUS=1", "sh", "-c", '"$@" & "$@" && wait $!', "-"]
    wick.output("run", "--label=test=queued", "--workspace", large, "true", prefix=twice)
    sent = wick.audit("--label=test=queued", "--event=copy-in")
    assert [event["parcel"]["bytes"] > BALLAST for event in sent] == [True, False]


@pytest.mark.soak
def test_it_syncs_and_outlasts_a_boot_in_a_sandbox_that_lasts(wick, create, large):
    run(wick, large, ":", "--user=nobody")
    sandbox = create("--workspace", large, "--user=nobody")
    sandbox.sh("printf 1 >a/edited")
    assert changes(wick, "sync", sandbox.id) == {"a/edited": "modified"}
    sandbox.kill_keeper()
    sandbox("resume")
    sandbox.sh("rm a/gone")
    assert changes(wick, "sync", sandbox.id) == {"a/gone": "deleted"}
    sandbox.sh("mkdir m; mount -t tmpfs m m; printf 1 >m/mounted", "--user=root")
    assert changes(wick, "sync", sandbox.id) == {"m/": "added", "m/mounted": "added"}
    sandbox.sh("cd /; umount /workspace/m /workspace", "--user=root")
    assert b"has been unmounted" in wick("sync", sandbox.id).stderr
    assert len(small_files(large)) == len(TREE)


def test_what_the_host_has_deleted_or_changed_is_not_on_a_later_disk_or_in_its_memory(wick, large):
    options = ["--disk=128", "--memory=128"]
    plant(large, {name: f"{name}-key\n" * 1000 for name in ("kept", "deleted", "changed")})
    run(wick, large, "cat *d >/dev/null", *options)
    (large / "deleted").unlink()
    plant(large, {"changed": "0"})
    sandbox = wick.create("--workspace", large, *options)
    assert max(moved(wick, {"sandbox": sandbox.id})) < BALLAST
    sandbox("pause")
    memory = b"".join(run for path in sandbox.folder.glob("memory.*") for run in data_runs(path))
    sandbox("resume")
    disk = wick("exec", sandbox.id, "cat", "/dev/vda").stdout
    sandbox("rm", "--force")
    assert [b"deleted-key" in memory, b"changed-key" in memory] == [False, False]
    assert [name + b"-key" in disk for name in (b"kept", b"deleted", b"changed")] == [
        True,
        False,
        False,
    ]


def test_no_setting_of_one_run_reaches_the_next_and_hard_links_stay_one_file(wick, large):
    os.link(large / "a/edited", large / "b/same")
    run(wick, large, ":", "--iops=5000", "--env=FIRST=1", "--max-processes=50")
    sandbox = wick.create("--workspace", large)
    assert sandbox.sh("printf 1$FIRST >a/edited; cat b/same") == "1"
    assert changes(wick, "sync", sandbox.id).keys() == {"a/edited", "b/same"}
    assert (large / "a/edited").samefile(large / "b/same")
    sandbox("pause")
    (state,) = sandbox.folder.glob("state.*")
    assert b"refill_time" not in state.read_bytes()
    sandbox("rm", "--force")


@pytest.mark.soak
def test_the_saved_copy_is_only_a_cache(new_wick, here):
    plant(here, {f"{number % 10}/{number}": "" for number in range(1000)})
    count = "find . -type f | wc -l"
    for name in ("sandbox.json", "baseline", None):
        assert new_wick.sh(count, "--workspace", here) == "1000"
        (folder,) = new_wick.home.glob("head-starts/*")
        if name:
            max(folder.glob(name)).write_text("damaged")
    assert new_wick.json("df")["snapshots"]["count"] == 2
    new_wick.output("prune")
    assert not folder.exists()


@pytest.mark.soak
def test_ten_changes_among_many_files(new_wick, here):
    """200,000 files, which are 2 GB, take 40 minutes on the emulated host."""
    for number in range(int(os.environ.get("FILES") or 5000) // 100):
        (folder := here / f"{number // 5}/{number}").mkdir(parents=True)
        for name in range(100):  # plant() would take many minutes on the emulated host
            fd = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o644)
            os.write(fd, b"%10d" % name * 1024)
            os.close(fd)
    new_wick.patience = 30 * TIMEOUT
    new_wick.sh(":", "--workspace", here, "--memory=1024")
    plant(here, {f"{number}/{number * 5}/0": "h" * 10240 for number in range(10)})
    script = "for n in $(seq 0 9); do tr h g <$n/$((n * 5))/0 >$n/$((n * 5))/1; done"
    done = run(new_wick, here, script, "--memory=1024")
    assert done["listed"] == {f"{number}/{number * 5}/1": "modified" for number in range(10)}
    assert (here / "9/45/1").read_text() == "g" * 10240
    assert [10 <= size // 10240 < 16 for size in moved(new_wick, done)] == [True, True]
    shutil.rmtree(here)
