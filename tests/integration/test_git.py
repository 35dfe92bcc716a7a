"""A guest's commits, when the host's repository has moved on or lies outside the workspace."""

import json
import os
import subprocess

import pytest
from harness.trees import plant
from test_workspace import git

IDENTITY = {
    f"GIT_{role}_{field}": "t@example.org"
    for role in ("AUTHOR", "COMMITTER")
    for field in ("NAME", "EMAIL")
}


def shell(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | IDENTITY, check=True)


@pytest.fixture
def work(tmp_path):
    """BusyBox has no Git, so this runs a script on a copy of /workspace, and puts that back."""

    def work(sandbox, script):
        copy = tmp_path / "copy"
        sandbox.wick.output("cp", f"{sandbox.id}:/workspace", copy)
        shell(copy, script)
        archive = subprocess.check_output(["tar", "cC", copy, "."])
        sandbox.sh("rm -r * .git && tar x", input=archive)
        subprocess.run(["rm", "-rf", copy], check=True)

    return work


def begin(folder):
    plant(folder, dict.fromkeys(["shared", "theirs", "gone"], "0"))
    shell(folder, "git init -q -b main --template=; git add .; git commit -qm first")
    return folder


def sync(sandbox):
    changes = json.loads(sandbox("sync", "--json"))["changes"]
    return {item["path"]: item.get("saved_as", item["change"]) for item in changes}


