"""These tests need no guest: they read each disk with e2fsprogs."""

import os
import re
import subprocess

import pytest
from harness.oci import Layout
from harness.wick import Wick

os.environ["PATH"] += ":/usr/sbin:/sbin"


class Disk:
    def __init__(self, path):
        self.path = path
        check = subprocess.run(["e2fsck", "-fn", path], capture_output=True, errors="replace")
        assert (check.returncode, "? no" in check.stdout) == (0, False), check.stdout[:2000]

    def ask(self, request):
        command = ["debugfs", "-R", request, self.path]
        return subprocess.run(command, capture_output=True, check=True).stdout

    def read(self, path):
        return self.ask(f'cat "{path}"')

    def stat(self, path):
        return re.sub(" +", " ", self.ask(f'stat "{path}"').decode())

    def names(self, path="/"):
        fields = [line.split(b"/") for line in self.ask(f'ls -p "{path}"').split(b"\n") if line]
        found = {os.fsdecode(field[5]) for field in fields if field[1] != b"0"}
        return found - {".", "..", "lost+found"}


class Store(Wick):
    def add(self, source, name="image", **options):
        self.output("image", "import", source, name, **options)
        return Disk(self.home / "images" / name.replace("/", "%") / "disk")

    def refuse(self, source, *flags, **options):
        return self.refusal("image", "import", *flags, source, "image", **options)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "home")


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")
