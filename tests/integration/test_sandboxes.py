"""Sandboxes that last: create, exec, ls, pause, resume, snapshot, fork and rm."""

import hashlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import TIMEOUT, on_this, wait_for
from harness.state_file import StateFile, change_cpu, xxh64
from harness.wick import Sandbox, children, install_copy

BOOTED = b"has booted from its disk, without its memory and processes: "
CLOCK = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
GUEST_TIME = "adjtimex | awk '/tv_sec/ { s = $2 } /tv_usec/ { printf \"%d.%06d\", s, $2 }'"


def test_the_life_cycle_in_json(wick, create):
    made = wick.json("create", "--name=one", "--label=team=é", "-eA=1", "-w/tmp", "-unobody")
    assert made.items() >= {"id": "one", "state": "running", "labels": {"team": "é"}}.items()
    one = Sandbox(wick, "one")
    assert one.sh("echo $A $PWD $(whoami)") == "1 /tmp nobody"
    assert one.sh("echo $A $PWD $(whoami)", "-eA=2", "-w/", "-uroot") == "2 / root"
    assert "there is a sandbox 'one' already" in wick.refusal("create", "--name=one")

    assert [wick.json("pause", "one")["state"] for _ in range(2)] == ["paused"] * 2
    assert "is paused; run 'wick resume one'" in wick.refusal("exec", "one", "true")
    saved = wick.json("snapshot", "one", "--name=saved", "--label=step=1")
    assert (saved["state"], saved["labels"]) == ("snapshot", {"team": "é", "step": "1"})
    assert "is a snapshot, which never runs" in wick.refusal("resume", "saved")
    forked = wick.json("fork", "saved")
    assert (forked["from"], forked["booted"]) == ({"sandbox": "saved"}, False)
    assert [wick.json("resume", "one")["state"] for _ in range(2)] == ["running"] * 2

    assert {item["id"] for item in wick.json("ls", "--label=step=1")} == {"saved", forked["id"]}
    rows = [line.split()[:2] for line in wick.output("ls").splitlines()]
    assert rows[0] == ["ID", "STATE"]
    assert ["one", "running"] in rows
    assert wick.json("df")["sandboxes"]["count"] == 3
    assert "there is no sandbox 'two'" in wick.refusal("rm", "one", "two")
    assert [item["id"] for item in wick.json("rm", "one", "saved")] == ["one", "saved"]
    assert Sandbox(wick, forked["id"]).sh("echo $A") == "1"


def test_commands_run_at_once_and_their_children_last(wick, sandbox):
    sandbox.sh("mkfifo /pipe; sleep 1000 >/dev/null 2>&1 &")
    reader = sandbox.start("echo; cat /pipe")
    sandbox.sh("echo across >/pipe")
    assert reader.communicate(timeout=TIMEOUT)[0] == b"across\n"
    sandbox.await_commands(1)
    done = wick("exec", "-t", sandbox.id, "--", "sh", "-c", "test -t 0 && exit 7")
    assert done.returncode == 7


def test_a_paused_sandbox_has_no_process_and_needs_only_its_folder(new_wick, tmp_path):
    program = install_copy(tmp_path / "old")
    sandbox = Sandbox(new_wick, new_wick.output("create", program=program))
    sandbox.sh("echo ram >/dev/shm/a; echo disk >/b")
    sandbox("pause")
    wait_for(lambda: not new_wick.processes(), "the keeper's end")
    new_wick.output("prune", "--all")
    subprocess.run(["rm", "-r", tmp_path / "old"], check=True)
    subprocess.run(["cp", "-a", new_wick.home, tmp_path / "moved"], check=True)
    new_wick.__init__(tmp_path / "moved")
    assert new_wick("resume", sandbox.id).stderr == b""
    assert sandbox.sh("echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/a /b") == "ram\ndisk"


