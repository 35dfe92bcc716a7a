"""Odd paths, bodies and HTTP."""

import contextlib
import fcntl
import io
import termios
from types import SimpleNamespace

from bodies import FULL_VM
from harness import wait_for
from harness.monitor import connect, read_reply
from pair import describe

PATHS = [
    *FULL_VM, "/", "/version", "/vm", "/vm/config", "/actions", "/cpu-config", "/serial", "/logger",
    "/metrics", "/mmds", "/snapshot", "/snapshot/create", "/snapshot/load", "/hotplug",
    "/hotplug/memory", "/balloon/statistics", "/balloon/hinting", "/balloon/hinting/start",
    "/balloon/hinting/stop", "/balloon/hinting/status", "/drives", "/drives/", "/nothing",
]  # fmt: skip


def test_each_method_on_each_path(pair):
    pair.launch()
    for path in PATHS:
        for method in ["GET", "PUT", "PATCH", "DELETE"]:
            for body in [None, {}]:
                pair.send(method, path, body)


def test_odd_paths(pair):
    pair.launch().accept("PUT", "/balloon", FULL_VM["/balloon"])
    for path in [
        "//", "//version", "/version/", "/version//", "/version/x", "/version?a=b", "/Version",
        "/%76ersion", "/versions", "/vm//config", "/vm/config/x", "/vm/x", "/./version",
        "/machine-config/x", "/mmds/x", "/mmds/config", "/balloon/", "/balloon//", "/balloon/x",
        "http://host/version", "http://host", "http://host/", "http:///version",
        "https://host/version", "version", "*",
    ]:  # fmt: skip
        pair.send("GET", path)
    for path, body in FULL_VM.items():
        for odd in [f"/{path}", f"{path}/", f"{path}/x", path.replace("/", "//")]:
            pair.send("PUT", odd, body, f"PUT {odd}")
    for method in ["PUT", "PATCH"]:
        pair.send(method, "/mmds/x", {})


def test_odd_json(pair):
    pair.launch()
    valid = b'{"vcpu_count":1,"mem_size_mib":128}'
    for name, body in {
        "in white space": b" \r\n\t" + valid + b" \n",
        "after a byte-order mark": b"\xef\xbb\xbf" + valid,
        "twice over": valid * 2,
        "before a NUL": valid + b"\0",
        "cut short": valid[:-1],
        "with a last comma": valid[:-1] + b",}",
        "with a comment": b"/**/" + valid,
        "in single quotes": valid.replace(b'"', b"'"),
        "with an escaped name": valid.replace(b"v", b"\\u0076"),
        "with a leading zero": valid.replace(b"128", b"0128"),
        "with an exponent": valid.replace(b"128", b"1e2"),
        "with bad UTF-8": valid.replace(b"v", b"\xff"),
        "as an array": b"[1,128]",
        "with an enum as an object": valid[:-1] + b',"huge_pages":{"None":null}}',
        "as null": b"null",
        "as a number": b"1",
        "as white space": b" ",
    }.items():
        pair.send("PUT", "/machine-config", body, f"JSON {name}")


def unread_bytes(connection):
    return any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))


def collect(vm, connection):
    """All that a monitor has to say on a connection, which may be nothing.

    Each serves its connections in one loop. So once it has read everything, and has then answered
    a few requests on another connection while this one stayed silent, there is no more to come.
    """
    wait_for(lambda: not unread_bytes(connection), "the monitor to read")
    connection.setblocking(False)
    received, silent_turns = b"", 0
    while silent_turns < 4:
        vm.get("/version")
        silent_turns += 1
        with contextlib.suppress(BlockingIOError):
            try:
                piece = connection.recv(1 << 16)
            except ConnectionResetError:
                piece = b""
            if not piece:
                return received, True
            received, silent_turns = received + piece, 0
    return received, False


def exchange(vm, *pieces):
    received = b""
    with connect(vm.folder / "api.sock") as connection:
        for piece in pieces:
            with contextlib.suppress(BrokenPipeError):
                connection.sendall(piece)
            more, is_closed = collect(vm, connection)
            received += more
    stream, replies = io.BytesIO(received), []
    while stream.tell() < len(received):
        replies.append(describe(read_reply(SimpleNamespace(recv=stream.read))))
    return {
        "status": [reply["status"] for reply in replies],
        "first line": received.partition(b"\r\n")[0].decode(),
        "replies": replies,
        "closed": is_closed,
    }


