"""Each version of each format in docs/formats.md has a fixture, which another test opens."""

import contextlib
import json
import re
import sqlite3
import subprocess

import pytest
from harness import ROOT
from harness.released import ARCHIVES

PAGE = (ROOT / "docs/formats.md").read_text()
NO_FORMATS = {"Backup and restore"}


def head(path):
    with path.open("rb") as file:
        return file.read(16)


def number_at(offset, size=4):
    return lambda path: int.from_bytes(head(path)[offset : offset + size], "little")


def in_json(path):
    return json.loads(path.read_text().splitlines()[0])["version"]


def in_sources(path):
    return int(path.read_text().split()[2])


def in_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def unversioned(path):
    return 1


AFTER_MAGIC = number_at(8)
# By its name on the page: where the archives have it, and how to read its version.
FORMATS = {
    "State file": ("**/*state*", AFTER_MAGIC),
    "Memory file": ("snapshot.memory", unversioned),
    "Disk layer": ("**/layer*", AFTER_MAGIC),
    "Working set": ("home/images/*/*/working-set", AFTER_MAGIC),
    "The store": ("home/lock", unversioned),
    "audit/": ("home/audit/.limit", in_json),
    "service/": ("node/service/node.json", in_json),
    "Image": ("home/images/*/image.json", in_json),
    "Template": ("home/templates/*/template.json", in_json),
    "Snapshot of an image or template": ("home/images/*/*/sources", in_sources),
    "Sandbox": ("home/sandboxes/*/sandbox.json", in_json),
    "deed": ("node/sandboxes/*/deed", in_json),
    "job.ID": ("home/sandboxes/*/job.*", in_json),
    "WICKWORK": ("home/sandboxes/*/workspace", AFTER_MAGIC),
    "ledger": ("home/sandboxes/*/ledger", AFTER_MAGIC),
    "Volume": ("volumes/*/usage", AFTER_MAGIC),
    "Saved mounts": ("mounts", AFTER_MAGIC),
    "Journal": ("home/journals/**/*", AFTER_MAGIC),
    "The audit trail": ("home/audit/**/*.jsonl", in_json),
    "The service's database": ("home/service/service.db", in_database),
    "The bucket": ("bucket/chunks/*/*", number_at(0, size=1)),
    "Agent protocol": ("agent/exec", AFTER_MAGIC),
}


def named_on_the_page():
    found = re.findall(r"^##+ (.+?)(?:, version (\d+))?$", PAGE, re.MULTILINE)
    found += re.findall(r"in the (\w+), version (\d+)", PAGE)
    found += [pair[::-1] for pair in re.findall(r"Version (\d+): `(WICK\w+)`", PAGE)]
    found += re.findall(r"^\| `(\S+)` \|.*`version` ?(\d*)", PAGE, re.MULTILINE)
    return [(name, int(version or 1)) for name, version in found if name not in NO_FORMATS]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folders = {path: tmp_path_factory.mktemp("released") for path in ARCHIVES.glob("x86_64/*")}
    for archive, folder in folders.items():
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return list(folders.values())


def find(unpacked, pattern):
    return [path for folder in unpacked for path in folder.glob(pattern) if path.is_file()]


@pytest.mark.parametrize(("name", "newest"), named_on_the_page())
def test_each_version_has_a_fixture(unpacked, name, newest):
    assert name in FORMATS, "have make_released_store.py write this format, and list it here"
    pattern, read_version = FORMATS[name]
    missing = set(range(1, newest + 1)) - set(map(read_version, find(unpacked, pattern)))
    assert not missing, "run tests/integration/make_released_store.py"


def test_each_magic_number_begins_a_fixture(unpacked):
    magic = {text.encode() for text in re.findall(r"`(WICK[A-Z0-9]{4})`", PAGE)}
    assert magic <= {head(path)[:8] for path in find(unpacked, "**/*")}
