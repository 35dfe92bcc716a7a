"""Folders as dictionaries, and an agent that sends whatever tree it is told to."""

import os
import socket
import stat
import struct
import threading

from . import agent, receive_exactly

END, FOLDER, FILE, SYMLINK, HARD_LINK, UNCHANGED, UNTOUCHED = range(7)


def plant(folder, tree):
    """A value is a file's text, or "-> TARGET". A name that ends in "/" is a folder."""
    for name, content in tree.items():
        path = folder / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            path.symlink_to(content[3:])
        elif not name.endswith("/"):
            path.write_text(content)
    return folder


def survey(folder):
    """The reverse, where only an empty folder is named."""
    tree = {}
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            path = folder / parent / name
            key = str(path.relative_to(folder))
            if path.is_symlink():
                tree[key] = f"-> {os.readlink(path)}"
            elif path.is_file():
                tree[key] = path.read_text()
            elif path.is_dir() and not any(path.iterdir()):
                tree[key + "/"] = ""
    return tree


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def entry(kind, path, content=b"", mode=0o755, size=None):
    path, content = os.fsencode(path), os.fsencode(content)
    is_file = kind == FILE
    size = len(content) * is_file if size is None else size
    header = struct.pack(
        "<B5xHHHIqQ", kind, mode, len(path), len(content) * (not is_file), 0, 0, size
    )
    return header + path + content


def archive(*entries):
    return entry(FOLDER, ".") + b"".join(entries) + bytes(32)


class FalseAgent:
    """Takes the place of a sandbox's monitor socket, and answers each command with self.output."""

    def __init__(self, sandbox_folder, output=b""):
        self.output = output
        folder = os.open(sandbox_folder, os.O_PATH)
        path = f"/proc/self/fd/{folder}/vsock"
        os.unlink(path)
        self.listener = socket.create_server(path, family=socket.AF_UNIX)
        os.close(folder)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            with self.listener.accept()[0] as host:
                receive_exactly(host, len("CONNECT 52\n"))
                messages = [
                    (agent.HELLO, struct.pack("<I", 1)),
                    (agent.ATTACHED, bytes(8)),
                    (agent.DATA, agent.MARK.pack(1, 1, 0) + self.output),
                    (agent.DATA, agent.MARK.pack(2, 1, 0)),
                    (agent.EXITED, bytes(24)),
                ]
                packed = (struct.pack("<II", kind, len(body)) + body for kind, body in messages)
                host.sendall(b"OK 1\n" + b"".join(packed))
                while host.recv(65536):
                    pass