@pytest.mark.parametrize("rounds", [3, pytest.param(20, marks=pytest.mark.soak)])
def test_rounds_of_write_pause_resume_and_fork(wick, sandbox, rounds):
    echo = sandbox.start("echo; cat")
    files, forks, sent = {}, [], b""
    for step in range(rounds):
        data = os.urandom(20000)
        sandbox.sh(f"cat >/file{step}; echo {step} >/latest", input=data)
        files[f"/file{step}"] = hashlib.md5(data).hexdigest()
        sandbox("pause")
        echo.stdin.write(line := b"while paused %d\n" % step)
        assert wick("resume", sandbox.id).stderr == b""
        fork = sandbox.copy()
        fork.sh(f"echo fork {step} >/latest; echo >/only-in-fork")
        fork("pause")
        forks.append((fork, dict(files)))
        sent += line
    assert echo.communicate(timeout=TIMEOUT) == (sent, b"")

    def check(each, files, latest):
        listed = each.sh("sync; echo 3 >/proc/sys/vm/drop_caches; md5sum /file*").splitlines()
        assert {line.split()[1]: line.split()[0] for line in listed} == files
        assert each.sh("cat /latest; dmesg | grep -i 'ext4.*error'; true") == latest

    check(sandbox, files, str(rounds - 1))
    sandbox.sh("! test -e /only-in-fork")
    sandbox("rm")
    for step, (fork, had) in enumerate(forks):
        fork("resume")
        check(fork, had, f"fork {step}")


@pytest.mark.soak
def test_long_chains_are_merged(sandbox):
    writer = sandbox.start(
        "echo; while read n; do echo $n | tee /f$n >>/all; rm -f /f$((n - 2)); echo; done"
    )
    for step in range(17):
        writer.stdin.write(b"%d\n" % step)
        writer.stdout.readline()
        saved = sandbox.copy("snapshot")
    record = sandbox.record
    assert len([*sandbox.folder.glob("layer.*")]) == len(record["layers"]) < 16
    assert len([*sandbox.folder.glob("memory.*")]) == len(record["memories"]) <= 8
    for each in (sandbox, saved.copy()):
        found = each.sh("echo 3 >/proc/sys/vm/drop_caches; cat /all /f*").split()
        assert found == [*map(str, range(17)), "15", "16"]


def test_streams_lose_nothing_while_the_sandbox_is_saved(wick, sandbox, tmp_path):
    (tmp_path / "in").write_bytes(data := os.urandom(3 << 20))
    with open(tmp_path / "in") as source:
        process = wick.start("exec", sandbox.id, "cat", stdin=source)
    output = b""
    for verbs in (["snapshot"], ["pause", "resume"], ["fork"]):
        output += process.stdout.read(500_000)
        for verb in verbs:
            sandbox(verb)
    assert output + process.stdout.read() == data
    assert process.wait(TIMEOUT) == 0


def test_a_command_runs_on_in_a_fork_with_nobody_to_read_it(sandbox):
    process = sandbox.start("echo; cat; head -c 1000000 /dev/zero; touch /done")
    fork = sandbox.copy()
    fork.sh("until test -e /done; do usleep 10000; done")
    sandbox.sh("! test -e /done")
    assert len(process.communicate(timeout=TIMEOUT)[0]) == 1000000


@pytest.mark.soak
def test_a_pause_does_not_count_towards_a_timeout_or_block_an_interrupt(sandbox):
    timed, interrupted = sandbox.start("echo; cat", "--timeout=8"), sandbox.start("echo; sleep 999")
    sandbox("pause")
    with pytest.raises(subprocess.TimeoutExpired):
        timed.wait(8)
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(TIMEOUT) == 130
    sandbox("resume")
    assert (timed.communicate(b"late", TIMEOUT)[0], timed.returncode) == (b"late", 0)
    sandbox.await_commands(0)


def test_a_killed_clients_command_is_ended(wick, sandbox):
    process = sandbox.start("setsid sleep 1000 & echo; wait")
    process.kill()
    sandbox.await_commands(0)
    wait_for(lambda: wick.audit(sandbox.id, "--event=release"), "the keeper's note")
    assert not [*sandbox.folder.glob("command.*")]


