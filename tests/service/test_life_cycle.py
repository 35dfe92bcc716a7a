import datetime

import pytest
from e2b import Sandbox, SandboxNotFoundException, SandboxQuery, SandboxState, TimeoutException
from service_harness import KEY, TIMEOUT, wait_for

IN_MEMORY = "/dev/shm/mark"


@pytest.mark.alone
def test_sandboxes_are_described_listed_and_killed_and_wick_sees_them(service, create):
    odd = {"a b": "c&d=e%20'\"; --", "é": "\n"}
    first, second, third = create(metadata=odd), create(), create()
    info = first.get_info()
    assert (info.metadata, info.state, info.name, info.memory_mb) == (odd, "running", "base", 512)
    assert info.end_at - info.started_at == datetime.timedelta(seconds=TIMEOUT)

    def listed(limit=None, **query):
        pages, found = Sandbox.list(SandboxQuery(**query), limit), []
        while pages.has_next:
            found.append([item.sandbox_id for item in pages.next_items()])
        return found

    assert listed(metadata=odd) == [[first.sandbox_id]]
    assert listed(2) == [[third.sandbox_id, second.sandbox_id], [first.sandbox_id]]
    second.pause()
    assert listed(state=[SandboxState.PAUSED]) == [[second.sandbox_id]]
    states = {first.sandbox_id: "running", second.sandbox_id: "paused", third.sandbox_id: "running"}
    assert service.states() == states

    service.machine.sh(
        f"wick exec {first.sandbox_id} sh -c 'echo hi >note'; wick pause {first.sandbox_id}"
    )
    assert first.files.read("note") == "hi\n"
    service.machine.sh(f"wick rm {third.sandbox_id}")
    with pytest.raises(SandboxNotFoundException):
        third.get_info()
    (metric, *_) = first.get_metrics()
    assert 0 < metric.mem_used < metric.mem_total <= 512 << 20
    assert 0 < metric.disk_used < metric.disk_total

    assert (first.is_running(), first.kill(), first.kill(), first.is_running()) == (
        True,
        True,
        False,
        False,
    )
    assert second.kill()
    assert service.states() == {}


def test_a_pause_keeps_processes_or_only_the_disk(sandbox):
    sandbox.files.write(IN_MEMORY, "x")
    process = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    with pytest.raises(TimeoutException):
        process.wait()
    again = Sandbox.connect(sandbox.sandbox_id, TIMEOUT)
    follower = again.commands.connect(process.pid)
    sandbox.commands.send_stdin(process.pid, "still here")
    sandbox.commands.close_stdin(process.pid)
    assert follower.wait().stdout == "still here"

    sandbox.files.write("on-disk", "x")
    sandbox.pause(keep_memory=False)
    sandbox.connect()
    assert (sandbox.files.exists("on-disk"), sandbox.files.exists(IN_MEMORY)) == (True, False)


@pytest.mark.alone
def test_a_guest_that_did_not_sync_syncs_again_unless_a_reboot_is_asked_for(service, sandbox):
    record = f"$WICK_HOME/sandboxes/{sandbox.sandbox_id}/sandbox.json"
    mark_unsynced = f"""sed -i '1s/^{{/{{"is_unsynced": true,/' {record}"""
    service.machine.sh(f"wick pause {sandbox.sandbox_id}; {mark_unsynced}")
    sandbox.pause(keep_memory=False, request_timeout=TIMEOUT)
    assert "is_unsynced" not in service.machine.sh(f"cat {record}")

    sandbox.connect(request_timeout=TIMEOUT).files.write(IN_MEMORY, "x")
    sandbox.pause(request_timeout=TIMEOUT)
    service.machine.sh(f"{mark_unsynced}; grep -q is_unsynced {record}")
    assert not sandbox.connect(on_resume="reboot", request_timeout=TIMEOUT).files.exists(IN_MEMORY)


def test_a_time_out_kills_or_pauses_and_traffic_can_resume(service, create):
    killed, paused = create(), create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    paused.files.write(IN_MEMORY, "x")
    killed.set_timeout(1)
    paused.set_timeout(1)
    wait_for(lambda: service.states() == {paused.sandbox_id: "paused"}, "the time-outs")
    assert paused.get_info().state == "paused"
    assert paused.files.read(IN_MEMORY) == "x"
    assert paused.get_info().state == "running"


@pytest.mark.alone
def test_forks_and_snapshots_have_the_memory_and_processes_and_then_part(service, create):
    original = create(envs={"A": "inherited"})
    original.files.write(IN_MEMORY, "before")
    process = original.commands.run("cat", background=True, stdin=True, timeout=0)
    snapshot = original.create_snapshot("checkpoint")
    copies = [*original.fork(count=2), create(snapshot.snapshot_id)]
    original.files.write(IN_MEMORY, "after")
    original.kill()
    for copy in copies:
        assert [listed.pid for listed in copy.commands.list()] == [process.pid]
        seen = copy.commands.run(f"echo $A $E2B_SANDBOX_ID; cat {IN_MEMORY}").stdout
        assert seen == f"inherited {copy.sandbox_id}\nbefore"
    assert [s.snapshot_id for s in Sandbox.list_snapshots().next_items()] == ["checkpoint:default"]
    assert (Sandbox.delete_snapshot("checkpoint"), Sandbox.delete_snapshot("checkpoint")) == (
        True,
        False,
    )
    assert set(service.states()) == {copy.sandbox_id for copy in copies}


