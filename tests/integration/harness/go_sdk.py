"""Firecracker's Go SDK, called through tests/clients, in a folder of its own."""

import json
import os
import socket
import subprocess

from . import BUILD, TIMEOUT, VMM
from .monitor import Monitor


class SdkError(Exception):
    pass


class GoSdk:
    """Holds one machine. `sdk.PauseVM()` calls the SDK's method of that name."""

    # These reach the guest by its vsock socket, and never touch the API.
    output, vsock, spawn, sh = Monitor.output, Monitor.vsock, Monitor.spawn, Monitor.sh

    def __init__(self, folder, prefix=()):
        self.folder = folder
        (folder / "bin").mkdir()
        (folder / "bin/firecracker").symlink_to(VMM)
        environment = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "FIRECRACKER_GO_SDK_INIT_TIMEOUT_SECONDS": str(TIMEOUT),
            "FIRECRACKER_GO_SDK_REQUEST_TIMEOUT_MILLISECONDS": str(TIMEOUT * 1000),
        }
        ours, theirs = socket.socketpair()
        with ours, theirs, open(folder / "output", "wb") as output:
            ours.settimeout(TIMEOUT)
            self._calls = ours.makefile("rw")
            self._process = subprocess.Popen(
                [*prefix, BUILD / "tests/go-sdk", str(theirs.fileno())],
                cwd=folder,
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def __getattr__(self, name):
        def call(**argument):
            request = json.dumps({"Call": name, "Argument": argument}, default=str)
            print(request, file=self._calls, flush=True)
            answer = json.loads(self._calls.readline())
            if "error" in answer:
                raise SdkError(answer["error"])
            return answer["result"]

        return call

    def close(self):
        print(self.output[-4000:])
        self._process.terminate()  # the SDK passes this on to its monitor, which ends any call
        self._calls.close()
        self._process.wait(TIMEOUT)
