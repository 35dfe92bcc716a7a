"""libwick, and its pools."""

import contextlib
import ctypes
import errno
import os
import select
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, ROOT, TIMEOUT, receive_all, wait_for
from harness.library import Command, Library, Options, Recipe, Spec, WickError
from harness.wick import COUNT_COMMANDS, Sandbox, children

lib = Library()
RUNNING, PAUSED, STOPPED, SNAPSHOT, REMOVED = range(5)


@pytest.fixture
def handle(wick, create):
    """Whatever the test did, it leaves no descriptor, and no child."""
    before = os.listdir("/proc/self/fd"), children(os.getpid())
    handle = lib.checked("open", Options(home=wick.home))
    yield handle
    lib.close(handle)
    after = os.listdir("/proc/self/fd"), children(os.getpid())
    for pid in wick.processes() if after != before else ():  # or later tests would wait for them
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert after == before
    wick.remove_sandboxes()
    wait_for(lambda: not wick.processes(), "the helpers' end")


def start(sandbox, script, **settings):
    ours, theirs = socket.socketpair()
    with theirs:
        streams = (ctypes.c_int * 3)(*[theirs.fileno()] * 3)
        job = lib.exec(sandbox, Command(arguments=["sh", "-c", script], **settings), streams)
    ours.settimeout(TIMEOUT)
    return job, ours


def sh(sandbox, script, **settings):
    job, ours = start(sandbox, script, **settings)
    with ours:
        output = receive_all(ours).decode().strip()
    assert lib.finish(job).exit_status == 0, output
    return output


def test_it_exports_its_header_and_has_no_way_to_exit_print_or_remember():
    def symbols(*options):
        lines = subprocess.check_output(["nm", *options], text=True).splitlines()
        return {line.split()[-1].split("@")[0]: line.split()[-2] for line in lines if " " in line}

    header = (ROOT / "libwick/wick.h").read_text()
    exported = symbols("-D", "--defined-only", BUILD / "libwick.so").keys() - {"WICK_1"}
    assert all(f"{name}(" in header for name in exported)
    assert len(exported) == header.count(");\n")
    archive = symbols(BUILD / "libwick.a")
    assert not {"exit", "_exit", "abort", "__assert_fail", "stdout", "stderr", "puts", "perror"} & {
        *archive
    }
    assert not [
        name for name, kind in archive.items() if kind in "BbCDd" and "stream_keys" not in name
    ]
    assert all(name.startswith("wick") for name, kind in archive.items() if kind == "T")
    assert b"libwick.so.1" in subprocess.check_output(["readelf", "-d", BUILD / "libwick.so"])


def test_a_sandboxs_whole_life(wick, handle, tmp_path, monkeypatch):
    sandbox = lib.sandbox_of(lib.create(handle, Spec(name="mine", env=["A=1"], labels=["by=lib"])))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_text("data")
    lib.finish(lib.copy_in(sandbox, b"in", b"/tmp"))
    assert sh(sandbox, "echo $A $B | cat - /tmp/in | tee /out", env=["B=2"]) == "1 2\ndata"
    lib.finish(lib.pause(sandbox))
    assert lib.finish(lib.inspect(sandbox)).state == PAUSED
    assert not lib.finish(lib.resume(sandbox)).has_booted

    saved = lib.sandbox_of(lib.snapshot(sandbox, None))
    fork = lib.sandbox_of(lib.fork(saved, b"copy"))
    assert (wick.json("ls"), lib.sandbox_id(fork)) == ([], b"copy")
    lib.finish(lib.keep(fork))
    for each in (sandbox, saved, fork):
        lib.sandbox_close(each)
    wait_for(lambda: len(wick.keepers()) == 1, "the closed sandbox's end")
    assert [item["id"] for item in wick.json("ls")] == ["copy"]

    found = lib.sandbox_of(lib.find(handle, b"copy"))
    lib.finish(lib.copy_out(found, b"/out", b"out"))
    assert (tmp_path / "out").read_text() == "1 2\ndata"
    Sandbox(wick, "copy").sh("mkdir /project; touch /project/.envrc")
    assert b"withheld project/.envrc" in lib.finish(lib.copy_out(found, b"/project", b".")).withheld
    assert not (tmp_path / "project/.envrc").exists()
    lib.finish(lib.remove(found))
    assert lib.finish(lib.inspect(found)).state == REMOVED
    with pytest.raises(WickError, match="sandbox 'copy' was removed"):
        lib.finish(lib.keep(found))
    lib.sandbox_close(found)


def test_jobs_are_polled_signalled_resized_and_cancelled(handle):
    sandbox = lib.sandbox_of(lib.create(handle, None))
    # BusyBox's shell runs no trap for a signal that comes just before a builtin blocks.
    script = """trap 'exit 9' USR1; until [ "$(stty size)" = '30 99' ]; do :; done
        echo; while :; do :; done"""
    job, ours = start(sandbox, script, wants_terminal=1)
    with ours:
        assert lib.resize(job, 30, 99) == 0
        assert ours.recv(2) == b"\r\n"
        assert not select.select([lib.job_fd(job)], [], [], 0)[0]
        assert lib.signal(job, signal.SIGUSR1) == 0
        assert select.select([lib.job_fd(job)], [], [], TIMEOUT)[0]
        result = lib.finish(job)
    assert (result.reason, result.exit_status, result.peak_memory_bytes > 0) == (b"exited", 9, True)

    job, ours = start(sandbox, "echo; sleep 1000")
    with ours:
        ours.recv(1)
        lib.cancel(job)
        assert receive_all(ours) == b""
    assert sh(sandbox, COUNT_COMMANDS) == "1"
    sleep = Command(arguments=["sleep", "1000"], timeout_ms=100)
    assert lib.finish(lib.exec(sandbox, sleep, None)).reason == b"timeout"
    lib.sandbox_close(sandbox)


