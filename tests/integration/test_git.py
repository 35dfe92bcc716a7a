"""A sandbox's commits come back through the host's Git, and the host's go in."""

import pytest

BEGIN = """git init -q --template=; seq 30 | tee a b c >/dev/null; mkdir docs; echo 1 >docs/page
    git add .; git commit -qm first"""
STATUS = "git status --short --branch"
FSCK = "git fsck --strict --no-dangling"


@pytest.fixture
def repo(pair):
    pair.user(BEGIN)
    return pair


def subjects(shell, branch=""):
    return shell(f"git log --format=%s {branch} --").split()


def test_the_branch_goes_forward_with_its_files_and_the_users_work_stays(repo):
    repo.start().user("echo staged >b; git add b; sed -i '1c user' a; git branch other")
    repo.agent("sed -i '30c agent' a; git rm -q c; git commit -qam agent; echo 1 >loose")
    assert repo.sync() == {"main": "branch", "a": "modified", "c": "deleted", "loose": "added"}
    assert repo.user(STATUS).split("\n") == ["## main", " M a", "M  b", "?? loose"]
    assert repo.user("git log -1 --format='%s %an %ae'") == "agent The User user@example.org"
    assert subjects(repo.user, "other") == ["first"]
    assert repo.user("git commit -qam user; git show -U0 a | grep '^[-+][^-+]'") == "-1\n+user"
    assert repo.user(FSCK) == ""


def test_once_the_host_has_moved_on_commits_arrive_on_a_branch_that_merges(repo):
    repo.start().agent("sed -i '30c agent' a; echo 1 >new")
    repo.sync()
    repo.user("echo user >b; git commit -qm user b")
    repo.agent("git rm -q c; git add .; git commit -qm agent; git gc -q")
    assert repo.sync()["main"] == "wick-s/main"
    assert repo.user(STATUS) == "## main"
    assert subjects(repo.agent, "host/main") == ["user", "first"]

    repo.agent("git commit -q --allow-empty -m more")
    assert repo.sync() == {"main": "wick-s/main"}
    repo.agent("git commit -q --allow-empty --amend -m amended")
    assert repo.sync() == {"main": "wick-s-2/main"}
    assert subjects(repo.user, "wick-s/main")[0] == "more"
    repo.user("git merge -q wick-s-2/main")
    assert repo.sync() == {}
    assert repo.agent(f"{STATUS}; cat b; git rev-parse HEAD") == repo.user(
        f"{STATUS}; cat b; git rev-parse HEAD"
    )


def test_the_checkout_keeps_its_branch_and_gets_all_other_references(repo):
    repo.start().agent("""git switch -qc side; echo 1 >a; git commit -qam side; git tag -am v1 v1
        git switch -q --detach; echo 2 >a; git commit -qam tagged; git tag only; git switch -q side
        git tag main; git branch x/y; for n in 3 4; do echo $n >b; git stash -q; done""")
    arrived = repo.sync()
    assert (arrived["side"], arrived["v1"], arrived["main"]) == ("branch", "tag", "wick-s/main")
    assert repo.user(f"{STATUS}; git branch --list x/y") == "## main\n  x/y"
    assert subjects(repo.user, "only") == ["tagged", "side", "first"]
    assert repo.user("git show stash@{0}:b stash@{1}:b") == "4\n3"
    assert repo.sync() == {}


def test_the_users_own_stash_stays_on_top(repo):
    repo.user("echo user >a; git stash -q")
    repo.start().agent("git stash drop -q; echo agent >a; git stash -q")
    (branch,) = repo.sync().values()
    assert repo.user(f"git stash pop -q; cat a; git show {branch}:a") == "user\nagent"


def test_what_is_uncommitted_on_another_branch_is_kept_in_a_commit(repo):
    repo.start().agent("git switch -qc side; echo 1 >a; git commit -qam side; echo 2 >a")
    assert repo.sync() == {"side": "branch", "uncommitted": "wick-s/uncommitted"}
    assert repo.user(f"{STATUS}; git show wick-s/uncommitted:a") == "## main\n2"
    repo.agent("git commit -qam second")
    repo.sync()
    assert repo.user("git branch --list 'wick-*'; git show side:a") == "2"


