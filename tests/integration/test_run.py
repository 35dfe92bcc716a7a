"""wick run."""

import os
import select
import signal
import socket
import subprocess
import time

import pytest
from harness import KERNEL, TIMEOUT, wait_for
from harness.state_file import StateFile, change_cpu
from harness.wick import children, install_copy

TEMPLATE = "built-in/1cpu-256mib-10240mib"


def steps(done):
    assert done.returncode == 0, done
    return [line.split()[1] for line in done.stderr.decode().splitlines()]


def monitor_of(process):
    (keeper,) = children(process.pid)
    (monitor,) = children(keeper)
    return monitor


def start_script(wick, script, *options):
    """Returns once the script has printed a line."""
    process = wick.start("run", *options, "--", "sh", "-c", script, bufsize=0)
    assert process.stdout.readline(), process.stderr.read()
    return process


def test_streams_and_exit_status(wick):
    data = os.urandom(2 << 20)
    done = wick("run", "--", "sh", "-c", "cat; echo oops >&2; exit 42", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (42, data, b"oops\n")


def test_arguments_arrive_as_they_are(wick):
    arguments = ["", "a b", "$HOME", "'\"\\", "line\nbreak", "--timeout", "é" * 50000, b"\xff"]
    done = wick("run", "printf", "%s\\0", *arguments)
    assert done.stdout.split(b"\0")[:-1] == [os.fsencode(argument) for argument in arguments]


def test_the_hosts_environment_stays_outside(wick):
    names = {line.split("=")[0] for line in wick.output("run", "env").split()}
    assert names == {
        "PATH",
        "HOME",
        "LANG",
        "SSL_CERT_FILE",
        "REQUESTS_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
    }


def test_files_and_sockets_as_streams(wick, tmp_path):
    (tmp_path / "in").write_bytes(data := os.urandom(300000))
    ours, theirs = socket.socketpair()
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink, theirs:
        process = wick.start("run", "tee", "/dev/stderr", stdin=source, stdout=sink, stderr=theirs)
    assert ours.makefile("rb").read() == data
    assert (process.wait(TIMEOUT), (tmp_path / "out").read_bytes()) == (0, data)


def test_a_fifo_whose_writer_has_left_ends(wick, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    source = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    (tmp_path / "fifo").write_text("all of it")
    assert wick("run", "cat", stdin=source, input=None).stdout == b"all of it"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["nonesuch"], 127, b"wick: run nonesuch in the sandbox: No such file or directory\n"),
        (["/etc/passwd"], 126, b"wick: run /etc/passwd in the sandbox: Permission denied\n"),
        (["sh", "-c", "kill -SEGV $$"], 139, b""),
        (["poweroff", "-f"], 125, b"the guest powered off"),
        (["sh", "-c", "echo c >/proc/sysrq-trigger"], 125, b"Kernel panic"),
    ],
)
def test_ways_to_fail(wick, command, status, message):
    done = wick("run", "--", *command)
    assert done.returncode == status
    assert message in done.stderr


def test_nothing_that_it_writes_outlives_it(wick):
    before = wick.files()
    assert wick.sh("echo x >/x; rm -rf /bin /etc /usr /dev 2>&-; echo /bin/* /x") == "/bin/* /x"
    assert wick.sh("cat /etc/passwd; ! test -e /x").startswith("root:")
    assert wick.files() == before


def test_each_run_has_the_time_and_its_own_entropy(wick):
    before = int(time.time())
    runs = [wick.sh("date +%s; head -c16 /dev/urandom | xxd -p").split() for _ in range(2)]
    assert all(before <= int(now) <= time.time() for now, _ in runs)
    assert runs[0][1] != runs[1][1]


def test_size(wick):
    cpus, kib = wick.sh(
        "nproc; awk '/MemTotal/ { print $2 }' /proc/meminfo", "--cpus=2", "--memory=64"
    ).split()
    assert (cpus, 32 << 10 < int(kib) < 64 << 10) == ("2", True)


def test_a_timeout_fires_though_nobody_reads_the_output(wick):
    process = wick.start("run", "--timeout", "2.5", "--", "yes")
    assert process.wait(TIMEOUT) == 124
    assert (
        process.stderr.read() == b"wick: the command ran for 2.5 s and was ended; raise --timeout\n"
    )


def test_a_closed_stdout_ends_the_run(wick):
    process = start_script(wick, "yes")
    process.stdout.close()
    assert process.wait(TIMEOUT) == 128 + signal.SIGPIPE


