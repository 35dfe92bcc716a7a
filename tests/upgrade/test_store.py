"""What the wick command stored, with nothing running during the upgrade."""

import hashlib
import subprocess
from types import SimpleNamespace

import pytest
from harness import oci, wait_for
from harness.installed import includes
from harness.trees import plant, survey
from harness.wick import Sandbox
from test_workspace import git

TREE = {"edited": "0", "gone": "0", "deep/kept": "0", "link": "-> edited"}
CHANGE = "printf 1 >edited; rm gone; printf 2 >added"
CHANGED = {"edited": "1", "added": "2", "deep/kept": "0", "link": "-> edited"}
BULK = "".join(f"{n}\n" for n in range(1, 50_001))
DIGESTS = "cat /bulk /dev/shm/bulk | md5sum"
JOB = "echo early; echo error >&2; cat /go; echo late; exit 7"
LISTS = [("ls",), ("image", "ls"), ("template", "ls")]


def import_image(wick, folder):
    with open("/bin/busybox", "rb") as busybox:
        layer = oci.tar(
            oci.entry("bin/busybox", busybox.read(), mode=0o755),
            oci.symlink("bin/sh", "busybox"),
            oci.entry("srv/file", b"from the image\n"),
        )
    layout = oci.Layout(folder / "layout")
    settings = {"Env": ["A=variable"], "WorkingDir": "/srv", "User": "7:8"}
    settings |= {"Entrypoint": ["sh", "-c"], "Cmd": ["busybox cat file; echo $A; busybox id -u"]}
    wick.output("image", "import", layout.tag(layout.image(layer, **settings)), "my/image:1")


def commit_in_sandbox(wick, folder):
    """The guest has no Git, so it is given a copy in which the commit was made."""
    for command in ("init -b main", "add .", "commit -m first"):
        git(folder, *command.split())
    sandbox = wick.create("--name=committed", "--template=mine", f"--workspace={folder}")
    subprocess.run(["cp", "-a", folder, copy := folder.with_name("copy")], check=True)
    git(plant(copy, {"edited": "1"}), "commit", "-am", "second")
    wick.output("cp", f"{copy}/.", "committed:/workspace")
    sandbox("pause")


@pytest.fixture(scope="module")
def old(wick, folder):
    """Returns what the last release listed. Every sandbox is a clone of one template."""
    import_image(wick, folder)
    recipe = ["--setup=echo set up >/setup", "--start=echo started >/dev/shm/started"]
    recipe += ["--ready=test -s /dev/shm/started", "--env=B=variable", "--memory=128"]
    wick.output("template", "build", "mine", *recipe)
    names = ("work", "review", "undo", "large", "repository")
    trees = {name: plant(folder / name, TREE) for name in names}
    commit_in_sandbox(wick, trees["repository"])
    with (trees["large"] / "ballast").open("w") as file:
        file.truncate(17 << 20)

    options = ["--template=mine", "--label=a=b", "--allow=api.test count=2"]
    paused = wick.create("--name=paused", f"--workspace={trees['work']}", *options)
    paused.sh(
        "mkfifo /go; seq 50000 | tee /dev/shm/bulk >/bulk; echo first >/age; wget -qO- api.test"
    )
    paused.sh(JOB, "-d")
    paused("snapshot", "--name=snapshot")
    paused.sh("echo second >/age")
    stopped = paused.copy("fork", "--name=stopped")
    stopped.sh("echo own >/own; sync")
    stopped.kill_keeper()
    paused.sh(f"echo third >/age; {CHANGE}")
    paused("pause")

    wick.sh(CHANGE, "--template=mine", f"--workspace={trees['review']}", "--review")
    wick.sh(CHANGE, "--template=mine", f"--workspace={trees['undo']}")
    wick.sh("true", "--template=mine", f"--workspace={trees['large']}")
    assert list(wick.home.glob("head-starts/*"))

    seen = SimpleNamespace(**trees, audit=wick.audit(), lists=[wick.json(*ls) for ls in LISTS])
    seen.diff = wick.output("diff", cwd=trees["review"])
    wait_for(lambda: not wick.processes(), "the end of the old programs")
    wick.upgrade()
    seen.new_lists = [wick.json(*ls) for ls in LISTS]
    return seen


def digest(text):
    return hashlib.md5(text.encode()).hexdigest()


def test_all_is_listed_as_before(old):
    assert [len(items) for items in old.lists] == [5, 1, 1]
    assert includes(old.new_lists, old.lists)