@pytest.mark.parametrize("verb", ["rebase", "merge", "cherry-pick"])
def test_the_guests_unfinished_work_and_locks_stay_there(repo, verb):
    repo.start().agent(f"""git switch -qc side; echo side >a; git commit -qam side
        git switch -q main; echo main >a; git commit -qam main; ! git {verb} side
        touch .git/index.lock .git/refs/heads/main.lock""")
    listing = "ls -A .git; git status"
    before = repo.user(listing)
    repo.sync()
    assert repo.user(listing).replace("logs\n", "") == before.replace("logs\n", "")
    assert "<<<<" in repo.user("git show wick-s/uncommitted:a")
    repo.agent("rm .git/index.lock .git/refs/heads/main.lock; echo both >a; git add a")
    repo.agent(f"git {verb} --continue")
    repo.sync()
    assert repo.user(f"git status --short; {FSCK}") == ""
    assert repo.agent("git rev-parse HEAD") in repo.user("git rev-list --all")


def test_the_users_unfinished_merge_is_left_alone(repo):
    repo.start().user("""git switch -qc side; echo side >a; git commit -qam side
        git switch -q main; echo main >a; git commit -qam main; ! git merge side""")
    repo.agent("echo agent >b; git commit -qam agent")
    assert repo.sync() == {"main": "wick-s/main"}
    assert (repo.user(STATUS), repo.agent("head -1 a")) == ("## main\nUU a", "1")


@pytest.mark.parametrize("editor", [":", "git status", "touch a b; git update-index --refresh"])
def test_it_is_of_no_account_whether_an_editor_has_asked_git(repo, editor):
    repo.start().agent("echo 1 >a; git commit -qam agent")
    repo.user(editor)
    assert repo.sync() == {"main": "branch", "a": "modified"}
    assert repo.user(STATUS) == "## main"


@pytest.mark.parametrize(("first", "second"), [("agent", "user"), ("user", "agent")])
def test_an_edit_that_one_side_stashes_comes_with_the_others_commit(repo, first, second):
    commits, stashes = getattr(repo.start(), first), getattr(repo, second)
    commits("echo x >>a; mkdir d; printf '\\0' >d/binary")
    repo.sync()
    stashes("git stash -qu")
    commits("git add .; git commit -qm second")
    repo.sync()
    for shell in (commits, stashes):
        assert (shell(STATUS), subjects(shell)) == ("## main", ["second", "first"])


@pytest.mark.parametrize(
    "change",
    [
        "mv docs e; ln -s e docs",
        "rm -r docs; echo 1 >docs",
        "rm a; mkdir a; echo 1 >a/b",
        "echo 1 >'new\nline'",
    ],
)
def test_what_was_synced_and_then_committed_on_a_diverged_branch_leaves_the_way_clear(repo, change):
    repo.start().agent(f"git switch -qc side; {change}")
    repo.sync()
    repo.agent("git add -A; git commit -qm agent")
    repo.sync()
    assert repo.user(f"{STATUS}; git merge -q side") == "## main"
    assert repo.sync() == {}


def test_a_version_that_was_taken_back_does_not_return_after_the_merge(repo):
    """The guest reports a file as unchanged only once the clock has moved on from its time."""
    repo.start().agent("git switch -qc side; echo early >a")
    repo.sync()
    repo.agent("echo late >a; git commit -qam agent; sleep 0.1")
    repo.sync()
    repo.user("git merge -q side")
    assert (repo.sync(), repo.user("cat a"), repo.agent("cat a")) == ({}, "late", "late")


def test_what_the_user_has_staged_is_not_taken_back(repo):
    repo.start().agent("git switch -qc side; echo 1 >a")
    repo.sync()
    repo.user("git add a")
    repo.agent("git commit -qam agent")
    repo.sync()
    assert repo.user(STATUS) == "## main\nM  a"


