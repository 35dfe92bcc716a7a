"""The metrics: one JSON object a line."""

import fcntl
import json
import os
import signal
import subprocess
import time

import pytest
from harness import on_this, wait_for
from harness.network import GUEST, HOST


def lines(vm):
    return [json.loads(line) for line in (vm.folder / "metrics").read_text().splitlines()]


def flush(vm):
    vm.put("/actions", action_type="FlushMetrics")


def test_each_line_holds_what_happened_since_the_last(new_monitor, network):
    began = str(time.monotonic_ns() // 1000)
    vm = new_monitor("--id", "vm1", "--start-time-us", began, prefix=network.prefix)
    properties = {'a"b': "c\né"}
    vm.put("/metrics", metrics_path="metrics", emit_id=True, properties=properties)
    assert "set up already" in vm.refusal("PUT", "/metrics", {"metrics_path": "other"})
    (vm.folder / "disk").write_bytes(bytes(1 << 20))
    vm.configure().add_drive("data", "disk", cache_type="Writeback")
    vm.put("/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    vm.start().sh(f"ip address add {GUEST}/24 dev eth0; ip link set eth0 up")
    flush(vm)
    vm.sh("dd if=/dev/zero of=/dev/vdb bs=64k count=3 oflag=direct conv=fsync")
    vm.sh(f"ping -c2 -i0.01 {HOST}")
    vm.save()
    flush(vm)
    flush(vm)

    at_start, booted, worked, idle = lines(vm)
    assert (idle["id"], idle["properties"]) == ("vm1", properties)
    assert abs(idle["utc_timestamp_ms"] / 1000 - time.time()) < 3600
    assert at_start["put_api_requests"]["drive_count"] == 2
    assert at_start["put_api_requests"]["metrics_fails"] == 1
    assert booted["block_root"]["read_bytes"] > 0 < booted["vcpu"]["exit_mmio_write"]
    data = worked["block_data"]
    assert (data["write_bytes"], data["flush_count"]) == (3 << 16, 1)
    assert (
        0 < data["write_agg"]["min_us"] <= data["write_agg"]["max_us"] < data["write_agg"]["sum_us"]
    )
    assert (
        worked["block"]["write_count"] == data["write_count"] + worked["block_root"]["write_count"]
    )
    assert worked["net"] == worked["net_eth0"]
    assert worked["net"]["rx_packets_count"] >= 2 <= worked["net"]["tx_packets_count"]
    assert worked["vsock"]["conns_added"] == 2 <= worked["vsock"]["tx_queue_event_count"]
    assert worked["vsock"]["killq_resync"] == worked["memory_hotplug"]["plug_agg"]["sum_us"] == 0
    assert idle["block"]["write_bytes"] == idle["vsock"]["rx_bytes_count"] == 0
    assert idle["latencies_us"] == worked["latencies_us"]
    assert idle["latencies_us"]["full_create_snapshot"] > 0
    assert idle["api_server"]["process_startup_time_us"] > 0
    assert idle["api_server"]["process_startup_time_cpu_us"] == 0


def test_a_fatal_signal_and_a_clean_end_each_write_a_line(new_monitor, snapshot):
    vm = new_monitor("--metrics-path", "metrics").load(snapshot)
    vm.process.send_signal(signal.SIGHUP)
    assert vm.exit_code() == 156
    assert [line["signals"]["sighup"] for line in lines(vm)] == [0, 1]

    vm = new_monitor("--metrics-path", "metrics").load(snapshot)
    vm.spawn("read; reboot -f").write(b"\n")
    assert vm.exit_code() == 0
    resets = [line["i8042"]["reset_count"] for line in lines(vm)]
    assert resets == [0, on_this(x86_64=1, aarch64=0)]


def test_a_full_fifo_tears_no_line_and_loses_no_count(vm, snapshot):
    os.mkfifo(vm.folder / "fifo")
    reader = os.open(vm.folder / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 8192)
    vm.put("/metrics", metrics_path="fifo")
    vm.load(snapshot, resume_vm=False)
    for _ in range(10):
        flush(vm)
    os.set_blocking(reader, True)
    with open(reader) as fifo:
        whole = [json.loads(fifo.readline()) for _ in range(2)]
        flush(vm)
        whole.append(json.loads(fifo.readline()))
    assert sum(line["put_api_requests"]["actions_count"] for line in whole) == 11
    assert sum(line["logger"]["missed_metrics_count"] for line in whole) > 0


@pytest.mark.parametrize("kib", [16, pytest.param(256, marks=pytest.mark.soak)])
def test_console_output_that_nobody_reads_is_counted(new_monitor, snapshot, kib):
    vm = new_monitor("--metrics-path", "metrics", "--level", "Off", stdout=subprocess.PIPE)
    fcntl.fcntl(vm.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    writer = vm.load(snapshot).spawn(f"head -c {kib}k /dev/zero >/dev/ttyS0")

    def missed():
        flush(vm)
        return sum(line["uart"]["missed_write_count"] for line in lines(vm))

    for part in range(1, kib // 4):
        wait_for(lambda goal=part * 4096: missed() >= goal, "the console")
    assert (writer.wait(), missed()) == ((0, 0), (kib - 4) * 1024)


@pytest.mark.soak
def test_a_line_comes_each_minute(new_monitor, snapshot):
    vm = new_monitor("--metrics-path", "metrics").load(snapshot)
    time.sleep(60)
    wait_for(lambda: len(lines(vm)) == 2, "the line")
