"""Takes out each guard in turn, in a copy of the tree, and checks that its test fails.

run.py [WORD]: only the guards with this word in their name or file.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from guards import GUARDS

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ["build/wick-vmm", "build/wick-jailer"]
TESTS_FAILED = 1  # of pytest, whose other codes mean that the test never ran


def make(tree, *targets):
    command = ["make", "-s", "-C", tree, "WARNINGS=-w", "-o", "needs-build", *targets]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def report(guard, is_caught):
    print("caught: " if is_caught else "MISSED: ", guard.name, flush=True)
    return is_caught


def unit_test_fails(tree, guard):
    make(tree, "build/tests/unit")
    command = ["env", f"CK_RUN_CASE={guard.test.split(':')[0]}", tree / "build/tests/unit"]
    return f":{guard.test}:" in subprocess.run(command, capture_output=True, text=True).stdout


def build_mutants(tree, guards):
    """Runs the unit tests, and leaves the programs for the others in mutants/."""
    for guard in guards:
        path = tree / guard.file
        source = path.read_text()
        assert guard.old in source, f"{guard.file} no longer has {guard.old!r}"
        path.write_text(source.replace(guard.old, guard.new, 1))
        if "::" in guard.test:
            make(tree, *PROGRAMS)
            (folder := tree / f"mutants/{GUARDS.index(guard)}").mkdir(parents=True)
            for program in PROGRAMS:
                shutil.copy(tree / program, folder)
        else:
            yield report(guard, unit_test_fails(tree, guard))
        path.write_text(source)


def pytest(*guards):
    tests = {f"tests/integration/{guard.test}" for guard in guards}
    command = [sys.executable, "-B", "-m", "pytest", "-x", *sorted(tests)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def run_mutants():
    """On the emulated host, where writes to the tree are thrown away."""
    numbers = sorted(int(folder.name) for folder in (ROOT / "mutants").iterdir())
    unchanged = pytest(*(GUARDS[number] for number in numbers))
    assert unchanged.returncode == 0, f"a test fails with its guard in:\n{unchanged.stdout}"
    for number in numbers:
        shutil.copytree(ROOT / f"mutants/{number}", ROOT / "build", dirs_exist_ok=True)
        done = pytest(GUARDS[number])
        yield report(GUARDS[number], done.returncode == TESTS_FAILED and "1 failed" in done.stdout)


def main(word=""):
    if word == "--inside":
        return not all([*run_mutants()])
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "wick"
        subprocess.run(["cp", "-a", ROOT, tree], check=True)
        caught = [*build_mutants(tree, [g for g in GUARDS if word in g.name + g.file])]
        if (tree / "mutants").exists():
            make(tree, *PROGRAMS)
            inside = [sys.executable, "-B", "tests/guards/run.py", "--inside"]
            caught.append(subprocess.call(["tools/kvm-host", "--", *inside], cwd=tree) == 0)
    return not (caught and all(caught))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
