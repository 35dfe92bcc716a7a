"""--emulate, from a copy of the build that is away from the checkout."""

import contextlib
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import termios
import urllib.request

import pytest
from harness import ARCH, BUILD, receive_all
from harness.oci import Layout, entry, folder, tar
from harness.outside import Outside, new_secret
from harness.trees import plant, survey
from harness.wick import Wick, install_copy
from test_terminal import read_until
from test_tools import free_port

TIMEOUT = 600


class Installed(Wick):
    def __init__(self, place):
        super().__init__(place / "a home, with a comma")
        self.program, self.patience = install_copy(place / "installed"), TIMEOUT
        shutil.copytree(BUILD / "emulator", place / "installed/emulator")
        for name in ("wick-import", "wick-service"):
            shutil.copy2(BUILD / name, place / "installed")
        kept = ("HOME", "WICK_CACHE", "XDG_CACHE_HOME")
        self.environment |= {name: os.environ[name] for name in kept if name in os.environ}

    def start(self, *arguments, **popen):
        return super().start(*arguments, program=self.program, **popen)


@pytest.fixture
def wick(tmp_path):
    subprocess.run([BUILD / "emulator/install-packages", "emulator", f"qemu-{ARCH}"], check=True)
    return Installed(tmp_path)


def test_a_run_has_its_image_workspace_input_and_signals(wick, tmp_path):
    layout = Layout(tmp_path / "layout")
    with open("/bin/busybox", "rb") as busybox:
        files = tar(folder("bin"), entry("bin/sh", busybox.read(), mode=0o755))
    wick.output("image", "import", layout.tag(layout.image(files)), "own")
    here = plant(tmp_path / "here", {"edited": "0", "gone": "0"})
    wick.environment["WORD"] = "two\nlines"
    wick.prefix = ["env", "--default-signal"]  # a shell's background job inherits SIGINT as ignored
    script = """trap 'rm gone; exit 7' INT; cat >edited; printf %s "$WORD" >new; echo read
        while :; do sleep 1; done"""
    options = ["--emulate", "--image=own", "--workspace=.", "-eWORD", "--result", tmp_path / "r"]
    with wick.start("run", *options, "sh", "-c", script, cwd=here, process_group=0) as process:
        process.stdin.write(b"input")
        process.stdin.close()
        assert process.stdout.readline() == b"read\n", process.stderr.read()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(TIMEOUT) == 7
        assert b"many times slower" in process.stderr.readline()
        assert b"waiting" not in process.stderr.read()
    assert survey(here) == {"edited": "input", "new": "two\nlines"}
    assert json.loads((tmp_path / "r").read_text())["exit_status"] == 7
    assert wick.audit("--event=exit")[0]["exit_status"] == 7
    wick.output("undo", here)
    assert survey(here) == {"edited": "0", "gone": "0"}


def test_what_it_cannot_do_is_refused_at_once(wick, tmp_path):
    for arguments, message in [
        (["run", "--publish=0:80", "true"], "needs 127.0.0.1 and a port other than 0"),
        (["serve", "--listen=0.0.0.0:3000"], "--listen needs 127.0.0.1"),
        (["run", "--result=/dev/fd/3", "true"], "cannot write to '/dev/fd/3'"),
        (["run", "--workspace=/nowhere", "true"], "No such file"),
    ]:
        assert message in wick.refusal(arguments[0], "--emulate", *arguments[1:])

    plant(tmp_path, {"bin/dpkg-query": "#!/bin/sh\n", "bin/apt-get": "#!/bin/sh\nexit 9"})
    for path in (tmp_path / "bin").iterdir():
        path.chmod(0o755)
    wick.environment["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    done = wick("run", "--emulate", "true")
    assert (done.returncode, b"must be installed; as root, run: " in done.stderr) == (125, True)


@pytest.mark.soak
def test_a_terminal_and_a_published_port_that_answers_late(wick):
    port, (ours, theirs) = free_port(), pty.openpty()
    before = termios.tcgetattr(theirs)
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with contextlib.ExitStack() as stack:
        options = ["--emulate", "-it", f"--publish={port}:80"]
        process = stack.enter_context(wick.start("run", *options, "sh", **streams))
        stack.callback(process.terminate)
        read_until(ours, b"# ", TIMEOUT)
        os.write(ours, b"nc -ll -p 80 -e sh -c 'count=$(wc -c); sleep 3; echo $count' &\r")
        os.write(ours, b"until netstat -lt | grep -q LISTEN; do :; done; sh -c 'stty size; cat'\r")
        read_until(ours, b"24 80", TIMEOUT)
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as caller:
            caller.sendall(b"abc")
            caller.shutdown(socket.SHUT_WR)
            assert receive_all(caller) == b"3\n"
        os.write(ours, b"\3")
        read_until(ours, b"# ", TIMEOUT)
        os.write(ours, b"exit $?\r")
        assert process.wait(TIMEOUT) == 130
    assert termios.tcgetattr(theirs) == before


@pytest.mark.soak
def test_rules_and_secrets_hold_and_the_store_lasts(wick, tmp_path):
    here = plant(tmp_path / "here", {"file": "0"})
    with contextlib.closing(Outside(plant(tmp_path / "outside", {"./": ""}))) as outside:
        wick.prefix = outside.host.prefix
        wick.environment["SSL_CERT_FILE"] = str(outside.roots)
        wick.environment["KEY"] = key = new_secret()
        options = ["--emulate", "--workspace=.", "--review", "--secret=KEY@api.test"]
        script = 'wget -qO file --header "Key: $KEY" https://api.test/ && ! wget other.test'
        wick.output("run", *options, "sh", "-c", script, cwd=here)
        assert [request.headers["Key"] for request in outside.requests] == [key]
        assert survey(here) == {"file": "0"}
        done = wick("emulate", "! touch ../lost && wick apply && wick run --timings true", cwd=here)
    assert (done.returncode, b"boot" in done.stderr, survey(here)) == (0, False, {"file": "ok\n"})


@pytest.mark.soak
def test_the_service_and_its_sandboxes_outlast_a_restart(wick):
    wick.output("emulate", "wick template build small", cwd=wick.program.parent)
    wick.environment["WICK_API_KEY"] = key = "e2b_" + os.urandom(20).hex()
    address = f"127.0.0.1:{free_port()}"

    def call(path, body=None):
        headers = {"X-API-Key": key, "Content-Type": "application/json"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"http://{address}{path}", data, headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=TIMEOUT) as reply:
            return json.load(reply)

    @contextlib.contextmanager
    def service():
        options = ["--emulate", "--listen", address, "--offer-template=small"]
        with wick.start("serve", *options) as process:
            try:
                assert address.encode() in process.stdout.readline(), process.stderr.read()
                yield
            finally:
                process.terminate()
            assert process.wait(TIMEOUT) == 0

    with service():
        made = call("/sandboxes", {"templateID": "small", "timeout": 3000})["sandboxID"]
    with service():
        assert call(f"/sandboxes/{made}/connect", {"timeout": 60})["sandboxID"] == made
