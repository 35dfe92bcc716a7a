"""docs/recipes.md, as it is written."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, TIMEOUT, examples, receive_all, wait_for
from harness.oci import Layout, entry, folder, symlink, tar
from harness.outside import FAR, new_secret
from harness.trees import plant, survey
from test_network_clients import TRUST, publish_packages
from test_workspace import git

BEGIN_DAY, END_DAY, EVALUATION, DOCKER = examples("docs/recipes.md")

AGENT = """#!/bin/sh -e
curl -fsS -H "X-Key: $API_KEY" -d "$1" https://api.example.com/
python3 -m pip install -q --retries 0 --target /opt/lib -i https://pypi.org/files/simple tiny
export PYTHONPATH=/opt/lib
python3 -B -m unittest 2>/dev/null && exit 1
echo "ANSWER = 42" >answer.py
python3 -B -m unittest
python3 -m http.server --bind 127.0.0.1 8000 2>/dev/null &
until curl -fs localhost:8000 >/dev/null; do sleep 1; done
echo "Your message?"
read -r message
git -c user.name=agent -c user.email=agent@example.org commit -qam "$message"
"""
TEST = """import tiny, answer, unittest
class Test(unittest.TestCase):
    def test(self):
        self.assertEqual(answer.ANSWER, 42)
