"""virtio-net over TAP."""

import ctypes
import fcntl
import functools
import hashlib
import os
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import receive_all, receive_exactly, wait_for
from harness.network import GUEST, HOST

MAC = "06:00:c0:00:02:02"
MERGED_BUFFERS = 15
SIOCETHTOOL, ETHTOOL_GTSO = 0x8946, 0x1E
NEVER = 10**12


def interface(name="eth0", **changes):
    body = {"iface_id": name, "host_dev_name": "tap0", "guest_mac": MAC, **changes}
    return "PUT", f"/network-interfaces/{name}", body


def boot(new_monitor, network, **changes):
    vm = new_monitor(prefix=network.prefix).configure()
    assert vm.request(*interface(**changes)).status == 204
    vm.start().sh(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up")
    return vm


def tap_takes_large_frames(network, name):
    value = ctypes.create_string_buffer(struct.pack("II", ETHTOOL_GTSO, 0))
    with network.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCETHTOOL, struct.pack("16sP16x", name, ctypes.addressof(value)))
    return struct.unpack_from("II", value)[1] == 1


def test_tcp_in_both_directions_across_a_restore_onto_another_tap(new_monitor, network):
    assert not tap_takes_large_frames(network, b"tap0")
    vm = boot(new_monitor, network, mtu=1400)
    assert vm.sh("cd /sys/class/net/eth0; cat address mtu").split() == [MAC, "1400"]
    assert vm.sh("cat /sys/class/net/eth0/device/features")[MERGED_BUFFERS] == "1"
    assert tap_takes_large_frames(network, b"tap0")

    data = os.urandom(6 << 20)
    with network.listen(7) as listener, ThreadPoolExecutor() as pool:
        vm.spawn(f"exec nc {HOST} 7 -e cat")
        connection = listener.accept()[0]
        connection.settimeout(listener.gettimeout())
        sending = pool.submit(connection.sendall, data)
        echoed = receive_exactly(connection, 1 << 20)

        snapshot = vm.save()
        vm.kill()
        network.ip("link set tap0 down", "link set tap0 name tap1", "link set tap1 up")
        overrides = [{"iface_id": "eth0", "host_dev_name": "tap1"}]
        clone = new_monitor(prefix=network.prefix).load(snapshot, network_overrides=overrides)
        echoed += receive_exactly(connection, len(data) - len(echoed))
        sending.result()
    connection.shutdown(socket.SHUT_WR)
    assert hashlib.md5(echoed + receive_all(connection)).digest() == hashlib.md5(data).digest()
    assert tap_takes_large_frames(network, b"tap1")
    assert clone.sh("cat /sys/class/net/eth0/statistics/rx_errors") == "0"


def flood(network):
    for _ in range(400):
        with network.socket() as caller:
            caller.setblocking(False)
            caller.connect_ex((GUEST, 9))


@pytest.mark.parametrize("limiter", [None, {"ops": {"size": 50, "refill_time": 100}}])
def test_traffic_resumes_after_a_flood_that_the_guest_did_not_take(new_monitor, network, limiter):
    vm = boot(new_monitor, network, rx_rate_limiter=limiter)
    vm.sh(f"ping -c1 {HOST}; ip link set eth0 down")
    flood(network)
    vm.sh(f"ip link set eth0 up; until ping -c1 {HOST}; do :; done")


@pytest.mark.soak
def test_no_buffers_an_empty_bucket_and_closed_input_cost_no_work(new_monitor, network):
    def calls_by_the_loop():
        """Each turn of a spinning loop would read or write."""
        counts = (vm.thread("wick-vmm") / "io").read_text().split()
        return int(counts[counts.index("syscr:") + 1]) + int(counts[counts.index("syscw:") + 1])

    def cpu_ticks():
        return sum(map(int, (vm.thread("wick-vmm") / "stat").read_text().split()[13:15]))

    vm = boot(functools.partial(new_monitor, stdin=subprocess.PIPE), network)
    vm.process.stdin.close()
    vm.sh(f"ping -c1 {HOST}")
    empty = {"ops": {"size": 1, "refill_time": NEVER}}
    vm.put("/network-interfaces/eth0", method="PATCH", iface_id="eth0", tx_rate_limiter=empty)
    vm.sh(f"ping -c3 -i0.01 -w1 {HOST}; ip link set eth0 down")
    flood(network)
    sleeper = vm.spawn("read; sleep 2")
    calls, ticks = calls_by_the_loop(), cpu_ticks()
    sleeper.write(b"\n")
    assert sleeper.wait() == (0, 0)
    assert calls_by_the_loop() - calls < 100
    assert cpu_ticks() - ticks < 50, "a spin would take 200"


@pytest.mark.parametrize("direction", ["rx", "tx"])
def test_an_empty_bucket_holds_frames_until_the_limit_is_lifted(new_monitor, network, direction):
    field = f"{direction}_rate_limiter"
    vm = boot(new_monitor, network)
    vm.sh(f"ping -c1 {HOST}")

    def limit(size):
        bucket = {"ops": {"size": size, "refill_time": NEVER}}
        vm.put("/network-interfaces/eth0", method="PATCH", iface_id="eth0", **{field: bucket})
        return vm.get("/vm/config")["network-interfaces"][0][field]

    def frames():
        return int(vm.sh(f"cat /sys/class/net/eth0/statistics/{direction}_packets"))

    def pings_sent():
        names, values = (line.split() for line in vm.sh("grep Icmp: /proc/net/snmp").splitlines())
        return int(values[names.index("OutEchos")])

    assert limit(3)["ops"]["size"] == 3
    start = frames()
    ping = vm.spawn(f"ping -c8 -i0.01 -W1000 {HOST}")
    wait_for(lambda: pings_sent() == 9, "ping")
    assert frames() <= start + 3
    assert limit(0) is None
    assert ping.wait() == (0, 0)
    assert b"8 packets received" in ping.stdout


def test_a_tap_that_is_down_or_deleted_is_logged_and_stops_nothing(new_monitor, network):
    vm = boot(new_monitor, network)
    network.ip("link set tap0 down")
    vm.spawn(f"ping {HOST}")
    wait_for(lambda: "send on tap0: the device is down; bring it up" in vm.output, "the warning")
    network.ip("link delete tap0")
    wait_for(lambda: "tap0 has been deleted" in vm.output, "the warning")
    assert vm.sh("echo alive") == "alive"


def test_refusals(new_monitor, network):
    vm, other = (new_monitor(prefix=network.prefix) for _ in range(2))
    for _ in range(2):
        assert vm.request(*interface()).status == 204
    before = vm.get("/vm/config")
    for request, message in [
        (interface("b", host_dev_name="tap1", guest_mac=MAC.upper()), "has the same guest_mac"),
        (interface(guest_mac="06:00:c0:00:02"), "is malformed; give six hex pairs"),
        (interface(host_dev_name="x" * 16), "give 1 to 15 bytes"),
        (interface(host_dev_name="lo"), "lo: Invalid argument; name a TAP device"),
        (interface(mtu=67), "field 'mtu': must be an integer from 68 to 65535"),
        (interface(rx_rate_limiter={"ops": {"size": 1}}), "missing field 'refill_time'"),
    ]:
        assert message in vm.refusal(*request)
    assert vm.get("/vm/config") == before
    assert "tap0: Device or resource busy; stop the VM that uses it" in other.refusal(*interface())
    assert other.request(*interface(host_dev_name="new0")).status == 204
    assert "new0 did not exist and has been made; it is down" in other.output
