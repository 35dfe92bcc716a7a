"""Sends Firecracker and Wick the same things, and fails on a difference that is not declared."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from harness import VMM
from harness.network import Network
from differences import Ledger
from pair import Pair, Side

LEDGER = Ledger()


def pytest_addoption(parser):
    parser.addoption("--firecracker", type=Path, required=True, help="the binary to compare with")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_totals.py")


@pytest.hookimpl(hookwrapper=True)
def pytest_pyfunc_call():
    """A test runs to its end, and then fails with all its differences."""
    LEDGER.undeclared.clear()
    outcome = yield
    if LEDGER.undeclared and not outcome.excinfo:
        lines = ["Not in allowed.txt (Firecracker -> Wick):", *LEDGER.undeclared]
        pytest.fail("\n".join(lines), pytrace=False)
    print(*LEDGER.undeclared, sep="\n")


def pytest_terminal_summary(terminalreporter):
    counts = ", ".join(f"{count} {kind}" for kind, count in LEDGER.compared.most_common())
    terminalreporter.write_line(f"Compared {counts or 'nothing'}.")


@pytest.fixture
def ledger():
    return LEDGER


@pytest.fixture(scope="session")
def sides(request):
    programs = [request.config.getoption("firecracker").resolve(strict=True), VMM]
    with contextlib.closing(Network()) as theirs, contextlib.closing(Network()) as ours:
        yield [Side(programs[0], theirs), Side(programs[1], ours)]


@pytest.fixture
def pair(sides):
    """Nothing runs until its launch()."""
    with tempfile.TemporaryDirectory() as parent:
        pair = Pair(sides, LEDGER, parent)
        yield pair
        pair.kill()
