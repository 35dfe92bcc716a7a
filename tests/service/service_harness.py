"""A machine with KVM, and the service on it."""

import base64
import contextlib
import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import remote_exec
from harness import BUILD, KERNEL, ROOT

HERE = Path(__file__).parent
TIMEOUT = 600  # which only turns a hang into a failure
KEY = "e2b_" + "0" * 40
USUAL_VARIABLES = f"WICK_API_KEY={KEY}"
INSTALLED = [
    "wick",
    "wick-service",
    "wick-keeper",
    "wick-vmm",
    "wick-egress",
    "wick-fs",
    "wick-import",
]
INSTALLED += [f"guest/{name}" for name in (KERNEL.name, "initrd", "base.ext4", "interpreter.py")]


def wait_for(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def free_ports(count):
    with contextlib.ExitStack() as stack:
        made = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in made]


class Host:
    """This machine, or the emulated one, running remote_exec.py."""

    def __init__(self, workers, more_options=()):
        port, *others = free_ports(1 + 4 * workers)
        token = secrets.token_hex()
        self.slots = [[port, token, *others[n::workers]] for n in range(workers)]
        options = ["--memory", "12288", "--timeout", "14400", *more_options]
        options += [word for at in (port, *others[:workers]) for word in ("--publish", str(at))]
        command = ["/usr/bin/python3", "-B", HERE / "remote_exec.py", str(port), token]
        self.process = subprocess.Popen(
            [ROOT / "tools/with-kvm", *options, "--", *command], stdout=subprocess.PIPE
        )
        assert self.process.stdout.readline() == b"listening\n"
        self.keepalive = remote_exec.send(port, token, keepalive=True)
        self.keepalive.settimeout(60)
        assert self.keepalive.recv(5) == b"here\n"

    def close(self):
        self.keepalive.close()
        self.process.communicate()


class Machine:
    """One worker's part of the host: an installed Wick, whose store has the built-in images."""

    def __init__(self, slot):
        self.port, self.token, self.service_port, *self.spare_ports = slot
        self.folder, self.variables = "/", ""
        self.folder = self.sh("mktemp -d")
        self.install()

    def install(self):
        self.sh(f"""
            mkdir -p bin home/images && tar -C {BUILD} -cS {" ".join(INSTALLED)} | tar -C bin -x
            for image in {BUILD}/tests/built-in/images/*; do
                cp -rsf "$(realpath "$image")" home/images
            done""")

    def close(self):
        self.sh(f"ls home/sandboxes 2>/dev/null | xargs -r wick rm; cd /; rm -rf {self.folder}")

    def shell(self, script):
        start = f"cd {self.folder}; export WICK_HOME=$PWD/home PATH=$PWD/bin:$PATH {self.variables}"
        return ["sh", "-ec", f"{start}\n{script}"]

    def run(self, script, input=b""):
        given = base64.b64encode(input).decode()
        with remote_exec.send(
            self.port, self.token, arguments=self.shell(script), input=given
        ) as peer:
            peer.settimeout(TIMEOUT)
            return subprocess.CompletedProcess(script, *json.loads(peer.makefile().readline()))

    def sh(self, script, input=b""):
        done = self.run(script, input)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def attach(self, script):
        return remote_exec.send(self.port, self.token, arguments=self.shell(script))

    def command_line(self, script):
        """What runs it from here, on its own standard input and output."""
        arguments = json.dumps(self.shell(script))
        return [
            sys.executable,
            "-B",
            str(HERE / "remote_exec.py"),
            str(self.port),
            self.token,
            arguments,
        ]

    def sandboxes(self):
        return {item["id"]: item["state"] for item in json.loads(self.sh("wick ls --json"))}

    def keepers(self):
        """Those of the installed copy."""
        return int(
            self.sh("ls -l /proc/[0-9]*/exe 2>/dev/null | grep -c $PWD/bin/wick-keeper || :")
        )


class Service:
    def __init__(self, machine, port=None):
        self.machine, self.link, self.is_usual = machine, None, False
        self.address = f"127.0.0.1:{port or machine.service_port}"
        self.url = f"http://{self.address}"
        self.http = httpx.Client(
            base_url=self.url,
            timeout=TIMEOUT,
            trust_env=False,
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        self.point_clients_here()

    def point_clients_here(self):
        os.environ.update(E2B_API_URL=self.url, E2B_SANDBOX_URL=self.url, E2B_API_KEY=KEY)
        os.environ.update(E2B_DOMAIN="invalid", E2B_VOLUME_API_URL=self.url)

    def open(self):
        self.start()
        self.prepare("base")

    def close(self):
        self.stop()

    def log_tail(self):
        return self.machine.sh("tail -n 30 log")

    def start(self, *options, variables=USUAL_VARIABLES):
        """Returns what it prints."""
        self.stop()
        self.is_usual = not options and variables == USUAL_VARIABLES
        drain = [] if "--drain" in options else ["--drain", "0"]
        self.link = self.machine.attach(
            f"echo $$; exec env SSL_CERT_FILE=$PWD/roots {variables} wick serve "
            f"--listen {self.address} {shlex.join([*drain, *options])} 2>>log"
        ).makefile()
        self.pid, lines = int(self.link.readline()), []
        while not lines or "E2B_API_URL" not in lines[-1]:
            lines.append(self.link.readline())
            assert lines[-1], self.machine.sh("tail -n 3 log")
        return "".join(lines)

    def signal(self, name):
        self.machine.sh(f"kill -{name} {self.pid}")

    def await_end(self):
        self.link.read()
        self.link.close()
        self.link, self.is_usual = None, False

    def stop(self, signal="TERM"):
        if self.link:
            self.signal(signal)
            self.await_end()

    def __call__(self, method, path, key=KEY, headers=(), **options):
        return self.http.request(
            method, path, headers={"X-API-Key": key, **dict(headers)}, **options
        )

    def await_ready(self):
        wait_for(lambda: self("GET", "/ready").status_code == 200, "the pools")

    def prepare(self, template):
        """Waits out the build that a template's first use begins."""
        while (reply := self("POST", "/v2/sandboxes", json={"templateID": template})).is_error:
            assert (reply.status_code, "being built" in reply.text) == (503, True), reply.text
        self("DELETE", f"/sandboxes/{reply.json()['sandboxID']}").raise_for_status()

    def in_sandbox(self, sandbox, method, path, port=49983, headers=(), **options):
        routing = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port)}
        routing["X-Access-Token"] = sandbox._envd_access_token
        return self.http.request(method, path, headers={**routing, **dict(headers)}, **options)

    def ids(self, key=KEY):
        return [item["sandboxID"] for item in self("GET", "/v2/sandboxes", key).json()]

    def states(self):
        """Of the sandboxes in its store."""
        return self.machine.sandboxes()

    def add_tenant(self, *quota):
        name = f"tenant-{secrets.token_hex(4)}"
        return name, self.machine.sh(
            f"wick quota {name} {shlex.join(quota)} >&2; wick key add {name}"
        )

    def metric(self, name):
        lines = self("GET", "/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(name + " ")), 0)

    def log(self):
        return [json.loads(line) for line in self.machine.sh("cat log").splitlines()]

    def resources(self):
        """Descriptors and threads, but for one of each for an open connection, and private KiB."""
        text = self.machine.sh(f"""
            ss -Htn state established src 127.0.0.1:{self.machine.service_port} | wc -l
            cd /proc/{self.pid}; ls fd | wc -l; ls task | wc -l
            grep RssAnon status | tr -dc 0-9""")
        connections, descriptors, threads, kib = map(int, text.split())
        return [descriptors - connections, threads - connections, kib]
