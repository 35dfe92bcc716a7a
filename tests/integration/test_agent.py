"""wick-agent, through an independent client of its protocol."""

import os
import signal
import struct
import time

import pytest
from harness import agent
from harness.agent import Command, Connection


def test_commands_run_side_by_side(guest):
    first, second = guest.spawn("cat"), guest.spawn("cat >&2; exit 3")
    second.write(b"two", last=True)
    assert (second.wait(), second.stdout, second.stderr) == ((3, 0), b"", b"two")
    first.write(b"one", last=True)
    assert (first.wait(), first.stdout) == ((0, 0), b"one")


def test_a_signal_reaches_the_group_past_a_full_stdin(guest):
    command = guest.spawn("echo; sleep 1000 | sleep 1000")
    command.read_more()
    command.write(bytes(1 << 20))
    command.signal(signal.SIGKILL)
    assert command.wait() == (0, signal.SIGKILL)


def test_streams_survive_resets_in_both_directions(guest, new_monitor):
    data = os.urandom(3 << 20)
    command = guest.spawn("tee /dev/stderr")
    command.write(data, last=True)
    command.read_more(500_000)
    guest.save()
    guest.resume()
    command.attach(guest).read_more(500_000)
    snapshot = guest.save()
    guest.kill()
    assert command.attach(new_monitor().load(snapshot)).wait() == (0, 0)
    assert command.stdout == command.stderr == data


def test_a_command_that_ends_unattended_keeps_its_result(guest):
    command = guest.spawn("until [ -e /go ]; do usleep 10000; done; echo $$ | tee /go; exit 9")
    command.connection.socket.close()
    pid = guest.sh("touch /go; until [ -s /go ] && ! [ -d /proc/$(cat /go) ]; do :; done; cat /go")
    assert (command.attach(guest).wait(), command.stdout) == ((9, 0), f"{pid}\n".encode())


def test_a_repeated_start_runs_the_command_once(guest):
    command = Command(["sh", "-c", "echo ran >>/log"])
    start = command.opening
    command.attach(guest).opening = start
    command.attach(guest).wait()
    assert guest.sh("cat /log") == "ran"


def test_a_child_left_running_does_not_hold_the_result_and_orphans_are_reaped(guest):
    pid = guest.sh("sleep 1000 & echo $!")
    guest.sh(f"kill {pid}; while [ -d /proc/{pid} ]; do usleep 10000; done")


def test_the_clock_follows_the_host_both_ways(guest):
    for seconds in (time.time_ns() // 10**9 + 10**6, 10**9):
        command = Command(["date", "+%s"]).attach(guest, time_ns=seconds * 10**9)
        command.wait()
        assert 0 <= int(command.stdout) - seconds < 1000


def test_nothing_runs_before_the_sync(guest):
    connection = Connection(guest)
    connection.send(agent.START, agent.start_message(bytes(8), ["touch", "/ran"]))
    with pytest.raises(ConnectionResetError):
        connection.receive()
    guest.sh("! test -e /ran")


def test_nonsense_ends_only_its_own_connection(guest):
    for data in (
        struct.pack("<II", agent.START, 2**31),
        struct.pack("<II", 99, 0),
        struct.pack("<II8xII24x", agent.START, 40, 2**32 - 1, 0),
    ):
        connection = Connection(guest)
        connection.sync()
        connection.socket.sendall(data)
        with pytest.raises(ConnectionResetError):
            connection.receive()
    connection = Connection(guest)
    connection.sync()
    connection.send(agent.ATTACH, bytes(8))
    assert connection.receive()[0] == agent.REFUSED
    assert guest.sh("echo alive") == "alive"


def test_without_an_image_it_says_so_and_powers_off(vm):
    vm.configure()
    (vm.folder / "blank").write_bytes(bytes(1 << 20))
    vm.add_drive("root", "blank", is_root_device=True)
    assert vm.start().exit_code() == 0
    assert "wick-agent: mount /dev/vda on /root: Invalid argument; give the VM an ext4" in vm.output
