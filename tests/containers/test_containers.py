"""The commands of docs/containers.md, with all their privileges and with fewer."""

import json
import re

import pytest
from harness import wait_for

DEVICE = "--device /dev/kvm"
SECCOMP = "--security-opt seccomp=/usr/share/wick/container/seccomp.json"
APPARMOR = "--security-opt apparmor=wick-container"
NO_CAPABILITIES = "--cap-drop ALL"
GROUPS = {"docker": '--group-add "$(stat -c %g /dev/kvm)"', "podman": "--group-add keep-groups"}


def first_fault(engine, without, instead=""):
    done = engine.host(engine.line("doctor", without, instead))
    assert done.returncode == 1, done
    return " ".join(re.search(r"^FAIL(.*)", done.stdout, re.MULTILINE)[1].split())


def test_the_documented_line_runs_a_guest(engine, host):
    assert host.output(engine.run).startswith("Linux wick 6.12")


def test_the_container_has_no_privilege_but_the_listed_ones(engine, host):
    script = "-c 'cat /proc/self/status /proc/self/attr/apparmor/current'"
    said = host.output(engine.line(script, "--rm", "--rm --entrypoint sh"))
    for line in ("Uid:\t1000\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in said
    assert said.endswith("wick-container (enforce)") == (engine.name == "docker")


def test_without_the_device_or_its_group(engine):
    assert re.match("KVM .*with --device /dev/kvm", first_fault(engine, DEVICE))
    assert re.match("KVM .*Permission denied.* group", first_fault(engine, GROUPS[engine.name]))


def test_docker_without_a_profile(docker):
    fault = first_fault(docker, SECCOMP)
    assert re.match("jail .*: clone: Operation not permitted; a seccomp filter refuses", fault)
    fault = first_fault(docker, APPARMOR)
    assert re.match("jail .*: mount: .*the AppArmor profile 'docker-default' forbids", fault)


def test_podman_can_do_with_its_own_profile(podman, host):
    assert host.output(podman.line("run echo hello", SECCOMP)) == "hello"


def test_root_in_docker_needs_only_setfcap(docker, host):
    root = f"{NO_CAPABILITIES} --user 0 -e WICK_HOME=/tmp/store"
    assert re.match(
        "jail .*lacks the capability CAP_SETFCAP", first_fault(docker, NO_CAPABILITIES, root)
    )
    line = docker.line("run echo as root", NO_CAPABILITIES, f"{root} --cap-add SETFCAP")
    assert host.output(line) == "as root"


def test_root_with_dockers_usual_capabilities(docker, host):
    line = docker.line("run echo as root", NO_CAPABILITIES, "--user 0 -e WICK_HOME=/tmp/store")
    assert host.output(line) == "as root"


def test_the_apparmor_profile_in_docker_allows_no_other_mount(docker, host):
    script = "-c 'unshare -rm mount -t tmpfs tmpfs /mnt'"
    line = docker.line(script, "--rm", "--rm --entrypoint sh")
    assert host(line.replace(APPARMOR, "--security-opt apparmor=unconfined")).returncode == 0
    done = host(line)
    assert done.returncode != 0
    assert done.stderr.startswith("mount: /mnt: "), done.stderr


def test_a_repository_serves_as_a_workspace(engine, host):
    script = """-ec 'mkdir /tmp/w; cd /tmp/w; git init -q; echo a >a; git add a
        git -c user.name=a -c user.email=a@example.com commit -qm a
        wick run --workspace . -- sh -c "echo b >>a" >&2; git status --short'"""
    assert host.output(engine.line(script, "--rm", "--rm --entrypoint sh")) == "M a"


def test_the_self_test_passes(engine, host):
    report = host.output(engine.line("doctor --self-test"))
    print(report)
    assert report.endswith("This host passes the self-test.")


@pytest.fixture
def service(engine, host):
    host.output(engine.line("image import - debian:12 <guest.tar", "--rm", "--rm -i"))
    host.output(engine.build_template)
    host.output(engine.serve)
    yield
    print(host.output(f"{engine.name} logs wick 2>&1; {engine.name} rm -f wick"))


@pytest.mark.usefixtures("service")
def test_the_service_serves_and_its_sandboxes_outlast_a_stop(engine, host):
    def await_service():
        wait_for(lambda: host("curl -f http://127.0.0.1:3000/ready").returncode == 0, "the service")

    await_service()
    call = f"curl -fsS -H 'X-API-Key: {host.output(engine.add_key)}' http://127.0.0.1:3000"
    body = json.dumps({"templateID": "base", "timeout": 3600})
    sandbox = json.loads(host.output(f"{call}/sandboxes -d '{body}'"))["sandboxID"]
    in_sandbox = f"{engine.name} exec wick wick exec {sandbox}"
    host.output(f"{in_sandbox} touch /dev/shm/in-memory")

    host.output(f"{engine.name} stop wick; {engine.name} start wick")
    await_service()
    wait_for(lambda: host(f"{in_sandbox} true").returncode == 0, "the sandbox's resume")
    assert host.output(f"{in_sandbox} ls /dev/shm") == "in-memory"
