"""The wick command, with a store of its own."""

import json
import os
import subprocess

from . import PATIENCE, WICK


class Wick:
    def __init__(self, home):
        self.home = home
        # Without the user's proxies and registry credentials.
        self.environment = {"PATH": os.environ["PATH"], "WICK_HOME": str(home)}

    def start(self, *arguments, prefix=(), program=WICK, **popen):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [*prefix, program, *arguments]
        return subprocess.Popen(command, **{"env": self.environment, **pipes, **popen})

    def __call__(self, *arguments, input=b"", **options):
        with self.start(*arguments, **options) as process:
            try:
                output = process.communicate(input, PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def output(self, *arguments, **options):
        done = self(*arguments, **options)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def sh(self, script, *options, input=b""):
        return self.output("run", *options, "--", "sh", "-c", script, input=input)

    def json(self, *arguments):
        return json.loads(self.output(*arguments, "--json"))

    def files(self):
        """Those of the store, with their times. The lock file is always empty."""
        found = (p for p in self.home.rglob("*") if p.parent != self.home)
        return {path: path.is_dir() or path.stat().st_mtime_ns for path in found}

    def refusal(self, *arguments, **options):
        """The message of a command that must fail, and leave the store as it was."""
        before = self.files()
        done = self(*arguments, **options)
        assert (done.returncode, done.stderr[:6], done.stderr.count(b"\n")) == (
            125,
            b"wick: ",
            1,
        ), done
        assert self.files() == before
        return done.stderr.decode()
