import contextlib
import subprocess
import sys
import time

import httpx
import pytest
from e2b import Sandbox
from service_harness import TIMEOUT, wait_for

TRIM_PERIOD_S = 5  # how often the service gives free memory back to the system

# A process of its own, since the SDK keeps connections open, and each holds memory in the service.
CLIENT = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
from e2b import Sandbox

def use(number):
    sandbox = Sandbox.create(timeout={TIMEOUT}, request_timeout={TIMEOUT})
    sandbox.files.write("number", str(number))
    assert sandbox.commands.run("cat number", timeout={TIMEOUT}).stdout == str(number)
    assert sandbox.kill()

count, at_once = map(int, sys.argv[1:])
with ThreadPoolExecutor(at_once) as pool:
    list(pool.map(use, range(count)))
"""


def assert_nothing_is_left(service):
    machine = service.machine
    assert (service.ids(), machine.sandboxes()) == ([], {})
    wait_for(lambda: not machine.keepers() and not machine.sh("ls home/tmp"), "the keepers' end")


@pytest.mark.soak
def test_many_sandboxes_come_and_go_and_leave_nothing(service):
    count, at_once = 200, 20

    def run(count):
        subprocess.run([sys.executable, "-c", CLIENT, str(count), str(at_once)], check=True)
        assert_nothing_is_left(service)
        wait_for(lambda: service.resources()[:2] == at_start, "the connections' end")
        time.sleep(TRIM_PERIOD_S + 1)
        return service.resources()[2]

    service.start("--idle", "0")
    at_start = service.resources()[:2]
    before_kib = run(at_once)  # fills the caches of the database and of threads' stacks
    after_kib = run(count)
    print("KiB of private memory before and after:", before_kib, after_kib)
    assert after_kib < before_kib + 1024
    # A heap that may have huge pages grows by 2 MiB whenever khugepaged comes by.
    heap = service.machine.sh(f"sed -n '/heap]/,$p' /proc/{service.pid}/smaps | grep -m1 VmFlags")
    assert "nh" in heap.split()
    assert service.metric("wick_memory_bytes") == 0
    assert all(line["level"] == "info" and line.get("status", 0) < 400 for line in service.log())


class Scenario:
    """A sandbox's life, with what the service has acknowledged of it."""

    def __init__(self, service):
        self.service, self.alive, self.snapshots, self.uncertain = service, {}, set(), None

    def call(self, method, path, **body):
        reply = self.service(method, path, json=body)
        reply.raise_for_status()
        return reply.json() if reply.content else None

    def change(self, name, verb, state):
        self.uncertain = name
        self.call("POST", f"/sandboxes/{name}/{verb}")
        self.alive[name], self.uncertain = state, None

    def run(self):
        first = self.call("POST", "/v2/sandboxes", templateID="base", timeout=TIMEOUT)["sandboxID"]
        self.alive[first] = "running"
        self.change(first, "pause", "paused")
        self.change(first, "connect", "running")
        self.alive[self.call("POST", f"/sandboxes/{first}/fork")[0]["sandbox"]["sandboxID"]] = (
            "running"
        )
        self.snapshots.add(self.call("POST", f"/sandboxes/{first}/snapshots")["snapshotID"])
        self.uncertain = first
        self.call("DELETE", f"/sandboxes/{first}")
        del self.alive[first]

    def check(self):
        """The request that was cut off may or may not have been carried out, but not by half."""
        listed = {item["sandboxID"]: item["state"] for item in self.call("GET", "/v2/sandboxes")}
        snapshots = {item["snapshotID"] for item in self.call("GET", "/snapshots")}
        assert self.snapshots <= snapshots
        assert all(
            listed.get(name) == state
            for name, state in self.alive.items()
            if name != self.uncertain
        )
        assert len(set(listed) - set(self.alive)) + len(snapshots - self.snapshots) <= 1
        stored = self.service.machine.sandboxes()
        assert {name for name in stored if stored[name] != "snapshot"} == set(listed)
        assert len(stored) == len(listed) + len(snapshots)
        for sandbox in [*map(Sandbox.connect, listed), *map(Sandbox.create, snapshots)]:
            assert sandbox.files.exists("/bin/sh")
            assert sandbox.kill()
        assert all(map(Sandbox.delete_snapshot, snapshots))
        assert_nothing_is_left(self.service)


def kill_at(service, call, number):
    """Has the service killed as one of its threads makes that system call for the nth time."""
    injection = f"-e trace={call} -e inject={call}:signal=KILL:when={number}"
    injection += " --detach-on=execve"  # from the keepers, which are the service's children
    link = service.machine.attach(f"exec strace -f -o /dev/null {injection} -p {service.pid} 2>&1")
    assert b"attached" in link.recv(99)
    return link


# Each change to what is stored ends in a sync or a rename, and each job begins with a message.
@pytest.mark.soak
@pytest.mark.parametrize("call", ["fsync,fdatasync", "sendmsg", "renameat"])
def test_sigkill_at_each_step_keeps_what_was_acknowledged_and_nothing_else(service, call):
    # On one connection, one thread does all, so the count goes through the whole scenario.
    service.http, usual = (
        httpx.Client(base_url=service.url, timeout=TIMEOUT, trust_env=False),
        service.http,
    )
    try:
        for number in range(1, 99):
            scenario, has_ended = Scenario(service), False
            service.start("--idle", "0")
            with kill_at(service, call, number):
                with contextlib.suppress(httpx.TransportError):
                    scenario.run()
                    has_ended = True
                if has_ended:
                    service.signal("KILL")
                service.await_end()
            service.start("--idle", "0")
            scenario.check()
            if has_ended:
                break
    finally:
        service.http = usual
    print(f"killed at {number - 1} calls of {call}")
    assert 3 < number < 98
