"""Stores and buckets that earlier releases wrote still open. make_released_store.py adds one."""

import contextlib
import json
import shutil
import subprocess

import pytest
from harness.installed import includes
from harness.released import ARCHIVES, FETCH, PLACE, REVIEWED, SENT, Playback, run_busybox
from harness.service import Client, Fleet, service
from harness.trees import survey
from harness.wick import Sandbox, Wick

pytestmark = [pytest.mark.host_root, pytest.mark.x86_64]


@pytest.fixture(params=sorted(ARCHIVES.glob("x86_64/store-*")), ids=lambda path: path.name)
def facts(request):
    """What the release printed. Files get the present time, since a journal is kept for 30 days."""
    PLACE.mkdir()
    subprocess.run(["tar", "-xmf", request.param, "-C", PLACE], check=True)
    yield json.loads((PLACE / "facts.json").read_text())
    shutil.rmtree(PLACE)


@pytest.fixture
def wick(facts, outside):
    wick = Wick(PLACE / "home", outside.host.prefix)
    wick.environment["SSL_CERT_FILE"] = str(outside.roots)
    yield wick
    wick.remove_sandboxes()


def test_lists_the_audit_trail_and_the_journal(wick, facts):
    for name in ("ls", "image ls", "template ls"):
        assert includes(wick.json(*name.split()), facts[name])
    assert wick.audit() == facts["audit"]
    assert wick.json("audit-limit")["max_mib"] == facts.get("audit-limit", 1024)
    wick.output("undo", PLACE / "work")
    assert survey(PLACE / "work") == SENT


def test_a_sandbox_with_its_layers_review_workspace_usage_counters_and_ca(wick):
    assert "\n-2\n\\ No newline at end of file\n+3\n" in wick.output("diff", "kept")
    wick.output("apply", "kept")
    assert survey(PLACE / "work") == REVIEWED

    kept = Sandbox(wick, "kept")
    had_job_file = any(kept.folder.glob("job.*"))
    kept("resume")
    done = run_busybox(kept, f"cat /srv/file /age; echo $A; printf 5 >edited; {FETCH}; {FETCH}")
    assert done.stdout == b"from the image\nfirst\nsecond\nvariable\nok\n"
    assert b" 429 " in done.stderr  # since the release made the first of two requests
    kept("sync")
    assert survey(PLACE / "work") == REVIEWED | {"edited": "5"}
    assert b"memory.0 is missing" in wick("fork", "--name=fork", "saved").stderr
    assert run_busybox(Sandbox(wick, "fork"), "cat /age").stdout == b"first\n"
    if had_job_file:
        kept("rm")
        (end,) = wick.audit("--event=exit", "--label=job=left", "kept")
        assert end["exit_status"] == 137


def test_an_image_a_template_and_what_an_agent_said(wick):
    fresh = wick.create("--image=my/image:1", "--memory=64", "--disk=128")
    assert run_busybox(fresh, "cat file; echo $A; id -g").stdout == b"from the image\nvariable\n8\n"

    sandbox = wick.create("--template=mine")
    assert sandbox.sh("cat /setup /dev/shm/started; echo $B") == "set up\nstarted\nvariable"
    agent = Playback(sandbox.folder, (PLACE / "agent/exec").read_bytes())
    done = wick("exec", sandbox.id, "anything")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"output\n", b"error\n")
    agent.output = (PLACE / "agent/ps").read_bytes()
    (job,) = wick.json("ps", sandbox.id)
    assert (job["exit_status"], job["command"][1:3]) == (7, ["sh", "-c"])


def check_tenant(wick, outside, key, handle):
    api = Client(outside.host, key)
    assert json.loads(wick.output("quota", "acme"))["max_sandboxes"] == 7
    api.act("connect", handle)
    assert api("GET", f"/sandboxes/{handle['sandboxID']}")["metadata"] == {"a": "b"}
    assert api.read(handle, "/mark") == "disk"
    assert json.loads(api.inside(handle, "GET", "/envs"))["C"] == "variable"
    run_busybox(Sandbox(wick, handle["sandboxID"]), FETCH).check_returncode()
    assert outside.requests[-1].headers["Token"] == "the value"
    api("DELETE", f"/sandboxes/{handle['sandboxID']}")


def test_the_services_database(wick, facts, outside):
    with service(wick, "--allow=api.test"):
        check_tenant(wick, outside, **facts["service"])
    assert wick.json("usage", "acme")[0]["sandboxes_created"] == 1


def test_a_nodes_store_and_the_bucket(wick, facts, outside):
    fleet, bucket = Fleet(outside.host), PLACE / "bucket"
    for path in filter(lambda path: path.is_file(), bucket.rglob("*")):
        fleet.bucket.objects[str(path.relative_to(bucket))] = path.read_bytes()
    fleet.join(wick, PLACE / "master-key")
    with contextlib.closing(fleet):
        wick.environment["WICK_HOME"] = str(PLACE / "node")
        with fleet.running(wick):
            assert list(Client(outside.host, facts["fleet"]["key"]).states().values()) == ["paused"]
        wick.output("sweep", "--all")
        wick.environment["WICK_HOME"] = str(PLACE / "empty")
        with fleet.running(wick, "--allow=api.test", "--offer-template=plain"):
            check_tenant(wick, outside, **facts["fleet"])
        assert [item["name"] for item in wick.json("template", "ls")] == ["plain"]
    wick.environment["WICK_HOME"] = str(wick.home)
