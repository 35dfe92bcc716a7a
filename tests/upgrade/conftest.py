"""Each file has the last release fill a store, upgrades in place, and then looks at the store."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from harness.installed import LAST_RELEASE, Installed
from harness.outside import Outside


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="module")
def outside(folder):
    with contextlib.closing(Outside(folder)) as outside:
        yield outside


@pytest.fixture(scope="module")
def wick(folder, outside):
    """The last release, with an empty store, on the host of that internet."""
    wick = Installed(folder / "home", folder / "wick", LAST_RELEASE, outside.host.prefix)
    wick.environment["SSL_CERT_FILE"] = str(outside.roots)
    yield wick
    wick.remove_sandboxes()
