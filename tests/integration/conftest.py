import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from harness.monitor import Monitor
from harness.network import Network
from harness.outside import Outside
from harness.pair import GuestPair, LocalPair
from harness.wick import Wick

pytest_plugins = ["harness.markers"]


@contextlib.contextmanager
def short_folder(parent=None):
    """pytest's own folders are too deep for the path of a socket."""
    folder = Path(tempfile.mkdtemp(dir=parent))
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
    wick = Wick(tmp_path / ("a folder, with spaces " * 5) / "home")
    yield wick
    wick.remove_sandboxes()


@pytest.fixture
def create(wick):
    """Makes a sandbox in the shared store. All that the test made go with it."""
    yield wick.create
    wick.remove_sandboxes()


@pytest.fixture
def sandbox(create):
    return create()


@pytest.fixture(scope="session")
def internet():
    with short_folder() as folder, contextlib.closing(Outside(folder)) as outside:
        yield outside


@pytest.fixture
def outside(internet):
    internet.forget()
    return internet


@pytest.fixture
def online(wick, create, outside):
    """The wick command with the shared store, on the host of that internet."""
    online = Wick(wick.home, outside.host.prefix)
    online.environment["SSL_CERT_FILE"] = str(outside.roots)
    return online


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def local_pair():
    with short_folder("/dev/shm") as top:  # where a sync waits for no other program's writes
        yield LocalPair(top)


@pytest.fixture
def guest_pair(wick, create, tmp_path):
    return GuestPair(wick, tmp_path)


@pytest.fixture(
    params=[
        pytest.param("local_pair", marks=pytest.mark.local),
        pytest.param("guest_pair", marks=[pytest.mark.soak, pytest.mark.x86_64]),
    ]
)
def pair(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def in_namespace():
    """A command prefix that first runs a script in a mount namespace of its own."""
    return lambda script: ["unshare", "-rm", "sh", "-ec", f'{script}\nexec "$@"', "-"]
