"""Firecracker and Wick side by side, in folders and networks that look alike."""

import json
import re
import tempfile
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from differences import brief
from harness import IMAGE, INITRD, KERNEL
from harness.monitor import Monitor
from harness.network import Network

FILE_SIZES = {"disk": 1 << 20, "disk2": 1 << 20, "pmem": 2 << 20, "pmem2": 2 << 20, "empty": 0}
DEVICE_IDS = {"drives": "drive_id", "network-interfaces": "iface_id", "pmem": "id"}
WRONG_PHASE = re.compile("not supported (before|after) starting the microVM")


@dataclass
class Side:
    program: Path
    network: Network

    def new_folder(self, parent):
        folder = Path(tempfile.mkdtemp(dir=parent))
        for name, target in {"kernel": KERNEL, "initrd": INITRD, "image": IMAGE}.items():
            (folder / name).symlink_to(target)
        for name, size in FILE_SIZES.items():
            with open(folder / name, "wb") as file:
                file.truncate(size)
        (folder / "folder").mkdir()
        return folder


def describe(reply):
    """What must be the same in two replies."""
    headers = dict(header.split(": ") for header in reply.headers)
    headers.pop("Content-Length", None)
    # Firecracker's HTTP errors hold a raw newline.
    body = json.loads(reply.body, strict=False) if reply.body else None
    if reply.status >= 400:
        for key in body.keys() & {"fault_message", "error"}:
            body[key] = phrase[0] if (phrase := WRONG_PHASE.search(body[key])) else "text"
    return {"status": reply.status, **headers, "body": body}


def sort_devices(outcome):
    """Once started, Firecracker lists them in an order that changes from run to run."""
    for kind, key in DEVICE_IDS.items():
        outcome.get("body", {}).get(kind, []).sort(key=itemgetter(key))
    return outcome


def ask(monitor, method, path, body):
    try:
        outcome = describe(monitor.request(method, path, body))
        if path == "/vm/config" and monitor.get("/")["state"] != "Not started":
            return sort_devices(outcome)
        return outcome
    except ConnectionError:
        return {"status": f"exit {monitor.exit_code()}"}


class Pair:
    """Everything here comes in twos: Firecracker's first, then Wick's."""

    def __init__(self, sides, difference_log, parent):
        self.sides, self.difference_log = sides, difference_log
        self.folders = [side.new_folder(parent) for side in sides]
        self.monitors = []

    def launch(self, *arguments):
        """Replaces the monitors by new ones, in the same folders."""
        self.kill()
        for side, folder in zip(self.sides, self.folders, strict=True):
            for socket in folder.glob("*.sock"):
                socket.unlink()
            self.monitors.append(Monitor(folder, arguments, side.network.prefix, side.program))
        return self

    def kill(self):
        while self.monitors:
            self.monitors.pop().kill()

    def write(self, name, content):
        for folder in self.folders:
            text = content if isinstance(content, str) else json.dumps(content)
            (folder / name).write_text(text)

    def observe(self, label, look, kind="observations"):
        """Compares what look() finds of each monitor."""
        found = [look(monitor) for monitor in self.monitors]
        self.difference_log.compare(kind, label, *found)
        return found

    def send(self, method, path, body=None, label=None):
        """Compares the replies, and returns their statuses."""
        shown = body.decode(errors="replace") if isinstance(body, bytes) else body
        label = label or f"{method} {path}" + ("" if body is None else f" {brief(shown)}")
        replies = self.observe(label, lambda vm: ask(vm, method, path, body), "requests")
        return [reply["status"] for reply in replies]

    def accept(self, method, path, body=None):
        """Sends a request that later ones depend on."""
        statuses = self.send(method, path, body)
        outputs = [monitor.output[-500:] for monitor in self.monitors]
        assert set(statuses) <= {200, 204}, (method, path, body, outputs)

    def change(self, method, path, body=None, label=None, shown_by="/vm/config"):
        """Sends a request and, if both take it, compares what has become of it."""
        label = label or f"{method} {path} {brief(body)}"
        statuses = self.send(method, path, body, label)
        if statuses == [204, 204]:
            self.send("GET", shown_by, label=f"{label}, then GET {shown_by}")
        return statuses
