"""A user's repository and a sandbox on it, with a shell on each side."""

import json
import subprocess

from . import BUILD, TIMEOUT
from .wick import Wick

NAME = "s"
WITH_GIT = "builtin:base"
USERS_SETTINGS = "[user]\nname = The User\nemail = user@example.org\n[init]\ndefaultBranch = main\n"


class Pair:
    def __init__(self, wick, top):
        self.wick, self.top, self.folder = wick, top, top / "here"
        self.folder.mkdir(exist_ok=True)
        (top / ".gitconfig").write_text(USERS_SETTINGS)
        self.environment = wick.environment | {"HOME": str(top), "GIT_EDITOR": "true"}
        self.wick.environment = self.environment
        self.messages = ""

    def shell(self, script, folder, environment):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, done
        return done.stdout.strip()

    def user(self, script):
        return self.shell(script, self.folder, self.environment)

    def __call__(self, *arguments):
        """Runs `wick` in the folder. What it says on standard error is then in `messages`."""
        done = self.wick(*arguments, cwd=self.folder)
        self.messages = done.stderr.decode()
        assert done.returncode == 0, self.messages
        return done.stdout.decode()

    def start(self, *options):
        self("create", "--name", NAME, "--workspace=.", *options)
        return self

    def sync(self):
        """For each path or reference, the name that it has arrived under, or else the change."""
        report = json.loads(self("sync", "--json", NAME))
        self.sent = report.get("sent", [])
        return {item["path"]: item.get("saved_as", item["change"]) for item in report["changes"]}


class GuestPair(Pair):
    def __init__(self, wick, top):
        super().__init__(Wick(wick.home), top)
        wick.adopt(WITH_GIT, WITH_GIT, BUILD / "tests/built-in/images")

    def start(self, *options):
        return super().start("--image", WITH_GIT, "--env=GIT_EDITOR", *options)

    def agent(self, script):
        return self.wick.output("exec", NAME, "sh", "-ec", script)


class LocalPair(Pair):
    def __init__(self, top):
        super().__init__(Wick(top / "store", program=BUILD / "tests/local-wick"), top)
        self.environment["ASAN_OPTIONS"] = "detect_leaks=0"  # options last as long as the process

    def agent(self, script):
        root = self.wick.home / "sandboxes" / NAME / "guest"
        return self.shell(script, root / "workspace", self.environment | {"HOME": str(root)})
