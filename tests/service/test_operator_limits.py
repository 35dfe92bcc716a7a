"""The limits that `wick serve` is given hold for each new sandbox, whatever it is made from."""

import json

import pytest
from e2b import CommandExitException, Sandbox, Template

pytestmark = pytest.mark.alone

OPTIONS = ["--io-rate", "900", "--iops", "90000", "--max-processes", "20", "--audit-bytes", "100"]
OPTIONS += ["--max-connections", "7"]
LIMITS = {"io_mib_per_s": 900, "iops": 90000, "max_processes": 20, "audit_bytes": 100}
NO_LIMITS = {"io_mib_per_s": 0, "iops": 0, "max_processes": 1024, "audit_bytes": 0}
MANY_PROCESSES = "for i in $(seq 25); do sleep 1000 & done; kill $(jobs -p)"


def record_of(service, sandbox):
    return json.loads(service.machine.sh(f"cat home/sandboxes/{sandbox.sandbox_id}/sandbox.json"))


def limits_of(service, sandbox):
    record = record_of(service, sandbox)
    return {name: record[name] for name in LIMITS}


def test_snapshots_forks_and_builds_get_the_operators_present_limits(service, create):
    original = create()
    waiting = original.commands.run(
        f"read -r _; {MANY_PROCESSES}", background=True, stdin=True, timeout=0
    )
    waiting.disconnect()
    original.create_snapshot("earlier")

    service.start(*OPTIONS)
    from_snapshot, (fork,) = create("earlier"), original.fork()
    for copy in (from_snapshot, fork):
        assert limits_of(service, copy) == LIMITS
        assert record_of(service, copy)["network"]["max_connections"] == 7
    with pytest.raises(CommandExitException):
        fork.commands.run(MANY_PROCESSES)
    inherited = from_snapshot.commands.connect(waiting.pid)
    from_snapshot.commands.send_stdin(waiting.pid, "\n")
    with pytest.raises(CommandExitException):
        inherited.wait()

    limit = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max"
    step = Template().from_template("earlier").run_cmd(f"[ $({limit}) = 20 ]")
    Template.build(step, "later", cpu_count=1, memory_mb=512)

    service.start()
    unlimited = create("later")
    assert limits_of(service, unlimited) == NO_LIMITS
    unlimited.commands.run(MANY_PROCESSES)
    assert all(map(Sandbox.delete_snapshot, ["earlier", "later"]))


def test_the_operators_cpu_baseline_holds_for_sandboxes_and_builds(service, create):
    create().create_snapshot("unpinned")
    service.start("--cpu-baseline", "x86-64-v3")
    Template.build(Template().from_template("unpinned"), "pinned", cpu_count=1, memory_mb=512)
    for sandbox in (create(), create("pinned")):
        assert record_of(service, sandbox)["cpu_baseline"] == "x86-64-v3"

    service.start()
    assert "cpu_baseline" not in record_of(service, create())
    assert all(map(Sandbox.delete_snapshot, ["unpinned", "pinned"]))