"""
TRIAL = """#!/bin/sh
test ! -e answer && test ! -e /mark && touch /mark || exit 99
echo $(($1 * $1)) >answer
echo "trial $1"
case $1 in
*3) exit 125 ;;
*7) kill -KILL $$ ;;
esac
"""


def follow(wick, recipe, cwd, patience=10):
    environment = {**wick.environment, "PATH": f"{BUILD}:{os.environ['PATH']}"}
    command = [*wick.prefix, "env", "-C", cwd, "sh", "-ec", recipe]
    options = {"stdin": subprocess.DEVNULL, "timeout": patience * TIMEOUT, "text": True}
    return subprocess.check_output(command, env=environment, **options)


@pytest.mark.parametrize("count", [10, pytest.param(300, marks=pytest.mark.soak)])
def test_an_evaluation(wick, here, count):
    plant(here, {"tasks.txt": "".join(f"{n}\n" for n in range(count)), "suite/trial": TRIAL})
    (here / "suite/trial").chmod(0o755)
    before = set(wick.files())
    assert follow(wick, EVALUATION, here, count / 10 + 2) == ""
    for n in range(count):
        found = survey(here / f"results/{n}")
        result = json.loads(found.pop("result.json"))
        assert found == {"stdout": f"trial {n}\n", "stderr": "", "files/answer": f"{n * n}\n"}
        expected = {3: ("exited", 125), 7: ("signal", 137)}.get(n % 10, ("exited", 0))
        assert (result["reason"], result["exit_status"]) == expected
    assert wick.audit("--label=task=7", "--event=exit")[-1]["exit_status"] == 137
    wait_for(lambda: not wick.processes(), "the keepers' end")
    assert (set(wick.files()) <= before, os.listdir(here / "suite")) == (True, ["trial"])


def test_an_evaluation_names_the_trials_that_wick_failed(wick, here):
    """Of one the result is an error, since there is no suite, and the other can have none."""
    plant(here, {"tasks.txt": "1\n2\n", "results/2": ""})
    assert follow(wick, EVALUATION, here) == "No verdict on 1\nNo verdict on 2\n"
    assert json.loads((here / "results/1/result.json").read_text())["reason"] == "error"


@pytest.mark.soak
def test_a_coding_agents_day(online, outside, here):
    online.adopt("clients", "dev")
    online.environment["API_KEY"] = key = new_secret()
    online.patience = 5 * TIMEOUT
    outside.names.update({"api.example.com": [FAR], "pypi.org": [FAR]})
    shutil.rmtree(outside.folder / "files", ignore_errors=True)
    publish_packages(outside.folder / "files")
    plant(here, {"answer.py": "ANSWER = 0\n", "test_answer.py": TEST})
    for command in ("init -b main", "add .", "commit -m first"):
        git(here, *command.split())

    # The image lacks the agent, and the roots of the test's internet.
    create, start = BEGIN_DAY.split("\nwick exec")
    follow(online, create, here)
    install = "cat >/usr/bin/agent; chmod +x /usr/bin/agent"
    online.output("exec", "day", "sh", "-c", install, input=AGENT.encode())
    online.output("exec", "day", "sh", "-c", TRUST, input=outside.roots.read_bytes())
    follow(online, f"wick exec{start}", here)
    with online.start("logs", "-f", "day") as log:
        assert b"Your message?\n" in log.stdout, log.stderr.read()
        log.kill()
    assert outside.requests[0].headers["X-Key"] == key

    online.output("pause", "day")
    git(here, "commit", "--allow-empty", "-m", "meanwhile")
    online.output("resume", "day")
    with outside.host.connect("127.0.0.1", 8000) as browser:
        browser.sendall(b"GET /answer.py HTTP/1.0\r\n\r\n")
        assert receive_all(browser).endswith(b"ANSWER = 42\n")
    online.output("attach", "day", input=b"Answer\n")
    follow(online, END_DAY, here)
    assert git(here, "log", "--format=%s", "wick-day/main").split() == ["Answer", "first"]
    git(here, "merge", "wick-day/main")
    assert ((here / "answer.py").read_text(), online.json("ls")) == ("ANSWER = 42\n", [])


@pytest.fixture
def registry(outside, tmp_path):
    """Debian's own, far away on port 5000, with BusyBox as "app"."""
    files = [folder("bin"), entry("bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755)]
    files += [symlink(f"bin/{name}", "busybox") for name in ("sh", "wget", "cat", "httpd")]
    layout = Layout(tmp_path / "layout")
    source = layout.tag(layout.image(tar(*files), Env=["PATH=/bin"]))
    keys = {"certificate": outside.roots, "key": outside.folder / "roots.key"}
    storage = {"filesystem": {"rootdirectory": tmp_path / "registry"}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": ":5000", "tls": keys}}
    (tmp_path / "config").write_text(json.dumps(config, default=str))
    command = [*outside.far.prefix, BUILD / "tests/docker-registry", "serve", tmp_path / "config"]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("w"))
        server = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(server.kill)
        wait_for(lambda: "listening on" in (tmp_path / "log").read_text(), "the registry")
        push = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false", source]
        subprocess.run([*outside.host.prefix, *push, f"docker://{FAR}:5000/app"], check=True)
        outside.names["registry.example.com"] = [FAR]
        yield "registry.example.com:5000"


@pytest.mark.soak
def test_docker_pulls_builds_and_runs_under_the_sandboxs_rules(online, outside, registry, here):
    online.adopt("docker", "docker")
    online.patience = 5 * TIMEOUT
    *start, pull = DOCKER.replace("registry.example.com", registry).splitlines()
    follow(online, "\n".join(start), here)

    def inside(script, **options):
        return online("exec", "builder", "sh", "-ec", script, **options)

    def succeed(script, **options):
        done = inside(script, **options)
        assert done.returncode == 0, done
        return done.stdout.decode()

    trust = f"mkdir -p /etc/docker/certs.d/{registry}; cat >/etc/docker/certs.d/{registry}/ca.crt"
    succeed(trust, input=outside.roots.read_bytes())
    follow(online, pull, here)
    online.output("allow", "builder", "files.test:80")
    steps = f"FROM {registry}/app\nRUN wget -q -O /fetched http://files.test/\n"
    succeed("docker build -q -t built -", input=steps.encode())

    done = inside(f"docker run built sh -c 'cat /fetched; wget other.test || wget {FAR}'")
    assert (done.returncode, done.stdout) == (1, b"ok\n"), done
    assert b"--allow other.test" in done.stderr
    assert f"--allow {FAR}".encode() in done.stderr
    assert {request.headers["Host"] for request in outside.requests} == {"files.test"}
    assert "other.test" not in outside.queries

    # What stays within the sandbox needs no rule.
    succeed("docker run -d -p 8080:80 built httpd -f -h /")
    both = "wget -qO- 172.17.0.2/fetched && wget -qO- 172.17.0.1:8080/fetched"
    assert succeed(f"docker run built sh -c '{both}'") == "ok\nok\n"
