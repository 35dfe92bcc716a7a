"""The two halves of tests/tools/test_power_cut.py, which run on the emulated host.

    power_cut.py cut SPREAD | check

Each trial has a store on an ext4 of its own, since any sync commits a file system's whole journal.
strace holds each at another step, and then one power cut hits them all.
"""

import collections
import ctypes
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import wait_for
from harness.wick import Sandbox, Wick, children

TOP = Path("/scratch/trials")
STEPS = "mkdirat,mknodat,linkat,renameat,unlinkat,ftruncate,fsync,fdatasync"
VERBS = {"pause": [], "snapshot": ["--name=copy"], "fork": ["--name=copy"]}
BITMAP_END = 4 << 20  # past a layer's bitmap, and before the sectors of any file
SYNC_FILE_RANGE_WRITE_AND_WAIT = 7


def call(*command):
    subprocess.run(command, check=True)


def mount(name):
    (TOP / name).mkdir(exist_ok=True)
    call("mount", "-o", "loop,commit=3600,noinit_itable", TOP / f"{name}.ext4", TOP / name)
    return Wick(TOP / name / "store")


def make_seed():
    call("mke2fs", "-qt", "ext4", "-E", "lazy_journal_init=1", TOP / "seed.ext4", "2G")
    sandbox = mount("seed").create("--name=s", "--memory=64")
    sandbox.sh("yes old | head -c 4096 >/rewritten; echo early >/dev/shm/ram")
    sandbox("snapshot", "--name=early")
    sandbox("pause")
    sandbox.wick.output("prune")
    wait_for(lambda: not sandbox.wick.processes(), "the keeper's end")
    call("umount", TOP / "seed")


def steps_in(log):
    seen = collections.Counter()
    for thread, name in re.findall(r"^(\d+) +(\w+)\(", log.read_text(), re.MULTILINE):
        seen[thread, name] += 1
        yield name, seen[thread, name]


def write_bitmap_first(layer):
    """Linux may write a file's pages back in any order."""
    with open(layer, "rb") as file:
        length = ctypes.c_int64(BITMAP_END)
        arguments = file.fileno(), ctypes.c_int64(0), length, SYNC_FILE_RANGE_WRITE_AND_WAIT
        assert ctypes.CDLL(None).sync_file_range(*arguments) == 0


def commit_journal(wick):
    """As happens every few seconds: names reach the disk, and content need not."""
    with open(wick.home.parent / "unrelated", "w") as file:
        os.fsync(file.fileno())


def begin(name, verb, step):
    """Returns once the verb has reached the step or, with all its steps, once it has ended."""
    call("cp", "--sparse=always", TOP / "seed.ext4", TOP / f"{name}.ext4")
    wick = mount(name)
    call("sync", TOP / f"{name}.ext4", TOP)
    sandbox = Sandbox(wick, "s")
    sandbox("resume")
    sandbox.sh("""echo synced >/synced; sync; echo cached >/cached; echo late >/dev/shm/ram
        yes new | dd of=/rewritten bs=4k count=1 iflag=fullblock oflag=direct conv=notrunc""")
    write_bitmap_first(sandbox.folder / f"layer.{sandbox.record['layers'][-1]}")
    logs = {who: Path(f"/run/{name}.{who}") for who in ("client", "keeper", "monitor")}

    def strace(who):
        hold = step and step[0] == who
        options = ["-e", "inject={}:delay_enter=3600s:when={}".format(*step[1:])] if hold else []
        return ["strace", "-o", logs[who], "-e", f"trace={STEPS}", *options]

    for who, pid in [("keeper", sandbox.keeper), ("monitor", *children(sandbox.keeper))]:
        tracer = subprocess.Popen([*strace(who), "-fp", str(pid)], stderr=subprocess.PIPE)
        assert b"attached" in tracer.stderr.readline()
    prefix = [*strace("client"), "-Df", "-b", "execve"]
    client = wick.start(verb, *VERBS[verb], "s", prefix=prefix)

    def is_held():
        return step and logs[step[0]].exists() and step[1:] in steps_in(logs[step[0]])

    # A step may not come: the monitor syncs more often if the guest happens to write meanwhile.
    wait_for(lambda: is_held() or client.poll() is not None, step)
    if client.poll() is None:
        return wick, []
    assert client.returncode == 0, client.stderr.read()
    return wick, [(who, *each) for who, log in logs.items() for each in steps_in(log)]


def cut(spread):
    TOP.mkdir()
    for setting in ("dirty_expire_centisecs", "dirty_writeback_centisecs"):
        Path("/proc/sys/vm", setting).write_text("360000")
    make_seed()
    trials = []

    def attempt(verb, step, commits):
        name = "-".join(map(str, [verb, *(step or ["done", commits])]))
        wick, steps = begin(name, verb, step)
        if commits:
            commit_journal(wick)
        trials.append({"name": name, "verb": verb, "step": None if steps else step})
        return steps

    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda verb: attempt(verb, None, False), VERBS)
        plan = [
            (verb, step, True)
            for verb, steps in zip(VERBS, found, strict=True)
            for step in [None, *dict.fromkeys(steps)][::-spread]
        ]
        [*pool.map(lambda trial: attempt(*trial), plan)]
    with open(TOP / "trials.json", "w") as file:
        json.dump(trials, file)
        file.flush()
        os.fsync(file.fileno())
    call("busybox", "poweroff", "-fn")


def check_sandbox(sandbox, state):
    """What has memory has all, and the others have what the guest had synced."""
    running = sandbox.copy() if state == "snapshot" else sandbox
    assert sandbox.wick.json("resume", running.id)["booted"] == (state == "stopped")
    script = "echo 3 >/proc/sys/vm/drop_caches; head -c3 /rewritten; echo; cat "
    if sandbox.id == "early":
        assert running.sh(script + "/dev/shm/ram").split() == ["old", "early"]
    elif state == "stopped":
        assert running.sh(script + "/synced").split() in (["old", "synced"], ["new", "synced"])
    else:
        found = running.sh(script + "/synced /cached /dev/shm/ram").split()
        assert found == ["new", "synced", "cached", "late"]


def check(trial):
    wick = mount(trial["name"])
    states = {item["id"]: item["state"] for item in wick.json("ls")}
    assert states["early"] == "snapshot", trial
    assert states["s"] in ("stopped", "paused"), trial
    if not trial["step"]:
        acknowledged = {"pause": ("s", "paused"), "snapshot": ("copy", "snapshot")}
        assert acknowledged.get(trial["verb"], ("copy", "stopped")) in states.items(), trial
    for name, state in states.items():
        try:
            check_sandbox(Sandbox(wick, name), state)
        except AssertionError as error:
            raise AssertionError((trial, name, state)) from error
    wick.remove_sandboxes()
    wait_for(lambda: not [*wick.home.glob("tmp/*")], "the staging folders to go")


if sys.argv[1] == "cut":
    cut(int(sys.argv[2]))
else:
    made = json.loads((TOP / "trials.json").read_text())
    with ThreadPoolExecutor(2) as checkers:
        [*checkers.map(check, made)]
    print(json.dumps(made))
