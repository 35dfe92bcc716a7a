"""A wick-vmm process, in a folder of its own."""

import json
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from . import IMAGE, INITRD, KERNEL, TIMEOUT, VMM, receive_exactly, wait_for
from .agent import Command

QUIET = "console=ttyS0 quiet reboot=k panic=-1"
START = ("PUT", "/actions", {"action_type": "InstanceStart"})
COMPLAINTS = (
    "dmesg | grep -iE 'ACPI.*(error|warning)|firmware bug|WARNING: CPU|unchecked MSR' || true"
)


@dataclass
class Reply:
    status: int
    headers: list
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def read_reply(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += receive_exactly(connection, 1)
    status, *headers = head.decode().split("\r\n")[:-2]
    length = dict(header.split(": ") for header in headers).get("Content-Length", 0)
    return Reply(int(status.split()[1]), headers, receive_exactly(connection, int(length)))


def request_bytes(method, path, body=None):
    if not isinstance(body, bytes):
        body = b"" if body is None else json.dumps(body, default=str).encode()
    return f"{method} {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT)
    if connection.connect_ex(str(path)) == 0:
        return connection
    connection.close()
    return None


@dataclass
class Snapshot:
    state: Path
    memory: Path
    layers: list = field(default_factory=list)


class Monitor:
    def __init__(self, folder, arguments=(), prefix=(), program=VMM, **popen):
        self.folder = folder
        self.layers = []
        with open(folder / "output", "wb") as output:
            popen = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **popen}
            command = [*prefix, program, "--api-sock", "api.sock", *arguments]
            self.process = subprocess.Popen(command, cwd=folder, **popen)
        self.api = wait_for(self._connect_unless_ended, "the API socket")

    def _connect_unless_ended(self):
        assert self.process.poll() is None, self.output
        return connect(self.folder / "api.sock")

    @property
    def output(self):
        return (self.folder / "output").read_bytes().decode(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.api.close()

    def exit_code(self):
        return self.process.wait(TIMEOUT)

    def thread(self, name):
        """Its folder in /proc."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return next(task for task in tasks if (task / "comm").read_text().strip() == name)

    def send(self, method, path, body=None, fds=()):
        data = request_bytes(method, path, body)
        sent = socket.send_fds(self.api, [data], fds) if fds else 0
        self.api.sendall(data[sent:])

    def request(self, *request, **options):
        self.send(*request, **options)
        return read_reply(self.api)

    def get(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, reply
        return reply.json

    def put(self, path, fds=(), method="PUT", **body):
        reply = self.request(method, path, body, fds)
        assert reply.status == 204, reply

    def refusal(self, method, path, body=None, fds=()):
        reply = self.request(method, path, body, fds)
        assert reply.status == 400, reply
        return reply.json["fault_message"]

    def new_layer(self):
        layer = self.folder / "layer"
        layer.touch()
        return layer

    def add_drive(self, name, path, **fields):
        fields = {"is_root_device": False, **fields}
        self.put(f"/drives/{name}", drive_id=name, path_on_host=path, **fields)

    def configure(self, kernel=KERNEL, initrd=INITRD, args=QUIET, **machine):
        self.put("/machine-config", **{"vcpu_count": 1, "mem_size_mib": 128, **machine})
        self.put("/boot-source", kernel_image_path=kernel, initrd_path=initrd, boot_args=args)
        self.layers = [self.new_layer()]
        self.add_drive("root", IMAGE, is_root_device=True, layers=self.layers)
        self.put("/vsock", guest_cid=3, uds_path="vsock.sock")
        return self

    def start(self):
        self.put("/actions", action_type="InstanceStart")
        return self

    def pause(self):
        self.put("/vm", method="PATCH", state="Paused")

    def resume(self):
        self.put("/vm", method="PATCH", state="Resumed")

    def save(self, name="snapshot"):
        paths = (self.folder / f"{name}.{part}" for part in ("state", "memory"))
        snapshot = Snapshot(*paths, self.layers)
        self.pause()
        self.put("/snapshot/create", snapshot_path=snapshot.state, mem_file_path=snapshot.memory)
        return snapshot

    def load_body(self, snapshot, **changes):
        self.layers = [*snapshot.layers, self.new_layer()]
        body = {
            "snapshot_path": snapshot.state,
            "mem_backend": {"backend_type": "File", "backend_path": snapshot.memory},
            "drive_overrides": [{"drive_id": "root", "layers": self.layers}],
            "resume_vm": True,
            **changes,
        }
        return {name: value for name, value in body.items() if value is not None}

    def load(self, snapshot, **changes):
        self.put("/snapshot/load", **self.load_body(snapshot, **changes))
        return self

    def vsock(self, port, path="vsock.sock"):
        """A connection to a port of the guest, or None if the guest refuses."""
        connection = connect(self.folder / path)
        assert connection, self.output
        line = b""
        try:
            connection.sendall(b"CONNECT %d\n" % port)
            while not line.endswith(b"\n"):
                line += receive_exactly(connection, 1)
        except ConnectionError:
            connection.close()
            return None
        assert line.startswith(b"OK "), line
        return connection

    def listen(self, port):
        listener = socket.socket(socket.AF_UNIX)
        listener.settimeout(TIMEOUT)
        listener.bind(str(self.folder / f"vsock.sock_{port}"))
        listener.listen()
        return listener

    def spawn(self, script):
        return Command(["sh", "-c", script]).attach(self)

    def sh(self, script, stdin=b""):
        command = self.spawn(script)
        command.write(stdin, last=True)
        assert command.wait() == (0, 0), (script, command.stdout, command.stderr)
        return command.stdout.decode().strip()
