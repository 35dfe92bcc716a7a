import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import PATIENCE, WICK
from harness.monitor import Monitor
from harness.network import Network


@contextlib.contextmanager
def short_folder():
    """pytest's own folders are too deep for the path of a socket."""
    folder = Path(tempfile.mkdtemp())
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextlib.contextmanager
def monitors():
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            vm = Monitor(stack.enter_context(short_folder()), arguments, **options)
            stack.callback(lambda: print(vm.output[-2000:]))
            stack.callback(vm.kill)
            return vm

        yield start


@pytest.fixture
def new_monitor():
    with monitors() as start:
        yield start


@pytest.fixture
def vm(new_monitor):
    """A monitor that has been told nothing yet."""
    return new_monitor()


@pytest.fixture(scope="session")
def snapshot():
    """A booted guest with an echo server on port 7, and a file that is only in its RAM."""
    with monitors() as start:
        vm = start().configure().start()
        vm.sh("probe listen 7; seq 100000 >/dev/shm/saved")
        saved = vm.save()
        vm.kill()
        yield saved


@pytest.fixture
def guest(new_monitor, snapshot):
    return new_monitor().load(snapshot)


@pytest.fixture
def network():
    with contextlib.closing(Network()) as network:
        yield network


class Wick:
    def __init__(self, home):
        self.home = home
        self.environment = {**os.environ, "WICK_HOME": str(home)}

    def start(self, *arguments, prefix=(), program=WICK, **popen):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [*prefix, program, *arguments]
        return subprocess.Popen(command, **{"env": self.environment, **pipes, **popen})

    def __call__(self, *arguments, input=b"", **options):
        with self.start(*arguments, **options) as process:
            try:
                output = process.communicate(input, PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def sh(self, script, *options, input=b""):
        done = self("run", *options, "--", "sh", "-c", script, input=input)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()


@pytest.fixture(scope="session")
def wick():
    """The wick command, with a store that already holds its template."""
    with short_folder() as home:
        wick = Wick(home)
        wick.sh("true")
        yield wick


@pytest.fixture
def new_wick(tmp_path):
    """The same with an empty store, on a path that is too long for a socket's address."""
    return Wick(tmp_path / ("a folder, with spaces " * 5) / "home")


@pytest.fixture
def in_namespace():
    """A command prefix that first runs a script in a mount namespace of its own."""
    return lambda script: ["unshare", "-rm", "sh", "-ec", f'{script}\nexec "$@"', "-"]