def test_bad_calls_fail_with_a_reason(wick, handle):
    class LaterSpec(Spec):
        _fields_ = (("unknown", ctypes.c_uint64),)

    for spec, message in (
        (Spec(cpus=33), "cpus is 33; give a number from 1 to 32"),
        (Spec(cpu_baseline="v9"), "'v9' is invalid; give x86-64-v3 or"),
        (Spec(template_name="nonesuch"), "there is no template 'nonesuch'"),
        (Spec(env=["A"]), "the variable 'A' is invalid"),
        (Spec(size=0), "each struct's size"),
        (LaterSpec(unknown=1), "upgrade libwick"),
    ):
        with pytest.raises(WickError, match=message):
            lib.finish(lib.create(handle, spec))
    with pytest.raises(WickError, match="name is NULL"):
        lib.finish(lib.find(handle, None))
    with pytest.raises(WickError, match="start /nonesuch/wick-keeper: No such file"):
        lib.checked("open", Options(programs="/nonesuch"))
    with pytest.raises(WickError, match="open a pool of 1 to 256"):
        lib.checked("pool_open", handle, None, 257)
    pool = lib.checked("pool_open", handle, Spec(template_name="nonesuch"), 1)
    for _ in range(2):
        with pytest.raises(WickError, match="there is no template"):
            lib.checked("pool_claim", pool, -1)
    lib.pool_close(pool)


def test_interrupts_never_end_a_command_that_survives_them(handle):
    sandbox = lib.sandbox_of(lib.create(handle, None))
    job, ours = start(
        sandbox,
        "trap 'n=$((n + 1)); echo' INT; echo; until [ $((n)) = 4 ]; do usleep 9999; done; :",
    )
    with ours:
        for _ in range(4):
            assert ours.recv(1) == b"\n"
            lib.signal(job, signal.SIGINT)
        assert lib.finish(job).reason == b"exited"
    lib.sandbox_close(sandbox)


def test_closing_a_paused_sandbox_frees_its_files(wick, handle):
    sandbox = lib.sandbox_of(lib.create(handle, None))
    lib.finish(lib.pause(sandbox))
    lib.sandbox_close(sandbox)
    wait_for(lambda: not [*wick.home.glob("tmp/*")], "the sweep")


def test_a_killed_worker_is_reported(wick, handle):
    sandbox = lib.sandbox_of(lib.create(handle, None))
    job, ours = start(sandbox, "echo; sleep 1000")
    with ours:
        ours.recv(1)
        (worker,) = wick.processes().keys() - {*wick.keepers(), *children(*wick.keepers())}
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(WickError, match="worker died"):
            lib.finish(job)
    lib.sandbox_close(sandbox)


def test_a_pool_refills_and_gives_each_thread_an_unused_sandbox(new_wick, tmp_path):
    handle = lib.checked("open", Options(home=new_wick.home))
    (tmp_path / "root/bin").mkdir(parents=True)
    subprocess.run(["cp", "/bin/busybox", tmp_path / "root/bin/sh"], check=True)
    lib.finish(getattr(lib, "import")(handle, bytes(tmp_path / "root"), b"shell"))
    recipe = Recipe(setup=["echo built >/state"])
    lib.finish(lib.build_template(handle, Spec(name="t", image="shell"), recipe, -1))
    pool = lib.checked("pool_open", handle, Spec(template_name="t"), 3)
    with pytest.raises(WickError) as too_soon:
        lib.checked("pool_claim", pool, 0)
    assert too_soon.value.args[0] == errno.ETIMEDOUT
    assert select.select([lib.pool_fd(pool)], [], [], TIMEOUT)[0]

    def use_one(_):
        sandbox = lib.checked("pool_claim", pool, -1)
        found = lib.sandbox_id(sandbox), sh(sandbox, "read x </state; echo $x; echo used >/state")
        lib.sandbox_close(sandbox)
        return found

    with ThreadPoolExecutor(4) as threads:
        used = dict(threads.map(use_one, range(8)))
    assert [*used.values()] == ["built"] * 8
    wait_for(lambda: len(new_wick.audit("--event=create")) == 11, "the refill")
    wait_for(lambda: len(new_wick.processes()) == 2 * 3, "the used ones' end")
    lib.pool_close(pool)
    lib.close(handle)
    wait_for(lambda: not new_wick.processes(), "the pool's end")


def test_the_example_serves_and_its_sandboxes_die_with_it(wick, tmp_path):
    assert len((ROOT / "libwick/examples/pool.c").read_text().splitlines()) < 100
    command = [BUILD / "tests/pool-example", "s"]
    environment = {**wick.environment, "LD_LIBRARY_PATH": str(BUILD)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as service:
        try:
            client = socket.socket(socket.AF_UNIX)
            folder = os.open(tmp_path, os.O_PATH)
            wait_for(lambda: not client.connect_ex(f"/proc/self/fd/{folder}/s"), "the service")
            client.sendall(b"echo $((6 * 7)); exit 3\n")
            assert receive_all(client) == b"42\n"
            assert service.stdout.readline().endswith(b": exited, 3\n")
        finally:
            service.kill()
    wait_for(lambda: not wick.processes(), "the pool's end")
    assert (wick.json("ls"), [*wick.home.glob("tmp/*")]) == ([], [])