def test_an_edit_that_cannot_be_sent_yet_is_named_and_goes_later(repo):
    repo.start().agent("git switch -qc side; sed -i '30c agent' a; git commit -qam agent")
    repo.sync()
    repo.user("sleep 0.1; sed -i '1c user' a")  # in another tick of the files' clock
    assert (repo.sync(), "waiting  a: it is not sent while" in repo.messages) == ({}, True)
    assert (repo.sync(), repo.messages) == ({}, "")
    repo.agent("git switch -q main")
    repo.sync()
    assert repo.agent("head -1 a") == "user"


def test_line_ends_that_git_converts_are_no_edits(repo):
    repo.user("git config --global core.autocrlf true; rm a b c; git checkout -q .")
    repo.start().agent("sed -i '2s/2/agent/' a")
    repo.sync()
    repo.agent("git commit -qam agent")
    repo.user("sed -i '9s/9/user/' b; git commit -qm user b")
    assert repo.sync() == {"main": "wick-s/main", "a": "modified"}
    assert repo.user(f"{STATUS}; head -1 a | od -An -c").split() == [
        "##",
        "main",
        "1",
        "\\r",
        "\\n",
    ]
    repo.agent("git merge -q host/main; sed -i '15s/15/more/' b; git commit -qam more")
    assert repo.sync()["main"] == "branch"
    assert repo.user(f"{STATUS}; grep -c '[a-z]' a b") == "## main\na:1\nb:2"


def test_the_users_filters_and_ignore_patterns_keep_files_out_of_the_agents_commits(repo):
    repo.user("""git config --global filter.f.clean 'tr a-z A-Z'
        echo '*.bin filter=f' >.gitattributes; echo abc >x.bin; git add .; git commit -qm filtered
        mkdir -p ../.config/git; echo .idea >../.config/git/ignore; touch .idea""")
    repo.start().agent("echo 1 >a; git add .; git commit -qm agent")
    assert repo.sync() == {"main": "branch", "a": "modified"}
    assert repo.user("git show --format= --name-only") == "a"


@pytest.mark.parametrize("option", ["--filter=blob:none", "--depth=1"])
def test_a_partial_or_shallow_clone(pair, option):
    pair.user(f"""mkdir ../origin; cd ../origin; {BEGIN}; echo 1 | tee a b c; git commit -qam second
        git config uploadpack.allowFilter true; git clone -q {option} file://$PWD ../here
        git switch -qc other; for n in 2 3; do echo $n >c; git commit -qam $n; done""")
    pair.start().agent("seq 30 >a; git commit -qam agent")
    pair.user(f"git fetch -q {option} origin other:other")
    assert pair.sync() == {"main": "branch", "a": "modified"}
    assert subjects(pair.agent, "other")[0] == "3"


def test_an_unsound_object_stops_only_a_branch_that_needs_it(repo):
    repo.start().agent("""echo 1 >a; git commit -qam agent
        git cat-file commit @ | sed 's/ [-+][0-9]*$/ +x/' >.git/bad
        git branch bad $(git hash-object -wt commit --literally .git/bad)""")
    assert b"delete or rewrite the branch" in repo.wick("sync", "s").stderr
    repo.agent("git branch -qD bad")
    assert (repo.sync(), repo.user(FSCK)) == ({"main": "branch", "a": "modified"}, "")


def test_a_folder_that_only_looks_like_a_repository_stops_nothing(pair):
    pair.start().agent("mkdir -p n/.git/objects n/.git/refs; echo junk >n/.git/HEAD")
    pair.sync()
    pair.agent("echo 1 >n/a")
    assert pair.sync() == {"n/a": "added"}


def test_a_commit_that_conflicts_with_an_edit_gets_another_name(repo):
    repo.start().user("echo user >a")
    repo.agent("echo agent | tee a b; git commit -qam agent")
    assert repo.sync() == {"main": "wick-s/main"}
    assert "conflicts with your edits" in repo.messages
    assert repo.user(f"{STATUS}; cat a") == "## main\n M a\nuser"