def test_removing_it_ends_its_commands(wick, sandbox):
    for verbs in (["rm"], ["pause", "rm"]):
        fork = sandbox.copy()
        process = fork.start("echo; sleep 1000")
        for verb in verbs:
            fork(verb)
        assert process.wait(TIMEOUT) == 125
        assert process.stderr.read().decode() == f"wick: sandbox '{fork.id}' was removed\n"
    assert not [*wick.home.glob("tmp/*")]


def edit_record(sandbox, **changes):
    (sandbox.folder / "sandbox.json").write_text(json.dumps({**sandbox.record, **changes}))


def newest(sandbox, kind, chain):
    return sandbox.folder / f"{kind}.{sandbox.record[chain][-1]}"


def from_another_cpu(sandbox):
    path = newest(sandbox, "state", "memories")
    state = StateFile.read(path)
    change_cpu(state)
    path.write_bytes(state.bytes())
    with open(newest(sandbox, "layer", "layers"), "rb") as layer:
        seal = xxh64(layer.read(64), 64, xxh64(state.bytes()[:64], 64, 0))
    edit_record(sandbox, seal=f"{seal:016x}")


def with_a_later_disk(sandbox):
    state, record = newest(sandbox, "state", "memories"), sandbox.record
    sandbox("resume")
    sandbox.sh("touch /later")
    sandbox("pause")
    assert state.exists()
    edit_record(sandbox, memories=record["memories"], seal=record["seal"])


def without_its_memory(sandbox):
    newest(sandbox, "memory", "memories").unlink()


def after_a_power_loss(sandbox):
    """The header of the layer that the fork began has not reached the disk."""
    sandbox("resume")
    sandbox("snapshot")
    sandbox.kill_keeper()
    with open(newest(sandbox, "layer", "layers"), "r+b") as layer:
        layer.write(bytes(4096))


def after_a_poweroff(sandbox):
    sandbox("resume")
    done = sandbox.wick("exec", sandbox.id, "poweroff", "-f")
    assert f"'wick resume {sandbox.id}' boots it from its disk" in done.stderr.decode()
    assert sandbox.state == "stopped"


@pytest.mark.parametrize(
    ("lose_memory", "cause"),
    [
        (from_another_cpu, on_this(x86_64=b"a CPU from Fake", aarch64=b"another model of CPU")),
        (with_a_later_disk, b"its disk and its memory are not from one pause"),
        pytest.param(without_its_memory, b"is missing from the store", marks=pytest.mark.soak),
        (after_a_power_loss, b"it was not paused when its keeper or the host went down"),
        pytest.param(after_a_poweroff, b"the guest powered off", marks=pytest.mark.soak),
    ],
    ids=["CPU", "mismatch", "missing", "power loss", "poweroff"],
)
def test_without_its_memory_it_boots_from_its_disk_and_says_so(wick, sandbox, lose_memory, cause):
    sandbox.sh("echo disk >/a; echo ram >/dev/shm/b")
    sandbox("pause")
    lose_memory(sandbox)
    done = wick("resume", "--json", sandbox.id)
    assert cause in done.stderr.partition(BOOTED)[2], done
    assert json.loads(done.stdout)["booted"]
    assert sandbox.sh("cat /a; ls /dev/shm; echo again >/dev/shm/c") == "disk"
    assert sandbox.copy().sh("cat /dev/shm/c") == "again"


