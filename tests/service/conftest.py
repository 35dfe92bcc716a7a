import contextlib
import json

import pytest
from e2b import Sandbox
from rig import HERE, PATIENCE, Machine, Service

MAKE_CERTIFICATE = """
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=DNS:host.wick.internal,IP:127.0.0.1 -keyout key -out roots
    cat roots key >identity"""


@pytest.fixture(scope="session")
def machine():
    with contextlib.closing(Machine()) as machine:
        machine.sh(MAKE_CERTIFICATE)
        yield machine


@pytest.fixture(scope="session")
def only_service(machine):
    service = Service(machine)
    service.start()
    # The longest build goes on beside the first tests. `wick mcp` does it, so that they may restart.
    call = {"id": 1, "method": "tools/call", "params": {"name": "snapshot"}}
    service.first_client = machine.attach(f"echo '{json.dumps(call)}' | wick mcp").makefile()
    service.prepare("base")
    yield service
    service.stop()


@pytest.fixture
def service(only_service):
    """It has no options, and what the test leaves of the first tenant's goes afterwards."""
    only_service.machine.sh(": >log")
    yield only_service
    print(only_service.machine.sh("tail -n 30 log"))
    if not only_service.is_usual:
        only_service.start()
    for name in only_service.ids():
        only_service("DELETE", f"/sandboxes/{name}")


@pytest.fixture
def create(service):
    made = []

    def create(*arguments, kind=Sandbox, **options):
        options = {"timeout": PATIENCE, "request_timeout": PATIENCE, **options}
        made.append((kind.create(*arguments, **options), options.get("api_key")))
        return made[-1][0]

    yield create
    for sandbox, key in made:
        if key and service.link:
            service("DELETE", f"/sandboxes/{sandbox.sandbox_id}", key)


@pytest.fixture
def sandbox(create):
    return create()


@pytest.fixture(scope="session")
def interpreter_template(only_service):
    with only_service.first_client as answer:
        assert "Saved as" in answer.read()
    only_service.prepare("code-interpreter-v1")


@pytest.fixture(scope="session")
def upstream(machine):
    """The ports of three servers on the machine's loopback, of which the first has TLS."""
    with contextlib.ExitStack() as stack:
        for port, identity in zip(machine.spare_ports, ["identity", "", ""], strict=True):
            script = f"/usr/bin/python3 {HERE}/web.py {port} {identity} 2>&1 & read -r _ || kill $!"
            assert stack.enter_context(machine.attach(script)).recv(10) == b"listening\n"
        yield machine.spare_ports