def test_the_guest_follows_the_users_commits_and_keeps_its_edits(repo):
    repo.start().agent("sed -i '1c agent' a; echo staged >b; git add b")
    repo.user("sed -i '30c user' a; git rm -q c; git commit -qam user; git tag v1")
    repo.sync()
    assert repo.agent(f"{STATUS}; git describe --tags; {FSCK}") == "## main\n M a\nM  b\nv1"
    assert repo.agent("sed -n '1p;$p' a") == repo.user("sed -n '1p;$p' a") == "agent\nuser"


def test_what_the_user_has_dropped_stays_dropped(repo):
    repo.user("echo 1 >c; git commit -qam dropped; git branch old; git gc -q")
    repo.start().user("git reset -q --hard HEAD~; git branch -qD old")
    repo.agent("git commit -q --allow-empty -m agent; git gc -q")
    assert (repo.sync(), subjects(repo.user)) == ({"main": "wick-s/main"}, ["first"])


def test_the_guest_deletes_nothing_of_the_repository(repo):
    repo.user("git tag v1; git branch other; git worktree add -q ../tree")
    repo.start().agent("git tag -d v1; git branch -qD other; git gc -q --prune=now")
    assert repo.sync() == {}
    repo.agent("rm -rf .git")
    assert repo.sync() == {".git/": "withheld"}
    assert repo.user(f"{FSCK}; git name-rev --name-only v1 other; cd ../tree; {STATUS}").endswith(
        "## tree"
    )


def test_an_excluded_tracked_path_does_not_look_deleted(repo):
    repo.start("--exclude=docs")
    assert (
        repo.agent(f"{STATUS}; ls; echo 1 >a; git add -A; git commit -qm agent")
        == "## main\na\nb\nc"
    )
    assert repo.sync() == {"main": "branch", "a": "modified"}
    repo.user("echo 2 >docs/new; git add .; git commit -qm user")
    repo.sync()
    assert repo.agent(f"{STATUS}; git ls-files docs") == "## main\ndocs/new\ndocs/page"


@pytest.mark.parametrize("kind", ["", "--bare"])
def test_a_linked_work_tree_is_a_repository_in_the_guest(pair, kind):
    pair.user(f"""mkdir ../origin; cd ../origin; {BEGIN}; cd ..
        git clone -q {kind} --template= origin main; git -C main worktree add -qb task ../here""")
    pointer = pair.user("cat .git")
    assert pair.start().agent(f"{STATUS}; echo 1 >a; git commit -qam agent; echo 2 >b") == "## task"
    assert pair.sync() == {"task": "branch", "a": "modified", "b": "modified"}
    assert pair.user(f"cat .git; {STATUS}") == f"{pointer}\n## task\n M b"


def test_a_submodules_commits_come_back_too(repo):
    repo.user(f"""(mkdir ../origin; cd ../origin; {BEGIN})
        git -c protocol.file.allow=always submodule -q add ../origin sub; git commit -qm sub""")
    repo.start().agent("(cd sub; echo 1 >a; git commit -qam inner); git commit -qam outer")
    repo.sync()
    assert "branch   main in sub\n" in repo.messages
    assert repo.user(f"{STATUS}; git -C sub log -1 --format=%s") == "## main\ninner"


def test_a_new_repository_comes_back_whole_and_then_through_git(pair):
    pair.start().agent(
        f"git config --global user.name a; git config --global user.email a@b; {BEGIN}"
    )
    assert pair.sync()[".git/config"] == "withheld"
    assert pair.messages.count(".git/") == 2
    pair.agent("echo 1 >a; git commit -qam second")
    assert set(pair.sync().values()) == {"branch", "modified"}
    assert (subjects(pair.user), pair.user(f"git status --short; {FSCK}")) == (
        ["second", "first"],
        "",
    )


def test_a_false_pointer_sends_no_repository(pair):
    pair.user(
        f"(mkdir ../private; cd ../private; {BEGIN}); echo gitdir: $PWD/../private/.git >.git"
    )
    assert pair.start().agent("find .").split() == [".", "./.git"]


