"""Checks quickly that tests/guards/guards.py still fits the sources and the tests."""

import re
import runpy
import subprocess
import sys

import pytest
from harness import ROOT

GUARDS = runpy.run_path(ROOT / "tests/guards/guards.py")["GUARDS"]
each_guard = pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)


@pytest.fixture(scope="module")
def known_tests():
    """The names of the tests, in the forms that a guard gives."""
    files = {guard.test.split("::")[0] for guard in GUARDS if "::" in guard.test}
    paths = [f"tests/integration/{file}" for file in sorted(files)]
    command = [sys.executable, "-B", "-m", "pytest", "-o", "addopts=", "-q", "--collect-only"]
    listed = subprocess.check_output([*command, *paths], cwd=ROOT, text=True)
    names = set(re.findall(r"^tests/integration/(.*::.*)", listed, re.M))
    names |= {name.split("[")[0] for name in names}
    for path in (ROOT / "tests/unit").rglob("*.c"):
        tests = re.findall(r"^START_TEST\((\w+)\)", path.read_text(), re.M)
        names |= {f"{path.stem}:{test}" for test in tests}
    return names


@each_guard
def test_its_text_is_in_one_place_and_the_mutant_compiles(guard):
    source = (ROOT / guard.file).read_text()
    assert source.count(guard.old) == 1
    flags = ["-D_GNU_SOURCE", "-I.", "-Iseccomp/policies/x86_64"]
    command = ["gcc", *flags, "-Werror=implicit", "-fsyntax-only", "-xc", "-"]
    mutant = source.replace(guard.old, guard.new)
    subprocess.run(command, input=mutant, cwd=ROOT, text=True, check=True)


@each_guard
def test_its_test_exists(guard, known_tests):
    assert guard.test in known_tests
