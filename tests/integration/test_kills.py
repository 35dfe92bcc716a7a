"""SIGKILL at each step that changes anything, and a full disk."""

import collections
import re
import subprocess

import pytest
from harness import BUILD, TIMEOUT, wait_for
from harness.trees import plant, survey
from harness.wick import Sandbox, Wick, install_copy

STEPS = (
    "mkdirat,mknodat,linkat,renameat,unlinkat,unlink,bind,connect,clone,clone3,sendmsg,sendto,"
    "fsync,kill"
)
SPREADS = [6, pytest.param(1, marks=pytest.mark.soak)]


def strace(log, step=None):
    kill = ["-e", "inject={}:signal=KILL:when={}".format(*step)] if step else []
    return ["strace", "-Dqq", "-o", str(log), "-e", f"trace={STEPS}", *kill]


def steps_in(log):
    """Waiting for a guest repeats a few calls without end, and those count only the first time."""
    seen, lines = collections.Counter(), []
    for line, name in re.findall(r"^((\w+)\(.*)", log.read_text(), re.MULTILINE):
        seen[name] += 1
        if name not in ("connect", "sendto") or line not in lines:
            yield name, seen[name]
        lines = [*lines[-3:], line]


def check_store(wick):
    """Every sandbox that is listed runs, with its file, and nothing else is left."""

    def is_at_rest():
        running = [item["id"] for item in wick.json("ls") if item["state"] == "running"]
        return len(wick.processes()) == 2 * len(running) and not [*wick.home.glob("tmp/*")]

    wait_for(is_at_rest, "the processes and staging folders of the killed command to go")
    for item in wick.json("ls"):
        sandbox = Sandbox(wick, item["id"])
        if item["state"] == "snapshot":
            sandbox = sandbox.copy()
        sandbox("resume")
        if "workspace" in item:
            assert sandbox.sh("cat a b") == "2\n2"
            continue
        assert sandbox.sh("cat /precious || echo new") == ("new" if item["id"] == "new" else "kept")
        record = sandbox.record
        expected = {"sandbox.json", "disk", "control", "vsock", "working-set", "authority", "lease"}
        expected |= {f"layer.{number}" for number in record["layers"]}
        expected |= {f"{kind}.{n}" for n in record["memories"] for kind in ("state", "memory")}
        wait_for(lambda: {p.name for p in sandbox.folder.iterdir()} <= expected, expected)  # noqa: B023
    wick.remove_sandboxes()
    wait_for(lambda: not wick.processes(), "the keepers' end")
    assert not [*wick.home.glob("tmp/*")]


@pytest.fixture
def saved(wick, create):
    """A snapshot's folder, out of the store's sight, from which `restore` makes sandbox "s"."""
    sandbox = create("--name=s")
    sandbox.sh("echo kept >/precious")
    sandbox("pause")
    aside = wick.home / "aside"
    sandbox.folder.rename(aside)
    yield lambda: subprocess.run(["cp", "-al", aside, sandbox.folder], check=True)
    subprocess.run(["rm", "-r", aside], check=True)


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(
    "command",
    [
        "create --name=new",
        "run --workspace=. sh -c 'echo 2 >a; echo 2 >b'",
        "exec s true",
        "cp s:/precious a",
        "cp a s:/tmp",
        "pause s",
        "resume s",
        "fork s",
        "snapshot s",
        "rm s",
    ],
    ids=lambda command: "-".join(command.split()[:2]),
)
def test_a_killed_command(wick, saved, tmp_path, command, spread):
    def attempt(step):
        here = plant(tmp_path / f"{step}", {"a": "1\n"})
        if " s" in command.replace(" sh", ""):
            saved()
            if command != "resume s":
                wick.output("resume", "s")
        prefix = [*strace(tmp_path / "log", step), "sh", "-c", f'exec "$0" {command}']
        status = wick(prefix=prefix, cwd=here).returncode
        files = {name: text for name, text in survey(here).items() if ".wick-part-" not in name}
        assert files.keys() - {"b"} == {"a"}
        assert set(files.values()) <= {"1\n", "2\n", "kept\n"}
        check_store(wick)
        return status

    assert attempt(None) == 0
    statuses = [attempt(step) for step in [*steps_in(tmp_path / "log")][::-spread]]
    assert -9 in statuses
    assert set(statuses) <= {-9, 0}


@pytest.mark.parametrize("spread", SPREADS)
def test_a_killed_keeper(wick, saved, tmp_path, spread):
    program = install_copy(tmp_path)

    def attempt(step):
        wrapper = " ".join(["exec", *strace(tmp_path / "log", step), f'{BUILD}/wick-keeper "$@"'])
        (tmp_path / "wick-keeper").write_text(f"#!/bin/sh\n{wrapper}\n")
        saved()
        done = [wick("resume", "s", program=program)]
        done += [wick(verb, "s") for verb in ("snapshot", "pause")]
        assert all(each.returncode in (0, 125) for each in done)
        check_store(wick)
        return [each.returncode for each in done]

    assert attempt(None) == [0, 0, 0]
    steps = [*steps_in(tmp_path / "log")][::-spread]
    statuses = [status for step in steps for status in attempt(step)]
    assert any(statuses)


@pytest.mark.soak
def test_a_killed_template_build(wick, tmp_path):
    def attempt(step):
        status = wick("template", "build", "t", prefix=strace(tmp_path / "log", step)).returncode
        check_store(wick)
        if wick.json("template", "ls"):
            wick.output("run", "--template=t", "true")
            wick.output("template", "rm", "t")
        return status

    assert attempt(None) == 0
    assert -9 in [attempt(step) for step in [*steps_in(tmp_path / "log")]]


def test_a_full_disk_fails_each_save_and_the_sandbox_runs_on(tmp_path):
    script = """mount -t tmpfs -o size=300m tmpfs "$WICK_HOME"
        trap 'wick rm s' EXIT
        wick create --name=s --memory=64
        fallocate -l 64M "$WICK_HOME"/sandboxes/s/memory.0  # on tmpfs, reading a hole takes space
        wick exec s sh -c 'echo kept >/dev/shm/a; sync'
        wick pause s; wick resume s
        wick exec s sh -c 'head -c 4000000 /dev/urandom >/dev/shm/b'
        truncate -s 4096 "$WICK_HOME"/reserve  # as if its spare space had been used up
        used=$(df -k --output=used "$WICK_HOME" | tail -n 1)
        mount --options-mode ignore -o remount,size=$((used + 1500))k "$WICK_HOME"
        list() { find "$WICK_HOME" | sort; }
        before=$(list)
        for verb in pause fork snapshot; do wick $verb s && exit 9; done
        wick cp s:/dev/shm/b . && exit 9
        [ "$(list)" = "$before" ]
        mount --options-mode ignore -o remount,size=300m "$WICK_HOME"
        wick pause s; wick resume s
        wick exec s cat /dev/shm/a"""
    wick = Wick(plant(tmp_path, {"home/": ""}) / "home")
    wick.environment["PATH"] += f":{BUILD}"
    shell = ["unshare", "-rm", "bash", "-ec", script]
    done = subprocess.run(
        shell, env=wick.environment, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert (done.returncode, done.stdout) == (0, "s\nkept\n"), done.stderr
    lines = done.stderr.splitlines()
    assert ["No space left on device" in line for line in lines] == [True] * 4, lines