def test_an_image_has_its_files_and_settings(old, wick):
    said = wick.output("run", "--image=my/image:1", "--memory=128")
    assert said.splitlines() == ["from the image", "variable", "7"]


def test_a_template_has_its_set_up_start_command_and_settings(old, wick):
    said = wick.sh("cat /setup /dev/shm/started; echo $B", "--template=mine")
    assert said.splitlines() == ["set up", "started", "variable"]


def test_a_snapshot_has_the_memory_and_disk_of_its_time(old, wick):
    fork = Sandbox(wick, "snapshot").copy()
    assert fork.sh(f"cat /age; {DIGESTS}").split()[:2] == ["first", digest(BULK * 2)]


def test_a_stopped_sandbox_boots_from_all_its_layers(old, wick):
    assert wick.json("resume", "stopped")["booted"]
    said = Sandbox(wick, "stopped").sh("cat /setup /age /own; md5sum /bulk")
    assert said.split()[:5] == ["set", "up", "second", "own", digest(BULK)]


@pytest.fixture(scope="module")
def resumed(old, wick):
    assert not wick.json("resume", "paused")["booted"]
    return Sandbox(wick, "paused")


def test_a_paused_sandbox_has_its_memory_and_disk_and_can_be_saved_again(resumed):
    fork = resumed.copy()
    fork("pause")
    fork("resume")
    for sandbox in (resumed, fork):
        assert sandbox.sh(f"cat /age; {DIGESTS}").split()[:2] == ["third", digest(BULK * 2)]


def test_its_detached_command_runs_on_with_its_log(wick, resumed):
    (job,) = wick.json("ps", resumed.id)
    assert "exit_status" not in job
    resumed.sh(": >/go")
    done = wick("logs", "-f", resumed.id)
    assert (done.stdout, done.stderr) == (b"early\nlate\n", b"error\n")
    assert wick.json("ps", resumed.id)[0]["exit_status"] == 7


def test_its_rules_hold_with_what_it_has_used_of_them(wick, resumed):
    assert resumed.sh("wget -qO- api.test") == "ok"
    assert b" 429 " in wick("exec", resumed.id, "wget", "-qO-", "api.test").stderr
    assert b"denied other.test" in wick("exec", resumed.id, "wget", "other.test").stderr


def test_its_workspace_comes_back(old, wick, resumed):
    assert b"have not come back" in wick("rm", resumed.id).stderr
    (old.work / "deep/kept").write_text("the host's")
    resumed("sync")
    assert survey(old.work) == CHANGED | {"deep/kept": "the host's"}


def test_its_commits_come_back_and_after_a_boot_the_hosts_go_in(old, wick):
    sandbox, folder = Sandbox(wick, "committed"), old.repository
    sandbox("resume")
    plant(folder, {"gone": "the host's"})
    assert b"resume it with --boot" in wick("sync", sandbox.id).stderr
    assert git(folder, "log", "--format=%s").split() == ["second", "first"]
    assert git(folder, "status", "--short") == "M gone"
    sandbox("pause")
    sandbox("resume", "--boot")
    git(folder, "commit", "-am", "third")
    sandbox("sync")
    assert sandbox.sh("cat gone .git/refs/heads/main") == "the host's" + git(
        folder, "rev-parse", "@"
    )


def test_a_review_shows_the_same_and_is_applied(old, wick):
    assert (wick.output("diff", cwd=old.review), survey(old.review)) == (old.diff, TREE)
    wick.output("apply", cwd=old.review)
    assert survey(old.review) == CHANGED


def test_a_write_back_is_undone(old, wick):
    assert survey(old.undo) == CHANGED
    wick.output("undo", old.undo)
    assert survey(old.undo) == TREE


def test_a_large_workspace_runs_in_spite_of_its_old_cache(old, wick):
    script = f"cat deep/kept; wc -c <ballast; {CHANGE}; rm ballast"
    assert wick.sh(script, "--template=mine", f"--workspace={old.large}") == f"0{17 << 20}"
    assert survey(old.large) == CHANGED


def test_the_audit_trail_has_every_old_line_and_then_the_new_ones(old, wick):
    wick.output("rm", "--force", "snapshot")
    lines = wick.audit()
    assert (lines[: len(old.audit)], lines[-1]["event"]) == (old.audit, "remove")
    (pause,) = (
        line for line in old.audit if (line["event"], line["sandbox"]) == ("pause", "paused")
    )
    assert wick.audit("--event=pause", "--label=a=b", "paused")[0] == pause
