"""Limits on requests, connections and bytes, and peers that misbehave."""

import contextlib
import select
import socket
import struct
import time
from pathlib import Path

import pytest
from harness import receive_all, receive_exactly, wait_for
from harness.outside import FAR
from harness.state_file import xxh64


@pytest.mark.parametrize("port", [80, 443])
def test_methods_and_paths(start, outside, port):
    proxy = start("api.test method=get,HEAD path=/a/*,/b inspect", "api.test path=/c", "*.test")
    for method, path in [("GET", "/a/x%2fy/..z?../"), ("HEAD", "/b?q"), ("DELETE", "/c")]:
        assert proxy.get("api.test", path, port, method)[0] == 200
    climbs = ["/a/../d", "/a/%2e%2E/d", "/a/..%2fd", "/a/%252e./d", "/a/..;/d", "/a/x\\..\\.."]
    for method, path in [("POST", "/b"), *(("GET", path) for path in ["/a", "/bb", *climbs])]:
        status, body = proxy.get("api.test", path, port, method)
        assert (status, f"no rule allows {method} {path};" in body.decode()) == (403, True)
    for name, value in [
        ("X-HTTP-Method-Override", "PUT"),
        ("x_http_method", "PUT"),
        ("Upgrade", "websocket"),
    ]:
        assert proxy.get("api.test", "/b", port, headers={name: value})[0] == 403
    assert len(outside.requests) == 3


def test_limits_that_cannot_be_checked_refuse(start, outside):
    proxy = start("api.test count=9", f"{FAR} count=9")
    for host in ("api.test", FAR):
        pytest.raises(OSError, proxy.get, host, "/", 443, roots=outside.roots)
        assert "add 'inspect' to the rule" in proxy.refusal()["error"]
        assert proxy.send(host, 80, b"SSH-2.0\r\n") == b""
        assert proxy.refusal()["reason"] == "unseen"


def test_counts_and_rates_outlast_the_proxy_and_other_changes(start):
    rules = ["api.test count=3", "other.test rate=2/d"]
    proxy = start(*rules)
    assert [proxy.get(host)[0] for host in ("api.test", "other.test")] == [200] * 2
    proxy.stop()
    proxy = start(*rules)
    proxy.allow("git.test count=1", *reversed(rules))
    assert [proxy.get("api.test")[0] for _ in range(3)] == [200, 200, 429]
    assert [proxy.get("other.test")[0] for _ in range(2)] == [200, 429]
    assert [proxy.refusal()["reason"] for _ in range(2)] == ["count", "rate"]
    proxy.allow("api.test rate=20/s")
    wait_for(lambda: any(proxy.get("api.test")[0] == 429 for _ in range(99)), "the rate's limit")
    wait_for(lambda: proxy.get("api.test")[0] == 200, "the rate's debt to be paid")


def test_usage_counters_of_version_1_are_read(start, tmp_path):
    """By the offsets in docs/formats.md."""
    rule = "api.test count=8"
    head = struct.pack("<8s3Q", b"WICKLEDG", 1, 5000, 41).ljust(24608, b"\0")
    (tmp_path / "counters").write_bytes(
        head + struct.pack("<3Q", xxh64(rule.encode(), len(rule), 0), 7, 0)
    )
    proxy = start(rule)
    assert [proxy.get("api.test")[0] for _ in range(2)] == [200, 429]
    traffic, newest, number, text = struct.unpack_from("<3Q15s", proxy.counters.read_bytes(), 16)
    assert (5000 < traffic < 7000, newest, number, text) == (True, 42, 42, b"denied api.test")


def test_connections_are_capped(start, outside):
    proxy = start("api.test", max_connections=2)
    with proxy.http("api.test") as first, proxy.http("api.test"):
        assert proxy.send("api.test", 80, b"") == b""
        assert "raise --max-connections" in proxy.refusal()["error"]
        assert proxy.resolves("api.test")
        first.close()
        wait_for(lambda: len(proxy.events) == 3, "the first one's end")
        assert proxy.get("api.test")[0] == 200


def test_a_connection_is_reported_when_it_opens(start, outside):
    proxy = start("api.test")
    assert (proxy.resolves("api.test"), proxy.send("other.test", 80, b"")) == (True, b"")
    with proxy.http("api.test"):
        (opening,) = wait_for(lambda: proxy.openings, "its opening")
        assert len(proxy.events) == 2
    place = {"host": "api.test", "port": 80, "address": FAR, "connection": opening["connection"]}
    assert opening == {"kind": "open", "direction": "outbound", **place}
    assert proxy.stop()[2].items() >= place.items()


def test_bytes_are_counted_and_capped(start, outside):
    proxy = start(FAR, max_traffic=300000)
    request = b"GET /bytes?count=200000 HTTP/1.0\r\n\r\n"
    whole = proxy.send(FAR, 80, request)
    event = proxy.stop()[0]
    assert (event["bytes_sent"], event["bytes_received"]) == (len(request), len(whole))
    proxy = start(FAR, "api.test", max_traffic=300000)
    assert 99000 < len(proxy.send(FAR, 80, request)) < 100000
    assert (proxy.send(FAR, 80, request), proxy.resolves("api.test")) == (b"", False)
    assert [proxy.refusal()["reason"] for _ in range(3)] == ["max-traffic"] * 3


