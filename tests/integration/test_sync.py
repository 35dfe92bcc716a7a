"""The workspace of a sandbox that lasts, review, and undo."""

import json
import os
import signal
import subprocess

import pytest
from harness.trees import mode, plant, survey
from harness.wick import Sandbox
from test_workspace import git, run, without_suffixes

TREE = {"edited": "0", "gone": "0", "was-file": "0", "old/a": "0", "link": "-> edited"}


def changes(wick, *arguments, **options):
    report = json.loads(wick.output(*arguments, "--json", **options))
    return {item["path"]: item["change"] for item in report["changes"]}


def test_changes_come_back_at_each_sync_and_rm_waits_for_that(wick, create, here):
    sandbox = create("--workspace", plant(here, TREE))
    running = sandbox.start("echo; read x; printf 3 >edited")
    sandbox.sh("printf 1 >edited; rm gone")
    assert "2 of its changes have not come back" in wick("rm", sandbox.id).stderr.decode()
    assert changes(wick, "sync", cwd=here) == {"edited": "modified", "gone": "deleted"}
    assert changes(wick, "sync", sandbox.id) == {}

    sandbox("pause")
    assert "--force" in wick("rm", sandbox.id).stderr.decode()
    sandbox("resume")
    fork = sandbox.copy()
    fork.sh("printf 2 >edited")
    running.communicate(b"\n")
    assert changes(wick, "sync", sandbox.id) == {"edited": "modified"}
    assert "name one" in wick("sync", cwd=here).stderr.decode()
    assert changes(wick, "sync", fork.id) == {"edited": "conflict"}
    assert [without_suffixes(survey(here))[n] for n in ("edited", "edited.THEIRS")] == ["3", "2"]

    # What the host has had is on the disk too.
    fork.kill_keeper()
    fork("resume")
    assert changes(wick, "sync", fork.id) == {}
    sandbox.sh("touch unwanted")
    fork("rm")
    sandbox("rm", "--force")
    assert wick.json("ls") == []


def test_undo_reverses_a_write_back_and_keeps_later_edits(wick, here):
    plant(here, TREE)
    (here / "edited").chmod(0o640)
    assert "no write-back" in wick("undo", cwd=here).stderr.decode()
    script = """printf 1 >edited; chmod 755 edited; rm -r gone old was-file; ln -sf new link
        mkdir -p was-file new; printf 2 >was-file/a; printf 3 >new/a; chmod 555 new
        printf 4 >Case; printf 5 >case; printf 6 >"$(printf '\\377')" """
    run(wick, here, script)
    after = survey(here)
    run(wick, here, "true")
    wick.output("undo", cwd=here)
    assert (survey(here), mode(here / "edited")) == (TREE, 0o640)
    wick.output("undo", "--redo", here)
    assert survey(here) == after

    (here / "edited").write_text("mine")
    (here / "case").write_text("mine")
    assert changes(wick, "undo", here)["edited"] == "conflict"
    assert without_suffixes(survey(here)) == TREE | {
        "edited": "mine",
        "edited.THEIRS": "0",
        "case": "mine",
    }


def test_undo_brings_back_all_that_a_guest_has_emptied(wick, here):
    run(wick, plant(here, TREE), "printf 1 >edited")
    run(wick, here, "rm -r *")
    assert survey(here) == {}
    wick.output("undo", here)
    assert survey(here) == TREE | {"edited": "1"}


@pytest.mark.parametrize(("call", "retries"), [("unlinkat", 0), ("linkat", 0), ("linkat", 1)])
def test_undo_makes_the_folder_whole_after_sigkill_in_a_write_back(
    wick, create, here, call, retries
):
    tree = {f"{folder}/{n}": str(n) for folder in "ab" for n in range(20)}
    sandbox = create("--workspace", plant(here, tree))
    sandbox.sh("rm -r a; for name in b/*; do printf new >$name; done")
    number = {"unlinkat": 50, "linkat": 15}[call]
    killer = ["strace", "-o", os.devnull, "-e", f"inject={call}:signal=KILL:when={number}"]
    assert wick("sync", sandbox.id, prefix=killer).returncode == -signal.SIGKILL
    assert survey(here) != tree
    for _ in range(retries):
        sandbox("sync")
    wick.output("undo", here)
    assert {name: text for name, text in survey(here).items() if ".wick-part" not in name} == tree
    if not retries:
        sandbox("sync")
        assert survey(here) == {f"b/{n}": "new" for n in range(20)}


