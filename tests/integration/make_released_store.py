"""Has a build fill stores and a bucket, for test_released_store.py. Run it whenever a format gains
a version, with the number of the release that will have it:

tools/kvm-host --rw tests/integration/released -- \
    python3 -B tests/integration/make_released_store.py build 0.2.0

No guest's memory is kept. `make test-upgrade` covers that.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ARCH, oci, wait_for
from harness.installed import Installed
from harness.outside import Outside
from harness.released import ARCHIVES, BUSYBOX, FETCH, PLACE, SENT, run_busybox
from harness.service import Client, Fleet, service
from harness.trees import plant

SIZE = ["--memory=64", "--disk=128"]
OPTIONS = ["--offer-template=plain", "--allow=api.test"]


def import_image(wick, folder):
    layer = oci.tar(
        oci.entry("srv/file", b"from the image\n"),
        oci.entry("etc/passwd", b"root:x:0:0::/:\n"),
        oci.entry("etc/ssl/certs/ca-certificates.crt"),  # or the guest is given the host's
    )
    layout = oci.Layout(folder)
    settings = {"Env": ["A=variable"], "WorkingDir": "/srv", "User": "0:8"}
    settings |= {"Entrypoint": ["entry"], "Cmd": ["command"]}
    wick.output("image", "import", layout.tag(layout.image(layer, **settings)), "my/image:1")


def record_agent(sandbox, name, *arguments):
    """Keeps what the agent says to a command, after the monitor's own line."""
    vsock, real, said = (sandbox.folder / name for name in ("vsock", "real", "said"))
    vsock.rename(real)
    with subprocess.Popen(["socat", "-R", said, f"UNIX-LISTEN:{vsock}", f"UNIX:{real}"]):
        wait_for(vsock.exists, "the relay")
        sandbox.wick(*arguments)
    real.rename(vsock)
    (PLACE / "agent" / name).write_bytes(said.read_bytes().split(b"\n", 1)[1])
    said.unlink()


def fill_sandbox(wick):
    options = ["--image=my/image:1", "--label=a=b", "--allow=api.test count=2 inspect", *SIZE]
    sandbox = wick.create("--name=kept", f"--workspace={plant(PLACE / 'work', SENT)}", *options)
    script = f"printf 1 >edited; rm gone; printf 2 >added; echo first >/age; {FETCH}"
    run_busybox(sandbox, script).check_returncode()
    sandbox("sync")
    sandbox("snapshot", "--name=saved")
    script = "printf 3 >added; printf 4 >deep/new; echo second >>/age"
    run_busybox(sandbox, script).check_returncode()
    sandbox("sync", "--review")

    (PLACE / "agent").mkdir()
    shell = [sandbox.id, BUSYBOX, "sh", "-c", "echo output; echo error >&2; exit 7"]
    record_agent(sandbox, "exec", "exec", *shell)
    wick.output("exec", "-d", *shell)
    wick("logs", "-f", sandbox.id)
    record_agent(sandbox, "ps", "ps", sandbox.id)
    wick.output("exec", "-d", "--label=job=left", sandbox.id, BUSYBOX, "sleep", "1000")
    sandbox("pause")


def fill_tenant(wick, outside, running):
    """Returns its key, and its sandbox's handle."""
    api = Client(outside.host, wick.output("key", "add", "acme"))
    wick.output("quota", "acme", "--max-sandboxes=7")
    with running:
        api("POST", "/secrets", name="token", value="the value")
        rules = {"api.test": [{"transform": {"headers": {"Token": "${e2b.secrets.token}"}}}]}
        handle = api.create(
            "plain", envVars={"C": "variable"}, metadata={"a": "b"}, network={"rules": rules}
        )
        api.write(handle, "/mark", "disk")
        api.act("pause", handle, memory=False)
    return {"key": api.key, "handle": handle}


def drop_snapshots_of_templates():
    for snapshot in PLACE.glob("*/templates/*/*cpu-*"):
        shutil.rmtree(snapshot)


def fill_bucket(wick, outside):
    fleet = Fleet(outside.host)
    (PLACE / "master-key").write_text("0" * 32)
    fleet.join(wick, PLACE / "master-key")
    wick.output("template", "push", "plain")
    wick.environment["WICK_HOME"] = str(PLACE / "node")
    tenant = fill_tenant(wick, outside, fleet.running(wick, *OPTIONS))
    for key, content in fleet.bucket.objects.items():
        (PLACE / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
        (PLACE / "bucket" / key).write_bytes(content)
    return tenant


def fill(wick, outside):
    import_image(wick, outside.folder / "layout")
    fill_sandbox(wick)
    recipe = ["--setup=echo set up >/setup", "--start=echo started >/dev/shm/started"]
    recipe += ["--ready=test -s /dev/shm/started", "--env=B=variable"]
    wick.output("template", "build", "mine", *recipe, *SIZE)
    wick.output("template", "build", "plain", "--image=my/image:1", *SIZE)
    facts = {"service": fill_tenant(wick, outside, service(wick, *OPTIONS))}
    for name in ("ls", "image ls", "template ls"):
        facts[name] = wick.json(*name.split())
        for item in facts[name]:
            item.pop("bytes", None)  # which depends on the file system
    if wick("audit-limit", "512").returncode == 0:  # since 0.2.0
        facts["audit-limit"] = 512
    facts["audit"] = wick.audit()
    drop_snapshots_of_templates()
    facts["fleet"] = fill_bucket(wick, outside)
    drop_snapshots_of_templates()
    (PLACE / "facts.json").write_text(json.dumps(facts))


def main(build, release):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Outside(Path(folder))) as net:
        wick = Installed(PLACE / "home", Path(folder) / "wick", Path(build), net.host.prefix)
        wick.environment["SSL_CERT_FILE"] = str(net.roots)
        fill(wick, net)
    options = ["--sparse", "--numeric-owner", "--exclude=memory*", "--exclude=tmp", "-C", PLACE]
    archive = ARCHIVES / ARCH / f"store-{release}.tar.xz"
    subprocess.run(["tar", "-cJf", archive, *options, "."], check=True)


main(*sys.argv[1:])