@pytest.mark.alone
def test_an_idle_sandbox_hibernates_and_wakes_and_a_busy_one_does_not(service, create):
    service.start("--idle", "1")
    busy, idle = create(), create()
    busy.commands.run("while :; do :; done", background=True, timeout=0).disconnect()
    idle.files.write(IN_MEMORY, "x")
    wait_for(lambda: service.states()[idle.sandbox_id] == "paused", "hibernation")
    assert idle.get_info().state == "running"
    assert service.metric('wick_sandboxes{state="hibernated"}') == 1
    assert idle.files.read(IN_MEMORY) == "x"
    assert busy.sandbox_id not in [e["sandbox"] for e in service.log() if e["event"] == "hibernate"]


@pytest.mark.alone
def test_a_pool_is_warm_refills_and_gives_way_on_a_full_host(service, create):
    service.start("--pool", "base=1", "--max-memory", "1100")
    service.await_ready()
    first = create()
    assert service.metric('wick_sandbox_events_total{event="claim"}') == 1
    wait_for(lambda: service.metric('wick_pool_sandboxes{template="base"}') == 1, "the refill")
    assert list(service.states()) == [first.sandbox_id]
    (fork,) = first.fork()
    refusal = service("POST", "/v2/sandboxes", json={"templateID": "base"})
    assert (refusal.status_code, "no room" in refusal.text) == (503, True)
    fork.pause()
    assert create().commands.run("echo room").stdout == "room\n"


@pytest.mark.alone
def test_a_refused_create_costs_no_warm_sandbox(service, create):
    service.machine.sh("wick template build --memory 64 small")
    _, over_quota = service.add_tenant("--max-memory", "1")
    create()  # which leaves no room for another, even without the pool
    service.start("--pool", "small=2", "--max-memory", "900")
    service.await_ready()
    warm = service.machine.sh("ls home/tmp/*/vsock")

    def status(key=KEY, **body):
        return service("POST", "/v2/sandboxes", key, json=body).status_code

    assert status(templateID="small", cpuCount=7) == 400
    assert status(templateID="small", memoryMB=128) == 400
    assert status(over_quota, templateID="small") == 429
    assert status(templateID="base") == 503
    assert service.machine.sh("ls home/tmp/*/vsock") == warm
    assert status(templateID="small", cpuCount=1, memoryMB=64) == 201
    assert service.metric('wick_sandbox_events_total{event="claim"}') == 1


@pytest.mark.alone
def test_a_refill_that_is_under_way_gives_way_too(service, create):
    service.start("--pool", "base=1", "--max-memory", "1100")
    service.await_ready()
    create()
    wait_for(lambda: service.metric("wick_memory_bytes") > 1024 << 20, "the refill's start")
    assert create().is_running()


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
@pytest.mark.alone
def test_sandboxes_and_their_processes_outlive_the_service(service, create, signal):
    running, paused = create(envs={"A": "kept"}), create()
    process = running.commands.run("cat", background=True, stdin=True, timeout=0)
    paused.pause()
    before = running.get_info()
    service.stop(signal)
    service.machine.sh(
        "for name in wick-service wick-keeper; do cp bin/$name new; mv new bin/$name; done"
    )
    service.start()
    assert (running.get_info(), paused.get_info().state) == (before, "paused")
    follower = running.commands.connect(process.pid)
    running.commands.send_stdin(process.pid, "x")
    running.commands.close_stdin(process.pid)
    assert follower.wait().stdout == "x"
    assert running.commands.run("echo $A").stdout == "kept\n"
    running.pause()
    assert all(sandbox.connect().is_running() for sandbox in (running, paused))


@pytest.mark.alone
def test_a_sandbox_whose_guest_has_crashed_boots_from_its_disk(service, sandbox):
    sandbox.commands.run("echo kept >file; sync")
    service.machine.sh(f"""
        for process in /proc/[0-9]*; do
            case $(readlink $process/fd/3) in */{sandbox.sandbox_id}) ;; *) continue ;; esac
            [ "$(cat $process/comm)" != wick-keeper ] || kill -KILL ${{process#/proc/}}
        done""")
    wait_for(lambda: service.states()[sandbox.sandbox_id] == "stopped", "the crash")
    assert sandbox.files.read("file") == "kept\n"


def test_a_repeated_create_makes_one_sandbox(service):
    def post(**body):
        body["templateID"] = "base"
        return service("POST", "/sandboxes", headers={"Idempotency-Key": "once"}, json=body)

    assert post(timeout=TIMEOUT).json() == post(timeout=TIMEOUT).json()
    assert (post(timeout=1).status_code, len(service.ids())) == (409, 1)
