"""Docker and Podman, driven by the commands that docs/containers.md gives."""

import subprocess

from harness import TIMEOUT, examples

ENGINES = ["docker", "podman"]
PATH = "PATH=/usr/sbin:/usr/bin"
BASE = "docker.io/library/debian:12-slim"
FIRST_COMMAND = "run -- uname -a"


def documented(engine):
    script = "".join(examples("docs/containers.md")).replace("\\\n", "")
    return [" ".join(line.split()) for line in script.splitlines() if line.startswith(engine)]


class Host:
    """Runs shell commands in the engines' root, as a user who is in the groups docker and kvm."""

    def __init__(self, pid):
        self.as_root = ["nsenter", "-m", "-t", str(pid), "env", "-i", "-C", "/srv", PATH]
        self.as_user = [*self.as_root, "HOME=/home/user", "XDG_RUNTIME_DIR=/run/user/1000"]
        self.as_user += ["STORAGE_DRIVER=overlay"]  # or Podman would copy every layer
        self.as_user += ["setpriv", "--reuid=user", "--regid=user", "--init-groups"]

    def __call__(self, script):
        command = [*self.as_user, "sh", "-ec", script]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=5 * TIMEOUT, check=False
        )

    def output(self, script):
        done = self(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()


class Engine:
    def __init__(self, host, name):
        self.host, self.name = host, name
        build, self.run, self.build_template, self.serve, self.add_key = documented(name)
        host.output(f"{name} image inspect {BASE} || {name} import base.tar {BASE}")
        host.output(build)

    def line(self, command, without="", instead=""):
        """The documented line for another subcommand, and with one part replaced."""
        assert self.run.endswith(FIRST_COMMAND)
        assert without in self.run
        line = self.run.replace(without, instead) if without else self.run
        return line.removesuffix(FIRST_COMMAND) + command
