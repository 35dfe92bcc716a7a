"""Sends Firecracker and Wick the same things, and fails on a difference that is not declared."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from differences import DifferenceLog
from harness import VMM
from harness.network import Network
from pair import Pair, Side

DIFFERENCE_LOG = DifferenceLog()


def pytest_addoption(parser):
    parser.addoption("--firecracker", type=Path, required=True, help="the binary to compare with")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_totals.py")


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call():
    """A test runs to its end, and then fails with all its differences."""
    DIFFERENCE_LOG.undeclared.clear()
    outcome = yield
    if DIFFERENCE_LOG.undeclared and not outcome.excinfo:
        lines = ["Not in allowed.txt (Firecracker -> Wick):", *DIFFERENCE_LOG.undeclared]
        pytest.fail("\n".join(lines), pytrace=False)
    print(*DIFFERENCE_LOG.undeclared, sep="\n")


def pytest_terminal_summary(terminalreporter):
    counts = ", ".join(f"{count} {kind}" for kind, count in DIFFERENCE_LOG.compared.most_common())
    terminalreporter.write_line(f"Compared {counts or 'nothing'}.")


@pytest.fixture
def difference_log():
    return DIFFERENCE_LOG


@pytest.fixture(scope="session")
def sides(request):
    programs = [request.config.getoption("firecracker").resolve(strict=True), VMM]
    with contextlib.closing(Network()) as theirs, contextlib.closing(Network()) as ours:
        yield [Side(programs[0], theirs), Side(programs[1], ours)]


@pytest.fixture
def pair(sides):
    """Nothing runs until its launch()."""
    with tempfile.TemporaryDirectory() as parent:
        pair = Pair(sides, DIFFERENCE_LOG, parent)
        yield pair
        pair.kill()