def test_signals_are_passed_on_and_the_third_interrupt_ends_the_run(wick):
    process = start_script(wick, "trap 'echo caught' INT USR1; echo; while :; do usleep 9999; done")
    for number in (signal.SIGUSR1, signal.SIGINT, signal.SIGINT):
        process.send_signal(number)
        assert process.stdout.readline() == b"caught\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 130


def test_the_monitor_does_not_outlive_a_killed_wick(wick):
    before = wick.files()
    process = start_script(wick, "echo; sleep 1000")
    monitor = os.pidfd_open(monitor_of(process))
    process.kill()
    assert select.select([monitor], [], [], TIMEOUT)[0]
    wait_for(lambda: not wick.processes(), "the keeper's end")
    assert wick.json("ls") == []
    assert wick.files() == before


def test_a_killed_monitor_is_reported(wick):
    process = start_script(wick, "echo; sleep 1000")
    os.kill(monitor_of(process), signal.SIGKILL)
    assert process.wait(TIMEOUT) == 125
    assert b"monitor ended without a word" in process.stderr.read()


def test_first_runs_share_one_build_and_later_ones_only_clone(new_wick):
    runs = [new_wick.start("run", "--timings", "true", stdin=subprocess.DEVNULL) for _ in range(3)]
    reports = [run.communicate(timeout=TIMEOUT)[1] for run in runs]
    assert [run.returncode for run in runs] == [0] * 3, reports
    assert sum(b"boot" in report for report in reports) == 1
    assert steps(new_wick("run", "--timings", "true")) == ["restore", "command"]


@pytest.mark.soak
def test_a_damaged_stale_or_half_built_snapshot_is_rebuilt(new_wick, tmp_path):
    copy = install_copy(tmp_path)

    def is_rebuilt():
        return steps(new_wick("run", "--timings", "true", program=copy))[:2] == ["boot", "snapshot"]

    with new_wick.start("run", "true", program=copy) as first:
        wait_for(lambda: [*new_wick.home.glob("tmp/*/layer")], "the build")
        first.kill()
    assert is_rebuilt()
    assert not [*new_wick.home.glob("tmp/*")]
    os.truncate(new_wick.home / TEMPLATE / "state", 1000)
    assert is_rebuilt()
    state = StateFile.read(path := new_wick.home / TEMPLATE / "state")
    change_cpu(state)
    path.write_bytes(state.bytes())
    assert is_rebuilt()
    (tmp_path / "guest/initrd").touch()
    assert is_rebuilt()

    (tmp_path / "guest" / KERNEL.name).unlink()
    done = new_wick("run", "true", program=copy)
    assert done.returncode == 125
    assert (
        f"{KERNEL.name}: No such file or directory; build it with 'make guest'"
        in done.stderr.decode()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "there is no command to run; give one after '--'"),
        (
            ["run", "--cpus", "33", "true"],
            "--cpus '33' is invalid; give a whole number from 1 to 32",
        ),
        (["run", "--memory", "1G", "true"], "--memory '1G' is invalid"),
        (["run", "--timeout", "nan", "true"], "--timeout 'nan' is invalid; give seconds"),
        (["run", "--timeout"], "--timeout has no value"),
        (["run", "--frobnicate", "true"], "unknown option '--frobnicate'; see 'wick run --help'"),
        (["run", "-w", "x", "true"], "--workdir 'x' is relative"),
        (["run", "-e", "=x", "true"], "--env '=x' has no name"),
        (["run", "--image=../a", "--template=b"], "give --image or --template"),
        (["run", "--max-output", "1k", "true"], "--max-output '1k' is invalid; give a number"),
        (["run", "--label", "a", "true"], "--label 'a' is invalid; give KEY=VALUE"),
        (["run", "--workspace=/nonesuch", "true"], "open the workspace '/nonesuch': No such file"),
        (["run", "--result=/nonesuch/r", "true"], "write --result '/nonesuch/r': No such file"),
        (["create", "--name=../a"], "'../a' cannot name a sandbox"),
        (["create", "--max-processes=0"], "--max-processes '0' is invalid"),
        (["exec", "a", "true"], "there is no sandbox 'a'; see 'wick ls'"),
        (["exec", "a", "-t", "sh"], "put options before the sandbox"),
        (["pause", ".."], "there is no sandbox '..'"),
        (["cp", "a", "./b:c"], "give one path as SANDBOX:PATH"),
        (["audit", "--since=yesterday"], "--since 'yesterday' is invalid"),
        (["walk"], "unknown command 'walk'; see 'wick --help'"),
    ],
)
def test_bad_arguments(new_wick, arguments, message):
    done = new_wick(*arguments)
    assert (done.returncode, done.stderr.count(b"\n")) == (125, 1)
    assert message in done.stderr.decode()
    assert not new_wick.home.exists()
