"""The API's HTTP, as clients other than our own speak it."""

import os
import select
import signal
import socket
import subprocess

import pytest
from harness import TIMEOUT, receive_all
from harness.monitor import connect, read_reply, request_bytes

MACHINE = {"vcpu_count": 2, "mem_size_mib": 256}


def test_replies_have_firecrackers_form(vm):
    vm.api.sendall(b"GET /version HTTP/1.0\r\nConnection: close\r\n\r\n")
    expected = (
        b"HTTP/1.1 200 \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n"
        b"Content-Type: application/json\r\nContent-Length: 32\r\n\r\n"
        b'{"firecracker_version":"1.16.0"}'
    )
    assert vm.api.recv(1000) == expected
    reply = vm.request("PUT", "/machine-config", MACHINE)
    assert (reply.status, reply.headers[2:], reply.body) == (204, [], b"")


@pytest.mark.parametrize("path", ["//version", "/version/", "/version/x", "http://host/version"])
def test_spellings_of_a_path(vm, path):
    assert "firecracker_version" in vm.get(path)


def test_pipelined_requests_that_arrive_in_pieces(vm):
    data = request_bytes("PUT", "/machine-config", MACHINE) + request_bytes(
        "GET", "/machine-config"
    )
    for at in range(0, len(data), 7):
        vm.api.sendall(data[at : at + 7])
    assert read_reply(vm.api).status == 204
    assert read_reply(vm.api).json.items() >= MACHINE.items()


def test_curl_gets_its_100_continue(vm):
    curl = ["curl", "-sSv", "--unix-socket", vm.folder / "api.sock", "-H", "Expect: 100-continue"]
    body = '\ufeff{\r\n\t"vcpu_count" : 2 ,\r\n "mem_size_mib":256\r\n}\r\n'
    done = subprocess.run([*curl, "-XPUT", "-d", body, "http://x/machine-config"], stderr=-1)
    assert b"< HTTP/1.1 100" in done.stderr
    assert vm.get("/machine-config").items() >= MACHINE.items()


MALFORMED = {
    "no request line": (b"hello\r\n\r\n", "send 'METHOD /path HTTP/1.1'"),
    "method": (b"POST / HTTP/1.1\r\n\r\n", "method 'POST' is not supported; use GET"),
    "version": (b"GET / HTTP/2\r\n\r\n", "version 'HTTP/2' is not supported; use HTTP/1.1"),
    "bare LF": (b"GET / HTTP/1.1\n\n", "bare LF; end lines with CRLF"),
    "binary": (b"\x16\x03\x01\xff\r\n", "control character; remove it"),
    "not UTF-8": (b"G\xffT / HTTP/1.1\r\n\r\n", "method 'G?T'"),
    "long line": (b"GET /" + b"a" * 2000, "over 1024 bytes; shorten it"),
    "many headers": (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 2728, "over 16384 bytes; send fewer"),
    "header": (b"GET / HTTP/1.1\r\nnonsense\r\n\r\n", "send 'Name: value'"),
    "large body": (b"PUT /vm HTTP/1.1\r\nContent-Length: 51201\r\n\r\n", "send 0 to 51200 bytes"),
    "negative": (b"PUT /vm HTTP/1.1\r\nContent-Length: -1\r\n\r\n", "Content-Length '-1'"),
    "chunked": (b"PUT /vm HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", "send Content-Length"),
}


def test_malformed_http_ends_only_its_own_connection(vm):
    for case, (data, message) in MALFORMED.items():
        with connect(vm.folder / "api.sock") as connection:
            connection.sendall(data)
            reply = read_reply(connection)
            assert reply.status == 400, case
            assert message in reply.json["error"], case
    assert vm.get("/")["state"] == "Not started"


def test_the_eleventh_connection_is_turned_away(vm):
    others = [connect(vm.folder / "api.sock") for _ in range(10)]
    assert read_reply(others[-1]).status == 503
    assert receive_all(others[-1]) == b""
    others[-2].sendall(request_bytes("GET", "/"))
    assert read_reply(others[-2]).status == 200


def test_a_client_that_never_reads_holds_up_no_other(vm):
    with connect(vm.folder / "api.sock") as deaf:
        deaf.setblocking(False)
        with pytest.raises(BlockingIOError):
            deaf.sendall(request_bytes("GET", "/") * 1_000_000)
        assert vm.get("/")["state"] == "Not started"


def test_each_request_gets_the_descriptors_that_were_sent_with_it(vm):
    """Only the second file is read-only, so only the second drive can be refused."""
    files = [os.memfd_create("first"), os.open(__file__, os.O_RDONLY), os.memfd_create("third")]
    vm.process.send_signal(signal.SIGSTOP)
    for name, fd in zip("abc", files, strict=True):
        drive = {"drive_id": name, "path_on_host": "fd:0", "is_root_device": False}
        socket.send_fds(vm.api, [request_bytes("PUT", f"/drives/{name}", drive) + b"\r\n"], [fd])
    vm.process.send_signal(signal.SIGCONT)
    first, second, third = (read_reply(vm.api) for _ in files)
    assert (first.status, third.status) == (204, 204)
    assert "not open for reading and writing" in second.json["fault_message"]


def test_an_out_of_band_byte_ends_its_connection(guest):
    for name in ("api.sock", "vsock.sock"):
        with connect(guest.folder / name) as connection:
            connection.send(b"x", socket.MSG_OOB)
            poll = select.poll()
            poll.register(connection, select.POLLHUP)
            assert poll.poll(TIMEOUT * 1000)