def test_the_rate_is_capped_and_shared(start, outside):
    proxy, began = start(FAR, bytes_per_s=1 << 20), time.monotonic()
    with contextlib.ExitStack() as stack:
        got = {stack.enter_context(proxy.call(FAR, 80)): 0 for _ in range(3)}
        for stream in got:
            stream.sendall(b"GET /bytes?count=5000000 HTTP/1.0\r\n\r\n")
        while sum(got.values()) < 2 << 20:
            for stream in select.select(got, [], [])[0]:
                got[stream] += len(stream.recv(1 << 16))
    assert time.monotonic() - began > 1.5  # no machine is too slow for this
    assert min(got.values()) > 256 << 10


def fill(stream):
    stream.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            stream.send(b"\0" * (1 << 16))


def test_stalled_peers_hold_bounded_memory_and_nobody_up(start, outside):
    proxy = start("api.test", FAR, "other.test inspect")
    with contextlib.ExitStack() as stack, outside.far.listen() as listener:
        port, stalled = listener.getsockname()[1], []
        assert proxy.get("other.test", "/", 443)[0] == 200
        before = int(proxy.status("VmRSS"))
        for number in range(20):
            stalled.append(stack.enter_context(proxy.call(FAR, port)))
            stalled.append(stack.enter_context(listener.accept()[0]))
            stack.enter_context(proxy.stream()).sendall(b"\1")
            stack.enter_context(proxy.call("api.test", 443)).sendall(b"\x16\3\1\x40\0\1")
            deaf = proxy.tls("other.test") if number % 2 else proxy.call("api.test", 80)
            stack.enter_context(deaf).sendall(b"GET /bytes?count=9000000 HTTP/1.1\r\n\r\n" * 9)
        for _ in range(20):
            for stream in stalled:
                fill(stream)
            assert proxy.get("api.test")[0] == 200
        assert int(proxy.status("VmHWM")) - before < 20 * 1024


def test_ends_and_resets_are_passed_on_as_such(start, outside):
    proxy = start(FAR)
    with outside.far.listen() as listener:
        port = listener.getsockname()[1]
        with proxy.call(FAR, port) as guest, listener.accept()[0] as server:
            server.shutdown(socket.SHUT_WR)
            assert guest.recv(1) == b""
            guest.sendall(b"still")
            guest.shutdown(socket.SHUT_WR)
            assert receive_all(server) == b"still"
        with proxy.call(FAR, port) as guest, listener.accept()[0] as server:
            server.sendall(b"last")
            assert receive_exactly(guest, 4) == b"last"
            server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            server.close()
            assert guest.recv(1) == b""
            pytest.raises(BrokenPipeError, guest.send, b"")
        with proxy.call(FAR, port) as guest, listener.accept()[0] as server:
            guest.close()
            pytest.raises(ConnectionResetError, server.recv, 1)
    wait_for(lambda: len(proxy.events) == 3, "their reports")


def test_a_flood_of_calls_is_slowed_and_all_of_it_listed(start):
    proxy, began = start(), time.monotonic()
    assert not any(proxy.resolves(f"name{number}.test") for number in range(4300))
    assert time.monotonic() - began > 1.4
    assert len(proxy.stop()) == 4300


def test_lookups_count_toward_the_rate(start):
    proxy, began = start("*.test", bytes_per_s=2600), time.monotonic()
    assert all(proxy.resolves(f"name{number}.test") for number in range(8))
    assert time.monotonic() - began > 0.7


def test_a_guest_that_leaves_after_half_closing_frees_its_connection(start, outside):
    proxy = start(FAR)
    with outside.far.listen() as listener:
        guest = proxy.call(FAR, listener.getsockname()[1])
        with guest, listener.accept()[0] as server:
            guest.shutdown(socket.SHUT_WR)
            assert server.recv(1) == b""
            guest.close()
            wait_for(lambda: proxy.events, "its end")


def test_it_has_a_filter_no_privileges_and_no_secret_in_sight(start):
    proxy = start("api.test", secrets=["KEY@api.test"], env={"KEY": "the-value"})
    assert proxy.get("api.test", "/", 443)[0] == 200
    assert [proxy.status(key) for key in ("Seccomp", "NoNewPrivs", "Threads")] == ["2", "1", "1"]
    assert int(proxy.status("CapPrm"), 16) == 0
    assert b"the-value" not in Path(f"/proc/{proxy.pid}/cmdline").read_bytes()


def test_a_request_that_will_never_be_read_holds_no_connection(start, outside):
    proxy = start("api.test")
    with outside.far.listen() as listener:
        guest = proxy.call("api.test", listener.getsockname()[1])
        with guest, listener.accept()[0] as server:
            guest.sendall(b"GET / HTTP/1.1\r\n\r\n" * 2)
            guest.shutdown(socket.SHUT_WR)
            server.shutdown(socket.SHUT_WR)
            assert receive_all(server).count(b"GET") <= 1
            wait_for(lambda: proxy.events, "its end")
