"""Runs wick-egress without KVM. The test plays its keeper, and an agent that may misbehave."""

import contextlib
import fcntl
import http.client
import json
import os
import socket
import ssl
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, wait_for
from harness.outside import Outside

EGRESS = BUILD / "wick-egress"
LOOK_UP, CONNECT = range(2)


def spawn(command, fds):
    """Passes fds as the descriptors from 3 on."""
    spares = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in fds]
    actions = [(os.POSIX_SPAWN_DUP2, fd, 3 + index) for index, fd in enumerate(spares)]
    pid = os.posix_spawnp(command[0], command, {"PATH": os.environ["PATH"]}, file_actions=actions)
    for fd in spares:
        os.close(fd)
    return pid


def in_memory(content):
    file = os.fdopen(os.memfd_create("test"), "wb", buffering=0)
    file.write(content.encode())
    return file


class Proxy:
    def __init__(self, outside, counters, env, network):
        self.outside, self.counters, self.network, self.events = outside, counters, network, []
        self.openings = []
        self._control, control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._calls, calls = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._answers = threading.Semaphore(0)
        self._send_rules()
        env = {"SSL_CERT_FILE": outside.roots, **env}
        text = in_memory("".join(f"{name}={value}\0" for name, value in env.items()))
        with control, calls, text, counters.open("a+b") as file, outside.key.open() as key:
            command = [*outside.host.prefix, str(EGRESS), "serve"]
            self.pid = spawn(command, [control, calls, file, text, key])
        self._reader = threading.Thread(target=self._read_reports)
        self._reader.start()

    def _read_reports(self):
        while message := self._control.recv(1 << 16):
            if report := json.loads(message):
                (self.openings if report["kind"] == "open" else self.events).append(report)
            else:
                self._answers.release()

    def _send_rules(self):
        with in_memory(json.dumps(self.network)) as file:
            socket.send_fds(self._control, [b"r"], [file.fileno()])

    def allow(self, *rules):
        self.network["allow"] = rules
        self._send_rules()
        assert self._answers.acquire(timeout=TIMEOUT)

    def stop(self):
        """Returns all that it has reported."""
        if self.pid:
            self._control.shutdown(socket.SHUT_WR)
            self._reader.join(TIMEOUT)
            assert os.waitpid(self.pid, 0)[1] == 0
            self._control.close()
            self._calls.close()
        self.pid = None
        return self.events

    def stream(self, port=53):
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.setblocking(False)
            socket.send_fds(self._calls, [struct.pack("I", port)], [theirs.fileno()])
        ours.settimeout(TIMEOUT)
        return ours

    def call(self, host, port, purpose=CONNECT):
        stream = self.stream()
        stream.sendall(struct.pack("BBH256s", 1, purpose, port, host.encode()))
        return stream

    def resolves(self, name):
        with self.call(name, 0, LOOK_UP) as stream:
            return {b"\1": True, b"\2": False, b"": None}[stream.recv(1)]

    def tls(self, host, port=443, name=None, roots=None):
        """Trusts the sandbox's CA, unless told otherwise."""
        context = ssl.create_default_context(cafile=roots or self.outside.certificate)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context.wrap_socket(self.call(host, port), server_hostname=name or host)

    def http(self, host, port=80, **tls):
        client = http.client.HTTPConnection(host, port)
        client.auto_open = False
        client.sock = self.call(host, port) if port == 80 else self.tls(host, port, **tls)
        return contextlib.closing(client)

    def get(self, host, path="/", port=80, method="GET", headers=None, **tls):
        with self.http(host, port, **tls) as client:
            client.request(method, path, headers=headers or {})
            response = client.getresponse()
            return response.status, response.read()

    def send(self, host, port, data):
        """Returns all that comes back, until the end or a reset."""
        answer = b""
        with self.call(host, port) as stream, contextlib.suppress(ConnectionError):
            stream.sendall(data)
            while piece := stream.recv(1 << 16):
                answer += piece
        return answer

    def refusal(self):
        """Returns the report of the next refusal."""

        def refusals():
            return [event for event in self.events if "reason" in event and "seen" not in event]

        event = wait_for(refusals, "a refusal")[0]
        event["seen"] = True
        return event

    def status(self, key):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(f"{key}:"))


@pytest.fixture(scope="session")
def internet(tmp_path_factory):
    with contextlib.closing(Outside(tmp_path_factory.mktemp("outside"))) as outside:
        outside.key, outside.certificate = outside.folder / "key", outside.folder / "certificate"
        script = f"exec {EGRESS} authority >{outside.certificate} 3>{outside.key}"
        subprocess.run(["sh", "-c", script], check=True)
        yield outside


@pytest.fixture
def outside(internet):
    internet.forget()
    return internet


@pytest.fixture
def start(outside, tmp_path):
    """All of a test's proxies have one file of usage counters. Each must exit with 0."""
    with contextlib.ExitStack() as stack:

        def start(*rules, env=None, **network):
            proxy = Proxy(outside, tmp_path / "counters", env or {}, {"allow": rules, **network})
            stack.callback(proxy.stop)
            return proxy

        yield start