def test_files_count_as_returned_only_once_they_are_on_the_disk(wick, create, here):
    sandbox = create("--workspace", here)
    sandbox.sh("printf 1 >a")
    failing = ["strace", "-o", os.devnull, "-e", "inject=syncfs:error=EIO"]
    assert b"Input/output error" in wick("sync", sandbox.id, prefix=failing).stderr
    (here / "a").unlink()  # as a power loss would
    assert changes(wick, "sync", sandbox.id) == {"a": "added"}


def test_undo_makes_the_folder_whole_after_its_disk_has_filled(wick, here, in_namespace):
    guest = "printf new >a; head -c 40000 /dev/zero >b; head -c 900000 /dev/zero >c; rm d"
    script = f"""mount -t tmpfs -o size=128k small {here}; cd {here}; echo old | tee a >d
        "$@" run --workspace . sh -c '{guest}' || echo failed; "$@" undo; grep -r . | sort; exit"""
    done = wick(prefix=in_namespace(script))
    wick.remove_sandboxes()
    assert done.stdout.decode().split() == ["failed", "a:old", "d:old"], done


def test_with_review_nothing_is_written_before_apply_and_then_what_was_shown(wick, create, here):
    script = r"printf '1\n\033[2J\n' >edited; rm gone; ln -s /etc new; mkdir -p .git/hooks"
    done = run(wick, plant(here, TREE), script, "--review")
    assert (survey(here), done["kept"], "wick diff" in done["stderr"]) == (TREE, True, True)
    shown = wick.output("diff", cwd=here)
    for part in (
        "modified edited",
        "-0\n",
        "+1\n+?[2J\n",
        "deleted gone",
        "new -> /etc",
        "withheld .git/hooks",
    ):
        assert part in shown
    assert "wait for review" in wick("rm", done["sandbox"]).stderr.decode()
    assert changes(wick, "apply", cwd=here)["edited"] == "modified"
    assert ("gone" in survey(here), wick.json("ls")) == (False, [])
    assert "kept" not in run(wick, here, "true", "--review")

    sandbox = create("--workspace", here, "--review")
    sandbox.sh("printf seen >edited")
    sandbox("sync")
    sandbox.sh("printf unseen >edited")
    sandbox("apply")
    assert survey(here)["edited"] == "seen"
    sandbox("sync")
    assert changes(wick, "apply", sandbox.id) == {"edited": "modified"}
    assert "wick sync --review" in wick("apply", sandbox.id).stderr.decode()


def test_a_run_that_waits_for_review_can_be_resumed_and_do_more(wick, create, here):
    sandbox = Sandbox(wick, run(wick, plant(here, TREE), "printf 1 >edited", "--review")["sandbox"])
    sandbox("resume")
    assert sandbox.sh("cat edited old/a; printf 2 >later; sync") == "10"
    sandbox.kill_keeper()
    assert changes(wick, "apply", sandbox.id) == {"edited": "modified"}
    sandbox("resume")
    sandbox("sync")
    assert (changes(wick, "apply", sandbox.id), wick.json("ls")) == ({"later": "added"}, [])


def test_what_is_excluded_crosses_in_neither_direction_and_credentials_are_named(wick, here):
    tree = {".env": "key", "sub/id_rsa": "key", "sub/cache/a": "0", "top/a": "0", "sub/top/a": "0"}
    script = "find . -type f | sort; mkdir top cache; touch top/b cache/b .env kept"
    options = ["--exclude", ".env", "--exclude=cach?/", "--exclude=/top"]
    done = run(wick, plant(here, tree), script, *options)
    assert done["stdout"].split() == ["./sub/top/a"]
    assert survey(here) == tree | {"kept": ""}
    assert ("sub/id_rsa" in done["stderr"], ".env" in done["stderr"]) == (True, False)
    assert "--workspace" in wick.refusal("run", "--exclude=a", "true")