def test_a_forged_object_stands_in_for_none_and_a_broken_branch_stays_out(repo):
    repo.start().agent("""path() { echo .git/objects/$1 | sed 's|\\(.*/..\\)|\\1/|'; }
        printf real >new; git add new; git commit -qm agent
        cp -f $(path $(echo forged | git hash-object -w --stdin)) $(path $(git rev-parse :new))""")
    assert b"take the sandbox's commits" in repo.wick("sync", "s").stderr
    assert repo.user(f"{STATUS}; git branch; {FSCK}") == "## main\n* main"
    assert repo.wick("rm", "s").returncode == 125


def test_undo_takes_the_branch_back_with_its_files(repo):
    repo.start().agent("echo 1 >a; git commit -qam agent")
    repo.sync()
    repo("undo")
    assert (repo.user(STATUS), subjects(repo.user)) == ("## main", ["first"])
    repo("undo", "--redo")
    assert (repo.user(STATUS), subjects(repo.user)) == ("## main", ["agent", "first"])


@pytest.mark.parametrize("since", ["echo 1 >b; git commit -qam user", "git switch -qc other @~"])
def test_undo_leaves_the_files_of_a_commit_that_stays(repo, since):
    repo.start().agent("git rm -q a; echo 1 >c; git commit -qam agent; touch loose")
    repo.sync()
    repo.user(since)
    repo("undo")
    assert (repo.user("git status --short"), "see 'git revert'" in repo.messages) == ("", True)


def test_a_review_shows_what_only_a_commit_has(repo):
    repo.start("--review").agent("""git switch -qc side; echo hidden >a; git commit -qam one
        git revert @; echo also >b; git commit -qam two; echo uncommitted >b""")
    repo.sync()
    assert {"+hidden", "+also", "+uncommitted"} < set(repo("diff").split())


def test_commits_wait_for_review_too(repo):
    repo.start("--review").agent("echo 1 >a; git commit -qam agent")
    repo.sync()
    assert repo("diff", "--stat").split("\n")[:2] == [
        "modified a (mode 644) | +0 -29",
        "branch main",
    ]
    assert (subjects(repo.user), repo.user("git count-objects -v | grep packs")) == (
        ["first"],
        "packs: 0",
    )
    repo("apply")
    assert (repo.user(STATUS), subjects(repo.user)) == ("## main", ["agent", "first"])


@pytest.mark.x86_64
def test_a_user_and_an_agent_work_through_ten_syncs(guest_pair):
    """Nobody runs anything but what they would with a colleague."""
    pair = guest_pair
    pair.user(f"{BEGIN}; echo build >.gitignore; git add .; git commit -qm ignore")
    pair.start()
    turns = [
        ("sed -i '2c u1' a", "sed -i '20c a1' a; mkdir build; touch build/1 build/2"),
        ("git commit -qam u2", "echo a2 >new"),
        ("sed -i '2c u3' b", "sed -i '20c a3' b; git add .; git commit -qm a3"),
        ("sed -i '2c u4' c; git commit -qam u4", "sed -i '20c a4' c; git commit -qam a4"),
        ("git merge -q wick-s/main", "echo a5 >>docs/page"),
        ("git commit -qam u6", "git switch -qc topic; git mv new renamed; git commit -qam a6"),
        ("sed -i '5c u7' a; git commit -qam u7", "sed -i '25c a7' a; git commit -qam a7"),
        ("sed -i '5c u8' b", "git rebase -q main; git tag -am done done"),
        ("git commit -qam u9", "git stash -q; git switch -q main"),
        ("git merge -q done", ":"),
    ]
    for users, agents in turns:
        pair.user(users)
        pair.agent(agents)
        pair.sync()
        assert not {"conflict", "withheld"} & set(pair.messages.split())
        assert pair.user(f"git branch --show-current; {FSCK}") == "main"
    look = f"{STATUS}; git rev-parse HEAD; grep -h '^[ua]' a b c renamed docs/page"
    assert pair.user(look) == pair.agent(look)
    assert pair.user(look).split()[3:] == [
        "u1",
        "u7",
        "a1",
        "a7",
        "u3",
        "u8",
        "a3",
        "u4",
        "a4",
        "a2",
        "a5",
    ]
    pair("rm", "s")
