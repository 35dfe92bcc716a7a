"""What the service does in the background: hibernation, time-outs and quotas."""

import shlex
import socket

import pytest
from service_harness import HERE, wait_for

pytestmark = pytest.mark.alone

# Each sets a timer for an hour, and waits for it.
TIMERS = {
    "epoll": "import select; wait = lambda: select.epoll().poll(3600)",
    "alarm": "import _signal; _signal.alarm(3600); wait = _signal.pause",
    "timerfd": """import ctypes, os
libc = ctypes.CDLL(None)
fd = libc.timerfd_create(0, 0)
libc.timerfd_settime(fd, 0, (ctypes.c_long * 4)(0, 0, 3600, 0), None)
wait = lambda: os.read(fd, 8)""",
    "socket": """import _socket as s
ours, theirs = s.socketpair()
ours.setsockopt(s.SOL_SOCKET, s.SO_RCVTIMEO, (3600).to_bytes(16, "little"))
wait = lambda: ours.recv(1)""",
}


def start(sandbox, script):
    """Waits for its first output, and leaves it running."""
    process = sandbox.commands.run(script, background=True, timeout=0)
    assert next(iter(process))[0].startswith("started")
    process.disconnect()


def test_a_sandbox_hibernates_only_once_it_has_no_timer(service, create):
    service.start("--idle", "1")
    for code in TIMERS.values():
        program = shlex.quote(f"{code}\nprint('started', flush=True); wait()")
        start(create(), f"exec python3 -S -c {program}")

    # It sleeps through two of the service's looks, each of which the others get too.
    sleeper = create()
    start(sleeper, "echo started; sleep 12; date +%s >woke; exec sleep infinity")

    def hibernations():
        return [line["sandbox"] for line in service.log() if line["event"] == "hibernate"]

    wait_for(lambda: service.metric('wick_sandboxes{state="hibernated"}'), "hibernation")
    seen_at = int(service.machine.sh("date +%s"))
    assert wait_for(hibernations, "the log's line") == [sleeper.sandbox_id]
    assert int(sleeper.files.read("woke")) <= seen_at


def test_a_start_wakes_what_a_shutdown_has_paused_and_nothing_else(service, create):
    service.start("--idle", "1")
    hibernated, paused, sleeper = create(), create(), create()
    start(sleeper, "echo started; exec sleep 3600")
    paused.pause()
    wait_for(lambda: service.metric('wick_sandboxes{state="hibernated"}'), "hibernation")
    service.stop()
    service.machine.sh(f"wick pause {sleeper.sandbox_id}")
    service.start()
    wait_for(lambda: service.metric('wick_sandbox_events_total{event="wake"}'), "the wake")
    assert service.states() == {
        hibernated.sandbox_id: "paused",
        paused.sandbox_id: "paused",
        sleeper.sandbox_id: "running",
    }


def test_guests_that_do_not_answer_hold_up_no_other_time_out_or_quota(service, create):
    tenant, key = service.add_tenant()
    expiring, over_quota = create(), create(api_key=key)
    stuck_key = service.machine.sh("wick key add stuck")
    service.stop()
    count = 260  # more than a pool of 256 threads could serve
    script = f"exec /usr/bin/python3 -B {HERE}/stuck_keepers.py {expiring.sandbox_id} {count} 2>&1"
    with service.machine.attach(script) as link, link.makefile() as output:
        try:
            assert output.readline() == "ready\n"
            service.start("--max-memory", "100000")
            assert output.readline() == "stuck\n"
            # A fleet's node renews a tenant's secrets on the thread that counts everyone's usage.
            secret = {"name": "a", "value": "value"}
            service("POST", "/secrets", stuck_key, json=secret).raise_for_status()
            expiring.set_timeout(1)
            service.machine.sh(f"wick quota {tenant} --max-run-time 1")
            path = f"/sandboxes/{expiring.sandbox_id}"
            wait_for(lambda: service("GET", path).status_code == 404, "the time-out")
            wait_for(lambda: over_quota.get_info().state == "paused", "the quota")
        finally:
            service.stop("KILL")
            link.shutdown(socket.SHUT_WR)
            print(output.read())
            service.start()