def test_a_name_that_is_excluded_still_crosses_within_a_repository(wick, here):
    plant(here, {"db/a": "0", ".git/objects/db/a": "1", ".git/lfs/a": "2"})
    script = "find . -type f; mkdir -p sub/.git/refs/heads/db; printf 3 >sub/.git/refs/heads/db/fix"
    done = run(wick, here, script, "--exclude=db", "--exclude=.git/lfs")
    assert done["stdout"].split() == ["./.git/objects/db/a"]
    assert survey(here)["sub/.git/refs/heads/db/fix"] == "3"


def test_rm_takes_labels(wick, create):
    kept, _ = create("--label=trial=1"), create("--label=trial=2")
    wick.output("rm", "--label=trial=2")
    assert [item["id"] for item in wick.json("ls")] == [kept.id]
    assert "--label" in wick.refusal("rm")


def test_a_folder_that_is_renamed_back_after_an_apply_comes_back_whole(wick, create, here):
    sandbox = create("--workspace", plant(here, {"src/a": "1"}), "--review")
    for old, new in (("src", "lib"), ("lib", "src")):
        sandbox.sh(f"mv {old} {new}")
        sandbox("sync")
        sandbox("apply")
        assert survey(here) == {f"{new}/a": "1"}


def test_a_sync_that_changes_nothing_leaves_the_journal_and_follows_no_link(wick, create, here):
    tree = {"inner/pkg/a": "1", "inner/pkg/own": "2"}
    inner = plant(here, tree) / "inner"
    sandbox = create("--workspace", inner, "--exclude=own")
    sandbox.sh("rm -r pkg")
    assert changes(wick, "sync", sandbox.id) == {"pkg/a": "deleted"}
    assert changes(wick, "sync", sandbox.id) == {}
    sandbox.copy()("rm")
    wick.output("undo", inner)
    assert survey(here) == tree
    assert "wick undo" in wick("rm", sandbox.id).stderr.decode()

    inner.rename(here / "moved")
    inner.symlink_to("moved")
    assert "through a link" in wick("sync", sandbox.id).stderr.decode()


def test_an_undo_that_was_killed_is_finished_and_can_still_be_reversed(wick, here):
    run(wick, here, "for n in $(seq 20); do printf $n >$n; done")
    killer = ["strace", "-o", os.devnull, "-e", "inject=unlinkat:signal=KILL:when=10"]
    assert wick("undo", here, prefix=killer).returncode == -signal.SIGKILL
    assert set(changes(wick, "undo", here).values()) == {"deleted"}
    assert survey(here) == {}
    wick.output("undo", "--redo", here)
    assert survey(here) == {str(n): str(n) for n in range(1, 21)}


@pytest.fixture
def caseless(here, tmp_path):
    """A folder in which names that differ only in case are one."""
    disk, folder = tmp_path / "disk", here / "folder"
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-O", "casefold", disk, "16M"], check=True)
    subprocess.run(["mount", disk, here], check=True)
    folder.mkdir()
    subprocess.run(["chattr", "+F", folder], check=True)
    yield folder
    subprocess.run(["umount", here], check=True)


@pytest.mark.host_root
def test_a_host_that_ignores_case_loses_no_file_and_gains_no_hook(wick, caseless):
    tree = {"same": "0", "edited": "1", "Src/a": "2", "Src/empty/": "", "é": "3"}
    git(plant(caseless, tree), "init", "--template=")
    git(caseless, "config", "core.hooksPath", "hooks")
    before = survey(caseless)
    script = """mv same SAME; mv edited Edited; printf 4 >Edited; mv Src src; mv é É
        printf 5 >Case; printf 6 >case; mkdir HOOKS; printf 7 >HOOKS/post-checkout"""
    run(wick, caseless, script)
    found = without_suffixes(survey(caseless))
    assert {name: text for name, text in found.items() if not name.startswith(".git/")} == {
        **{"SAME": "0", "Edited": "4", "src/a": "2", "src/empty/": "", "É": "3"},
        **{"Case": "5", "case.THEIRS": "6"},
    }
    wick.output("undo", caseless)
    assert survey(caseless) == before