def files(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def subjects(folder, branch):
    return git(folder, "log", "--format=%s", branch, "--").split()


def test_commits_arrive_as_a_branch_once_the_host_has_moved_on(create, here, work):
    sandbox = create("--name=a.b", "--workspace", begin(here))
    shell(here, "printf host >shared; git commit -qam host")
    script = """printf guest | tee shared theirs; git rm -q gone; git commit -qam guest
        git switch -qc side; git commit -q --allow-empty -m side; git switch -q main
        git gc -q; printf 1 >loose"""
    work(sandbox, script)
    assert sync(sandbox) == {"main": "wick-a-b/main", "side": "wick-a-b/side", "loose": "added"}
    assert files(here) == {"shared": "host", "theirs": "0", "gone": "0", "loose": "1"}
    assert git(here, "status", "--short") == "?? loose"
    assert subjects(here, "main") == ["host", "first"]
    assert subjects(here, "wick-a-b/side") == ["side", "guest", "first"]
    assert sync(sandbox) == {}

    work(sandbox, "git commit -q --allow-empty -m more")
    assert sync(sandbox) == {"main": "wick-a-b/main"}
    work(sandbox, "git commit -q --allow-empty --amend -m amended")
    assert sync(sandbox) == {"main": "wick-a-b-2/main"}
    sandbox.wick.output("undo", here)
    assert [subjects(here, f"wick-a-b{n}/main")[0] for n in ("", "-2")] == ["more", "amended"]
    git(here, "fsck", "--strict")
    sandbox("rm", "--force")


def test_a_branch_that_only_the_guest_has_moved_goes_forward(create, here, work):
    sandbox = create("--workspace", begin(here))
    shell(here, "printf staged >shared; git add shared; git branch other")
    work(sandbox, "printf 1 >theirs; git commit -qam guest")
    assert sync(sandbox) == {"main": "branch", "theirs": "modified"}
    assert (subjects(here, "main"), subjects(here, "other")) == (["guest", "first"], ["first"])
    assert git(here, "status", "--short") == "M  shared"
    sandbox("rm")


def test_a_branch_does_not_go_forward_without_its_files(create, here, work):
    sandbox = create("--name=s", "--workspace", begin(here))
    git(here, "tag", "moved")
    work(sandbox, "git switch -qc side; printf 1 >theirs; git commit -qam guest")
    assert sync(sandbox) == {"side": "wick-s/side"}
    work(sandbox, "git switch -q main; git merge -q side")
    assert (sync(sandbox), git(here, "status", "--short")) == ({"main": "wick-s/main"}, "")


def test_the_hosts_other_work_trees_outlast_the_guests_pruning(wick, here, tmp_path):
    git(begin(here), "worktree", "add", tmp_path / "other")
    wick.sh("rm -r .git/worktrees", "--workspace", here)
    assert git(tmp_path / "other", "status", "--short", "--branch") == "## other"


@pytest.mark.parametrize("kind", ["", "--bare"])
def test_a_linked_work_tree_is_a_repository_in_the_guest(create, here, work, tmp_path, kind):
    begin(tmp_path / "origin")
    shell(tmp_path, f"git clone -q {kind} --template= origin main")
    git(tmp_path / "main", "worktree", "add", "-b", "task", here)
    pointer = (here / ".git").read_text()
    sandbox = create("--workspace", here)
    script = """test "$(git branch --show-current)$(git status --short)" = task
        printf 1 >theirs; git commit -qam guest; printf 2 >shared"""
    work(sandbox, script)
    assert sync(sandbox) == {"task": "branch", "theirs": "modified", "shared": "modified"}
    assert (here / ".git").read_text() == pointer
    assert subjects(tmp_path / "main", "task") == ["guest", "first"]
    assert git(here, "status", "--short") == "M shared"
    sandbox("rm")


def test_a_false_pointer_sends_no_repository(wick, here, tmp_path):
    plant(here, {".git": f"gitdir: {begin(tmp_path / 'private')}/.git\n"})
    assert wick.sh("find .", "--workspace", here).split() == [".", "./.git"]


def test_a_forged_object_stands_in_for_none_and_a_broken_branch_stays_out(create, here, work):
    sandbox = create("--workspace", begin(here))
    shell(here, "git commit -q --allow-empty -m host")
    script = """path() { echo .git/objects/$1 | sed 's|\\(.*/..\\)|\\1/|'; }
        printf real >new; git add new; git commit -qm guest
        cp -f $(path $(echo forged | git hash-object -w --stdin)) $(path $(git rev-parse :new))"""
    work(sandbox, script)
    before = files(here)
    assert b"take the sandbox's commits" in sandbox.wick("sync", sandbox.id).stderr
    assert (files(here), git(here, "branch")) == (before, "* main")
    git(here, "fsck", "--strict")
    assert sandbox.wick("rm", sandbox.id).returncode == 125


@pytest.mark.soak
def test_what_the_host_has_dropped_stays_dropped(create, here, work):
    shell(begin(here), "printf 1 >gone; git commit -qam dropped; git branch old; git gc -q")
    sandbox = create("--name=s", "--workspace", here)
    shell(here, "git reset -q --hard HEAD~; git branch -qD old")
    work(sandbox, "git commit -q --allow-empty -m guest; git gc -q")
    assert (sync(sandbox), subjects(here, "main")) == ({"main": "wick-s/main"}, ["first"])


@pytest.mark.soak
def test_a_new_tag_of_the_hosts_keeps_its_commit(create, here, work):
    sandbox = create("--workspace", begin(here))
    git(here, "tag", "backup")
    script = "git commit -q --amend -m other; git reflog expire --expire=all --all"
    work(sandbox, f"{script}; git gc -q --prune=now")
    sync(sandbox)
    assert subjects(here, "backup") == ["first"]


@pytest.mark.soak
def test_every_stash_comes_back_and_a_switch_brings_no_files(create, here, work):
    sandbox = create("--name=s", "--workspace", begin(here))
    git(here, "tag", "moved")
    script = """for n in 1 2; do printf $n >shared; git stash -q; done
        git switch -qc side; printf 3 >shared; git rm -q gone; git commit -qam side
        git branch stash; git switch -q main"""
    work(sandbox, script)
    sync(sandbox)
    branches = git(here, "branch", "--list", "wick-*").split()
    assert sorted(git(here, "show", f"{name}:shared") for name in branches) == [*"1233"]
    work(sandbox, "git switch -q side")
    assert (sync(sandbox), git(here, "status", "--short")) == ({}, "")