def test_memory_with_files_that_were_not_synced_goes_only_on_request(wick, create):
    sandbox = create("--io-rate=1")
    # The agent's sync is a child of its own, which the slow disk holds up until this has seen it.
    # One round runs beforehand, since the sync would also hold up the reading of its programs.
    kill_sync = "kill -9 $(grep -l '(init) D 1 ' /proc/[0-9]*/stat | cut -d/ -f3)"
    watch = f"exec >/dev/null 2>&1; {kill_sync}; (until {kill_sync}; do :; done) &"
    sandbox.sh(f"head -c 4000000 /dev/urandom >/a; {watch}")
    sandbox("pause")
    from_another_cpu(sandbox)
    memory = newest(sandbox, "memory", "memories")
    assert "some of its files are only in that memory" in wick.refusal("resume", sandbox.id)
    assert b"it also lacks the files that were only there" in wick("fork", sandbox.id).stderr
    assert memory.exists()
    assert b"its memory was given up" in wick("resume", "--boot", sandbox.id).stderr
    assert (sandbox.state, memory.exists()) == ("running", False)
    assert "runs; pause it first" in wick.refusal("resume", "--boot", sandbox.id)
    assert "is a snapshot" in wick.refusal("resume", "--boot", sandbox("snapshot"))


def test_a_damaged_or_newer_description_is_named_and_can_be_removed(wick, sandbox):
    sandbox("pause")
    edit_record(sandbox, version=2)
    assert "its format is version 2" in wick.refusal("resume", sandbox.id)
    edit_record(sandbox, version=1, layers=[])
    assert "sandbox.json is damaged" in wick.json("ls")[0]["error"]
    sandbox("rm")
    assert not sandbox.folder.exists()


def test_a_host_that_shuts_down_pauses_it(wick, sandbox):
    sandbox.sh("echo ram >/dev/shm/a")
    sandbox.kill_keeper(signal.SIGTERM)
    assert sandbox.state == "paused"
    sandbox("resume")
    assert sandbox.sh("cat /dev/shm/a") == "ram"


def test_the_monitor_is_jailed(sandbox):
    (pid,) = children(sandbox.keeper)
    monitor = Path(f"/proc/{pid}")
    for kind in ["pid", "net", "mnt", "ipc", "uts"] + ["user"] * bool(os.geteuid()):
        assert os.readlink(monitor / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")
    assert [str(p.relative_to(monitor / "root")) for p in (monitor / "root").rglob("*")] == [
        "dev",
        "dev/kvm",
    ]
    mounts = [line.split() for line in (monitor / "mountinfo").read_text().splitlines()]
    assert (mounts[0][4], mounts[0][5][:3], len(mounts) <= 2) == ("/", "ro,", True)
    assert [line.split()[0] for line in (monitor / "net/dev").read_text().splitlines()[2:]] == [
        "lo:"
    ]
    status = dict(line.split(":", 1) for line in (monitor / "status").read_text().splitlines())
    assert [int(status[key], 16) for key in ("CapEff", "CapBnd", "NoNewPrivs", "Seccomp")] == [
        0,
        0,
        1,
        2,
    ]
    assert status["NSpid"].split()[-1] == "1"
    assert int(status["Uid"].split()[0]) == (os.geteuid() or 0x70000000 + sandbox.keeper)


@pytest.mark.parametrize("seconds", [2, pytest.param(60, marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    "source", on_this(x86_64=["tsc", "kvm-clock"], aarch64=["arch_sys_counter"])
)
def test_the_first_command_after_a_pause_has_the_hosts_time(sandbox, source, seconds):
    uptime = "cut -d' ' -f1 /proc/uptime"
    began = time.monotonic()
    before = sandbox.sh(f"echo {source} >{CLOCK}; grep -qx {source} {CLOCK} && {uptime}")
    sandbox("pause")
    time.sleep(seconds)
    earliest = time.time()
    sandbox("resume")
    now, after = sandbox.sh(f"{GUEST_TIME}; echo; {uptime}").split()
    assert earliest <= float(now) <= time.time() + 0.1
    assert float(after) - float(before) <= time.monotonic() - began - seconds


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.soak)])
def test_each_fork_draws_its_own_random_bytes(sandbox, count):
    saved, drawn = sandbox.copy("snapshot"), set()
    for _ in range(count):
        fork = saved.copy()
        drawn.add(fork.sh("head -c16 /dev/urandom | xxd -p"))
        fork("rm")
    assert len(drawn) == count
