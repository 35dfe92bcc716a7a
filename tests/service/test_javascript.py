import os
import subprocess

from harness import BUILD
from service_harness import HERE, TIMEOUT


def run(*arguments):
    variables = os.environ | {"NODE_PATH": str(BUILD / "venv/sdk/node_modules")}
    command = ["node", HERE / "client.cjs", *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.stdout == "done\n", done.stderr


def test_commands_files_and_the_life_cycle(service):
    run("sandbox")


def test_network_rules_and_guest_ports(service, upstream):
    service.start("--allow", "host.wick.internal")
    run("network", str(upstream[0]))


def test_a_template_build(service):
    run("template")


def test_the_interpreter(service, interpreter_template):
    run("interpreter")
