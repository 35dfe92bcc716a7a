"""`make bench-fleet`: the costs in docs/fleet.md. None of them is a time, so no clock matters."""

import statistics
import time

from service_harness import TIMEOUT

COUNT = 8
QUIET_S = 60
WORK = """python3 -c 'import json, random
json.dump([random.random() for _ in range(99999)], open("a", "w"))'"""
PROCESSES = """
    for process in $(pgrep -x 'wick-(keeper|vmm|egress)'); do
        awk '/^(Pss|Threads|VmPTE):/' /proc/$process/smaps_rollup /proc/$process/status
    done | awk '{ sum[$1] += $2 } $1 == "Pss:" { n++ }
        END { print n, sum["Threads:"], sum["Pss:"] + sum["VmPTE:"] }'"""


def show(what, value):
    print(f"{what:70}{value:10.1f}")


def in_bucket(bucket, what, action, sandboxes):
    """The nodes' own requests count too, so this takes the median."""
    costs = []
    for sandbox in sandboxes:
        before = bucket.requests, bucket.bytes_up
        action(sandbox)
        costs.append((bucket.requests - before[0], bucket.bytes_up - before[1]))
    show(f"{what}: requests to the bucket", statistics.median(cost[0] for cost in costs))
    show(f"{what}: KiB up", statistics.median(cost[1] for cost in costs) / 1024)


def on_host(service, what):
    totals = map(int, service.machine.sh(PROCESSES).split())
    for name, total in zip(
        ("processes", "threads", "KiB, as PSS and page tables"), totals, strict=True
    ):
        show(f"{what}: {name}", total / COUNT)


def gateway_kib(service):
    return int(service.machine.sh(f"grep RssAnon /proc/{service.pid}/status | tr -dc 0-9"))


def test_costs(service, create):
    def pause(sandbox):
        sandbox.pause(request_timeout=TIMEOUT)

    def run(script):
        return lambda sandbox: sandbox.commands.run(script, timeout=0)

    bucket, sandboxes = service.bucket, []
    show("\nBefore any sandbox: KiB up, for the template", bucket.bytes_up / 1024)
    in_bucket(bucket, "Create", lambda _: sandboxes.append(create(timeout=3600)), range(COUNT))
    in_bucket(bucket, "A command", run("echo"), sandboxes)
    on_host(service, "After echo")
    in_bucket(bucket, "First pause", pause, sandboxes)
    in_bucket(bucket, "Wake", lambda sandbox: sandbox.connect(3600), sandboxes)
    for sandbox in sandboxes:
        run(WORK)(sandbox)
    on_host(service, "After Python")

    before = bucket.requests
    time.sleep(QUIET_S)
    show("Quiet, one tenant: requests a minute for each node", (bucket.requests - before) / 2)
    before = gateway_kib(service)
    streams = [s.commands.run("cat", background=True, stdin=True, timeout=0) for s in sandboxes * 8]
    show("An open stream: the gateway's KiB", (gateway_kib(service) - before) / len(streams))
    for stream in streams:
        stream.kill()
    in_bucket(bucket, "Pause after Python", pause, sandboxes)
    in_bucket(bucket, "Kill", lambda sandbox: sandbox.kill(), sandboxes)