def get(*headers, line="GET /machine-config HTTP/1.1"):
    return "\r\n".join([line, *headers, "", ""]).encode("latin-1")


def put(*headers, body=b"{}"):
    return get(*headers, line="PUT /mmds HTTP/1.1") + body


def padded(start, end, length):
    return start + "x" * (length - len(start + end + "\r\n")) + end


EXCHANGES = {
    "1.0": [get(line="GET /machine-config HTTP/1.0")],
    "in pieces": [get()[:5], get()[5:-1], b"\n"],
    "a body in pieces": [put("Content-Length: 2", body=b"{"), b"}"],
    "pipelined": [get() + put("Content-Length: 2") + get()],
    "Connection: close": [get("Connection: close")],
    "another Accept": [get("Accept: text/html")],
    "another Content-Type": [put("Content-Type: text/html", "Content-Length: 2")],
    "a name in lower case": [put("content-length: 2")],
    "spaces around a length": [put("Content-Length :   2  ")],
    "a length with a plus": [put("Content-Length: +2")],
    "a length with zeros": [put("Content-Length: 002")],
    "one length twice": [put("Content-Length: 2", "Content-Length: 2")],
    "two lengths": [put("Content-Length: 1", "Content-Length: 2")],
    "a negative length": [put("Content-Length: -1", body=b"")],
    "a length in words": [put("Content-Length: two", body=b"")],
    "no length": [put(body=b"")],
    "the largest body": [put("Content-Length: 51200", body=b" " * 51198 + b"{}")],
    "too large a body": [put("Content-Length: 51201", body=b"")],
    "chunked": [put("Transfer-Encoding: chunked", body=b"")],
    "identity": [put("Transfer-Encoding: identity", "Content-Length: 2")],
    "100-continue": [put("Expect: 100-continue", "Content-Length: 2", body=b""), b"{}"],
    "100-continue with the body": [put("Expect: 100-continue", "Content-Length: 2")],
    "100-continue and no body": [get("Expect: 100-continue")],
    "100-continue and too large": [put("Expect: 100-continue", "Content-Length: 51201", body=b"")],
    "another Expect": [get("Expect: much")],
    "gzip": [get("Accept-Encoding: gzip")],
    "no encoding": [get("Accept-Encoding:")],
    "no identity": [get("Accept-Encoding: identity;q=0")],
    "the longest request line": [get(line=padded("GET /machine-config/", " HTTP/1.1", 1024))],
    "too long a request line": [get(line=padded("GET /machine-config/", " HTTP/1.1", 1025))[:1024]],
    "the longest header": [get(padded("A: ", "", 1024))],
    "too long a header": [get()[:-2] + b"A: " + b"x" * 1021],
    "17 KiB of headers": [get(*(padded(f"A{i}: ", "", 1024) for i in range(17)))],
    "a header without a colon": [get("Header")],
    "a header without a name": [get(": value")],
    "a header without a value": [get("Header:")],
    "a header in Latin-1": [get("Header: \xe9")],
    "a control character": [get("Header: \x01")],
    "bare line feeds": [get().replace(b"\r", b"")],
    "an empty line first": [b"\r\n" + get()],
    "POST": [get(line="POST /actions HTTP/1.1")],
    "HEAD": [get(line="HEAD / HTTP/1.1")],
    "a method in lower case": [get(line="get / HTTP/1.1")],
    "2.0": [get(line="GET / HTTP/2.0")],
    "no version": [get(line="GET /")],
    "two spaces": [get(line="GET  / HTTP/1.1")],
    "good after bad": [get(line="POST / HTTP/1.1"), get()],
}


def test_odd_http(pair):
    pair.launch()
    for name, pieces in EXCHANGES.items():
        pair.observe(f"HTTP {name}", lambda vm, pieces=pieces: exchange(vm, *pieces), "requests")


def test_the_eleventh_connection(pair):
    def crowd(vm):
        with contextlib.ExitStack() as stack:
            for _ in range(9):
                other = stack.enter_context(connect(vm.folder / "api.sock"))
                other.sendall(get())
                assert read_reply(other).status == 200
            return exchange(vm, b"")

    pair.launch().observe("HTTP the eleventh connection", crowd, "requests")
