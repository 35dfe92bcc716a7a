"""Debian's own curl, git, pip, npm, apt, Python and Node, unmodified, in a sandbox."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

import pytest
from harness import TIMEOUT
from harness.outside import new_secret

pytestmark = pytest.mark.soak
GIT = "git -c user.name=test -c user.email=test@example.invalid"
TRUST = "cat >>/etc/ssl/certs/ca-certificates.crt"

# Answers each line of a FIFO with the status of a request for it.
WARM = """python3 -c '
import os, requests, urllib.request
os.mkfifo("/ask"); os.mkfifo("/answer")
while True:
    url, headers = open("/ask").read().strip(), {"X-Key": os.environ["KEY"]}
    plain = urllib.request.urlopen(urllib.request.Request(url, headers=headers))
    print(plain.status, requests.get(url, headers=headers).status_code, file=open("/answer", "w"))
'"""


@pytest.fixture
def debian(online):
    online.adopt("clients", "clients")
    online.patience = 3 * TIMEOUT
    return online


@pytest.fixture
def repository(outside):
    script = f"""rm -rf git; git init -qb main git/work; cd git/work; echo cloned >file
        git add file; {GIT} commit -qm first; git clone -q --bare . ../repo"""
    subprocess.run(["sh", "-ec", script], cwd=outside.folder, check=True)
    return outside.folder / "git/repo"


def publish_packages(files):
    (files / "simple/tiny").mkdir(parents=True)
    wheel = "tiny-1-py3-none-any.whl"
    (files / "simple/tiny/index.html").write_text(f'<a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(files / "simple/tiny" / wheel, "w") as archive:
        archive.writestr("tiny.py", "print('installed')")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")

    about = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(files / "tiny.tgz", "w:gz") as archive:
        (member := tarfile.TarInfo("package/package.json")).size = len(json.dumps(about))
        archive.addfile(member, io.BytesIO(json.dumps(about).encode()))
    version = {**about, "dist": {"tarball": "https://files.test/files/tiny.tgz"}}
    (files / "tiny").write_text(json.dumps({"name": "tiny", "versions": {"1.0.0": version}}))

    (files / "tiny.deb").write_bytes(b"deb")
    (files / "Packages").write_text(
        "Package: tiny\nVersion: 1\nArchitecture: all\nFilename: ./tiny.deb\nSize: 3\n"
        f"SHA256: {hashlib.sha256(b'deb').hexdigest()}\n"
    )


def test_they_work_for_a_listed_name_and_fail_for_another(debian, outside, repository):
    publish_packages(outside.folder / "files")
    sandbox = debian.create("--image=clients", "--memory=512", "--allow=files.test:80,443")
    sandbox.sh(TRUST, input=outside.roots.read_bytes())
    pip = (
        "python3 -m pip install -q --retries 0 --target . --index-url https://$0/files/simple tiny"
    )
    npm = "npm install --cafile=$SSL_CERT_FILE --fetch-retries=0 --no-audit --registry https://$0/files"
    apt = "echo deb [trusted=yes] http://$0/files ./ >/etc/apt/sources.list; apt-get -qq update"
    for command, output in [
        ("curl -fsS https://$0/", "ok"),
        ("git clone -q https://$0/git/repo && cat repo/file", "cloned"),
        (f"{pip} && python3 -m tiny", "installed"),
        (f"{npm} tiny >&2 && ls node_modules", "tiny"),
        (f"{apt} && apt-get -qq download tiny && cat tiny*.deb", "deb"),
    ]:
        script = ["exec", sandbox.id, "sh", "-c", f"cd $(mktemp -d); {command}"]
        done = debian(*script, "other.test")
        assert (done.returncode != 0, b"--allow other.test" in done.stderr) == (True, True), done
        assert debian.output(*script, "files.test") == output
    assert {*outside.queries} == {"files.test"}


def test_a_secret_reaches_its_server_and_leaves_no_trace(debian, outside, repository):
    debian.environment["KEY"] = secret = new_secret()
    secrets = ["--secret=KEY@api.test", "--secret=KEY@git.test"]
    warm = ["--image=clients", "--memory=512", f"--start={WARM}", "--ready=test -p /answer"]
    debian.output("template", "build", "warm", *warm, *secrets)
    sandbox = debian.create(
        "--template=warm", *secrets, "--allow=other.test", "--audit-bytes=99999"
    )

    def received(header):
        values = [request.headers[header] for request in outside.requests]
        outside.forget()
        return values

    assert sandbox.sh("echo https://api.test/echo >/ask; cat /answer") == "200 200"
    assert received("X-Key") == [secret] * 2
    node = (
        "fetch('https://api.test/', {headers: {k: process.env.KEY}}).then(r => console.log(r.ok))"
    )
    assert sandbox.sh(f'node -e "{node}"') == "true"
    assert received("k") == [secret]
    curl = 'curl -fsS -H "X-Key: $KEY" -u "me:$KEY" '
    assert "*" * len(secret) in sandbox.sh(curl + "https://api.test/echo | tee /echoed")
    assert received("X-Key") == [secret]

    streamed = sandbox.start(curl + "-N https://api.test/stream")
    outside.go_on.release()
    assert streamed.communicate(timeout=TIMEOUT)[0] == b"second\n"
    outside.forget()

    sandbox.sh(TRUST, input=outside.roots.read_bytes())
    sandbox.sh(curl + "--location-trusted 'https://api.test/redirect?to=https://other.test/'")
    assert received("X-Key") == [secret, "wick-secret-KEY-placeholder"]

    sandbox.sh(f"""git clone -q https://me:$KEY@git.test/git/repo && cd repo &&
        {GIT} commit -q --allow-empty -m pushed && git push -q""")
    credentials = base64.b64encode(f"me:{secret}".encode()).decode()
    assert received("Authorization")[-1] == f"Basic {credentials}"
    assert b"pushed" in subprocess.check_output(["git", "-C", repository, "log"])

    sandbox("pause")
    places = [sandbox.folder, debian.home / "templates/warm", debian.home / "audit"]
    assert not debian.traces_of(secret, credentials, under=places)
    found = {path.name.split(".")[0] for path in debian.traces_of("wick-secret-KEY", under=places)}
    assert found >= {"memory", "layer"}, "the search would find it"
    key = (sandbox.folder / "authority").read_text().splitlines()[-3]
    assert {path.name for path in debian.traces_of(key, under=places)} == {"authority"}
