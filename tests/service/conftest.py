import contextlib

import flood_harness
import pytest
from e2b import Sandbox
from fleet_harness import ExternalServices, Fleet
from service_harness import HERE, TIMEOUT, Host, Machine, Service, wait_for

MAKE_CERTIFICATE = """
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=DNS:host.wick.internal,IP:127.0.0.1 -keyout key -out roots
    cat roots key >identity"""


def pytest_addoption(parser):
    parser.addoption("--fleet", metavar="FOLDER", help="use a fleet; FOLDER has nomad and weed")


def pytest_configure(config):
    if hasattr(config, "workerinput") or config.option.collectonly:
        return
    options = []
    if config.option.fleet:
        config.external = ExternalServices(config.option.fleet)
        config.add_cleanup(config.external.close)
        options = config.external.host_options
    config.host = Host(config.option.numprocesses or 1, options)
    config.add_cleanup(config.host.close)


def pytest_configure_node(node):
    node.workerinput["slot"] = node.config.host.slots.pop()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Only one worker builds the interpreter's template."""
    for item in items:
        if "interpreter_template" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("interpreter"))


@pytest.fixture(scope="session")
def machine(pytestconfig):
    given = getattr(pytestconfig, "workerinput", None)
    with contextlib.closing(
        Machine(given["slot"] if given else pytestconfig.host.slots[0])
    ) as machine:
        machine.sh(MAKE_CERTIFICATE)
        yield machine


@pytest.fixture(scope="session")
def only_service(machine, pytestconfig):
    service = (
        Fleet(machine, pytestconfig.external) if pytestconfig.option.fleet else Service(machine)
    )
    with contextlib.closing(service):
        service.open()
        yield service


@pytest.fixture
def service(only_service):
    """It has no options, and the sandboxes that the test leaves go afterwards."""
    only_service.machine.sh(": >log")
    yield only_service
    print(only_service.log_tail())
    if not only_service.is_usual:
        only_service.start()
    for name in only_service.ids():
        only_service("DELETE", f"/sandboxes/{name}")

    # Those of other tenants, whose keys may have been revoked.
    machine = only_service.machine
    if left := [name for name, state in machine.sandboxes().items() if state != "snapshot"]:
        machine.sh(f"wick rm {' '.join(left)}")
        only_service.start()  # or it would count them for some seconds more


@pytest.fixture
def create(service):
    made = []

    def create(*arguments, kind=Sandbox, **options):
        options = {"timeout": TIMEOUT, "request_timeout": TIMEOUT, **options}
        made.append((kind.create(*arguments, **options), options.get("api_key")))
        return made[-1][0]

    yield create
    for sandbox, key in made:
        if key and service.link:
            service("DELETE", f"/sandboxes/{sandbox.sandbox_id}", key)


@pytest.fixture
def sandbox(create):
    return create()


@pytest.fixture
def create_on(service, create):
    def create_on(node, template=None, **options):
        for _ in range(100):
            sandbox = create(template, **options)
            if sandbox.sandbox_id.startswith(service.tag(node)):
                return sandbox
            sandbox.kill()
        raise AssertionError(f"no sandbox came to node {node}")

    return create_on


@pytest.fixture
def second_gateway(service):
    gateway = Service(service.machine, service.external.second_gateway_port)
    service.point_clients_here()
    nomad = f"NOMAD_ADDR={service.nomad.url} NOMAD_TOKEN={service.nomad.token}"
    script = f"echo $$; exec env {nomad} {flood_harness.FEW_FILES} "
    script += f"wick gateway --listen {gateway.address} 2>>log"
    with contextlib.closing(gateway):
        gateway.link = service.machine.attach(script).makefile()
        gateway.pid = int(gateway.link.readline())
        assert gateway.url in gateway.link.readline()
        wait_for(lambda: gateway.metric('wick_nodes{state="taking"}') == 2, "the gateway")
        yield gateway


@pytest.fixture(scope="session")
def interpreter_template(only_service):
    only_service.prepare("code-interpreter-v1")


@pytest.fixture(scope="session")
def upstream(machine):
    """The ports of three servers on the machine's loopback, of which the first has TLS."""
    with contextlib.ExitStack() as stack:
        for port, identity in zip(machine.spare_ports, ["identity", "", ""], strict=True):
            script = f"/usr/bin/python3 {HERE}/echo_server.py {port} {identity} 2>&1 &"
            script += " read -r _ || kill $!"
            assert stack.enter_context(machine.attach(script)).recv(10) == b"listening\n"
        yield machine.spare_ports
