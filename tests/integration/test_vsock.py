"""virtio-vsock between a real guest and the host's Unix sockets."""

import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TIMEOUT, receive_all, receive_exactly
from harness.monitor import connect

ECHO = 7


def echoes(connection, data=b"ping"):
    connection.sendall(data)
    return receive_exactly(connection, len(data)) == data


@pytest.mark.parametrize("mib", [6, pytest.param(100, marks=pytest.mark.soak)])
def test_the_answer_arrives_after_the_host_half_closes(guest, mib):
    data = os.urandom(mib << 20)
    guest.sh("probe listen 8 md5sum")
    with guest.vsock(8) as connection:
        for at in range(0, len(data), 1 << 20):
            connection.sendall(data[at : at + (1 << 20)])
        connection.shutdown(socket.SHUT_WR)
        assert receive_all(connection).split()[0].decode() == hashlib.md5(data).hexdigest()


def test_the_answer_arrives_after_the_guest_half_closes(guest):
    with guest.listen(9) as listener:
        caller = guest.spawn("seq 300000 | probe call 9")
        with listener.accept()[0] as connection:
            assert receive_all(connection).split() == [b"%d" % n for n in range(1, 300001)]
            connection.sendall(b"got it")
    assert (caller.wait(), caller.stdout) == ((0, 0), b"got it")


def test_many_connections_at_once_keep_their_bytes_apart(guest):
    def converse(_):
        with guest.vsock(ECHO) as connection:
            return all(echoes(connection, os.urandom(30000)) for _ in range(4))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(converse, range(16)))


def test_a_stalled_connection_holds_up_no_other(guest):
    guest.sh("probe listen 8 yes")
    with guest.vsock(8) as stalled, guest.vsock(ECHO) as other:
        assert all(echoes(other) for _ in range(50))
        assert receive_exactly(stalled, 1 << 20) == b"y\n" * (1 << 19)


def test_calls_that_nobody_answers_fail(guest):
    assert guest.vsock(12345) is None
    caller = guest.spawn("probe call 9")
    assert caller.wait() == (1, 0)
    assert b"Connection reset by peer" in caller.stderr


def test_greetings(guest):
    with connect(guest.folder / "vsock.sock") as connection:
        connection.sendall(b"connect 7\r\nat once")
        assert connection.makefile("rb").read(len(b"OK 1073741824\nat once")).endswith(b"\nat once")
    for line in (b"CONNECT\n", b"CONNECT 4294967303\n", b"GET / HTTP/1.1\r\n", b"x" * 32):
        with connect(guest.folder / "vsock.sock") as connection:
            connection.sendall(line)
            assert connection.recv(1) == b""


def test_a_pause_keeps_connections_and_a_snapshot_ends_them(guest):
    with guest.vsock(ECHO) as connection:
        guest.pause()
        connection.sendall(b"sent while paused")
        guest.resume()
        assert receive_exactly(connection, 17) == b"sent while paused"
        guest.save()
        guest.resume()
        assert connection.recv(1) == b""
    assert echoes(guest.vsock(ECHO))


def test_the_guests_end_of_a_connection_fails_in_the_clone(guest, new_monitor):
    with guest.listen(9) as listener:
        caller = guest.spawn("probe call 9 </dev/null")
        with listener.accept()[0] as connection:
            assert receive_all(connection) == b""
            snapshot = guest.save()
    guest.kill()
    assert caller.attach(new_monitor().load(snapshot)).wait() == (0, 0)


def test_a_failed_snapshot_keeps_connections(guest):
    with guest.vsock(ECHO) as connection:
        guest.pause()
        guest.refusal("PUT", "/snapshot/create", {"snapshot_path": "s", "mem_file_path": "no/m"})
        guest.resume()
        assert echoes(connection)


def test_connections_leave_descriptors_for_the_api(new_monitor, snapshot):
    vm = new_monitor(prefix=["prlimit", "--nofile=96"]).load(snapshot)
    held = list(iter(lambda: vm.vsock(ECHO), None))
    assert 4 < len(held) < 48
    vm.api = connect(vm.folder / "api.sock")
    vm.save()


@pytest.mark.parametrize("rounds", [4, pytest.param(200, marks=pytest.mark.soak)])
def test_snapshots_during_connection_churn_connect_both_ways(guest, new_monitor, rounds):
    guest.sh("(while :; do probe call 9 </dev/null; done >/dev/null 2>&1 &)")
    vm, overrides = guest, [{"drive_id": "root", "layers": guest.layers}]
    for _ in range(rounds):
        with vm.listen(9) as listener, connect(vm.folder / "vsock.sock") as half_made:
            listener.accept()[0].close()
            assert echoes(vm.vsock(ECHO))
            half_made.sendall(b"CONNECT 7\n")
            snapshot = vm.save()
        vm.kill()
        vm = new_monitor().load(snapshot, drive_overrides=overrides)
        snapshot.memory.unlink()


def test_calls_are_passed_over_a_socket(new_monitor, snapshot):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, socket.socket(socket.AF_UNIX) as stream:
        vm = new_monitor()
        body = vm.load_body(snapshot, vsock_override={"uds_path": "vsock.sock", "calls_to": "fd:0"})
        refusal = new_monitor().refusal(
            "PUT", "/vsock", {"guest_cid": 3, **body["vsock_override"]}, [stream.fileno()]
        )
        assert "calls_to: use fd:0: not a Unix SOCK_SEQPACKET socket" in refusal
        vm.put("/snapshot/load", [theirs.fileno()], **body)
        caller = vm.spawn("echo hello | probe call 9")
        port, (fd,), _, _ = socket.recv_fds(ours, 8, 1)
        with socket.socket(fileno=fd) as call:
            call.settimeout(TIMEOUT)
            assert (port, receive_all(call)) == (b"\x09\0\0\0", b"hello\n")
        assert caller.wait() == (0, 0)
    assert vm.spawn("probe call 9").wait() == (1, 0)
    saved = vm.save()
    vm.kill()
    assert new_monitor().load(saved).sh("echo restored") == "restored"
