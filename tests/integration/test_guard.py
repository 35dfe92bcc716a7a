"""What the host would run unasked is withheld, named, and kept for `wick apply`."""

import json

import pytest
from harness.trees import plant, survey

AUTORUN = [".envrc", ".vscode/tasks.json", ".claude/settings.json", ".mcp.json", "sub/.envrc"]
LINKS = {"absolute": "/etc/passwd", "up": "../outside", "sub/up": "../..", "to-git": ".git/config"}


def write(*paths):
    return f"for f in {' '.join(paths)}; do mkdir -p $(dirname $f); echo planted >$f; done"


def withheld(changes):
    return {path for path, change in changes.items() if change == "withheld"}


def test_what_is_withheld_is_named_once_shown_and_taken_by_its_name(pair):
    plant(pair.folder, {".envrc": "mine\n"})
    links = "; ".join(f"ln -s {target} {name}" for name, target in LINKS.items())
    pair.start().agent(
        f"{write(*AUTORUN, '.vscode/extensions.json')}; {links}; ln -s ../sub sub/in"
    )
    assert withheld(pair.sync()) == {*AUTORUN, *LINKS}
    assert "wick apply PATH" in pair.messages
    assert survey(pair.folder) == {
        ".envrc": "mine\n",
        ".vscode/extensions.json": "planted\n",
        ".claude/": "",
        "sub/in": "-> ../sub",
    }
    assert (pair.sync(), pair.messages) == ({}, "")

    assert "withheld up -> ../outside\n" in pair("diff")
    assert pair("diff", ".envrc").endswith("-mine\n+planted\n")
    assert pair("diff", "--stat", "sub").split("\n")[-2] == "2 changes | +1 -0"
    for around in (".", "sub"):
        assert b"needs its own name" in pair.wick("apply", around, cwd=pair.folder).stderr
    pair("apply", ".envrc", "sub/up")
    assert [survey(pair.folder)[name] for name in (".envrc", "sub/up")] == ["planted\n", "-> ../.."]
    assert (pair.sync(), "sub/up" in pair("diff")) == ({}, False)
    pair("undo")
    assert pair.user("cat .envrc") == "mine"


def test_a_link_cannot_be_led_out_step_by_step(pair):
    pair.start().agent(
        "mkdir -p a/b; ln -s ../.. a/b/top; ln -s a/b/top/.. out; ln -s not/../.. later"
    )
    assert withheld(pair.sync()) == {"out", "later"}


@pytest.mark.parametrize(
    "setting",
    [
        "git init -q; git config --global core.hooksPath hooks",
        "git init -q; git config --global include.path a; git config -f ../a core.hooksPath hooks",
        "git init -q ..; git -C .. config core.hooksPath here/hooks",
        "git init -q ..; ln -s ../../here/hooks/pre-commit ../.git/hooks",
        "git init -q; git config alias.check '!hooks/pre-commit'",
        "rm ../.gitconfig; ln -s here/hooks/pre-commit ../.gitconfig",
        "mkdir -p .claude/hooks; ln -s ../../hooks/pre-commit .claude/hooks/check",
    ],
    ids=["global", "included", "above", "linked from above", "alias", "dotfiles", "agent's"],
)
def test_the_hooks_that_git_would_really_use_are_guarded(pair, setting):
    pair.user(setting)
    pair.start().agent(write("hooks/pre-commit", "src/hooks/pre-commit"))
    pair.sync()
    assert (pair.user("find . -name pre-commit"), "withheld hooks/" in pair.messages) == (
        "./src/hooks/pre-commit",
        True,
    )


def test_a_work_tree_that_is_its_own_folder_of_hooks(pair):
    pair.user("git init -q; git config core.hooksPath $PWD")
    pair.start().agent(write("pre-commit", "other"))
    assert pair.sync() == {"pre-commit": "withheld", "other": "added"}


def test_what_a_new_link_of_the_users_leads_to_is_guarded_also_from_a_copy(pair):
    pair.start().agent(write("env.sh"))
    pair.user("ln -s env.sh .envrc")
    assert pair.sync() == {"env.sh": "withheld"}
    pair("cp", "s:/workspace/.", ".")
    assert not (pair.folder / "env.sh").exists()


def test_a_withheld_file_is_shown_as_text_and_a_withheld_folder_can_be_replaced(pair):
    plant(pair.folder, {".husky/sub/a": "0", ".vscode/tasks.json": "0"})
    before = survey(pair.folder)
    pair.start().agent("""rm -r .husky; mv .vscode v; ln -s v .vscode
        (echo hidden; head -c 70000 /dev/zero) >.envrc""")
    pair.sync()
    assert "+hidden" in pair("diff", ".envrc")
    pair("apply", ".husky", ".vscode")
    assert survey(pair.folder) == {".vscode": "-> v", "v/tasks.json": "0"}
    pair("undo")
    assert survey(pair.folder) == before | {"v/tasks.json": "0"}


def test_a_new_branch_or_stash_with_such_a_file_says_so(pair):
    pair.user("git init -q; git commit -q --allow-empty -m first")
    pair.start().agent(f"""git switch -qc side; {write(".envrc")}; git add .; git commit -qm planted
        git switch -q main; {write(".mcp.json")}; git stash -qu""")
    assert [name[:7] for name in pair.sync().values()] == ["wick-s/"] * 2
    assert pair.messages.count("it changes a file that is withheld") == 2


def test_a_commit_plants_nothing_either(pair):
    pair.user("git init -q; git commit -q --allow-empty -m first; git branch other")
    pair.start().agent(f"""{write(".envrc")}; git add .; git commit -qm planted
        git branch -f other; rm .envrc; {write(".git/hooks/pre-commit")}
        git config core.pager x""")
    assert pair.sync() == {
        "main": "wick-s/main",
        "other": "wick-s/other",
        ".git/config": "withheld",
        ".git/hooks/pre-commit": "withheld",
    }
    assert pair.user("git status --short; git log --format=%s main other") == "first"


def test_a_copy_has_the_same_guard(wick, sandbox, here):
    hook = "project/.git/hooks/pre-commit"
    sandbox.sh(f"cd /tmp; {write(hook, 'project/.envrc', 'project/a')}; ln -s /etc project/out")
    report = json.loads(wick.output("cp", "--json", f"{sandbox.id}:/tmp/project", here))
    assert {item["path"] for item in report["changes"]} == {
        "project/.git/hooks/",
        "project/.envrc",
        "project/out",
    }
    assert survey(here) == {"project/a": "planted\n", "project/.git/": ""}
    sandbox("rm")
    assert "+planted" in wick.output("diff", here / "project")
    wick.output("apply", "project/.git/hooks", cwd=here)
    assert survey(here) == {"project/a": "planted\n", hook: "planted\n"}


def test_the_list_begins_with_the_source_and_sums_up_the_rest(pair):
    pair.user("""git init -q; printf 'build\\n*.log\\n' >.gitignore; mkdir build; touch build/kept z
        git add -f .; git commit -qm first""")
    pair.start().agent("""for n in $(seq 150); do mkdir -p build/$n; touch build/$n/o; done
        echo 1 | tee z build/kept new a.log "$(printf 'a\\342\\200\\256b')"; git init -q clone""")
    pair("sync")
    lines = [line.removeprefix("wick: ") for line in pair.messages.splitlines()]
    assert [line for line in lines if not line.startswith(("withheld", "'wick diff"))] == [
        "added    a<U+202E>b",
        "modified build/kept",
        "added    clone/",
        "added    clone/.git/",
        "added    new",
        "modified z",
        "added    a.log",
        "changed  build/: 300 added, which Git ignores",
    ]


def test_a_review_can_be_seen_and_applied_in_parts(pair):
    plant(pair.folder, {"a": "0\n", "sub/b": "0\n"})
    pair.start("--review").agent(f"echo 1 | tee a sub/b; {write('new/c', '.envrc')}")
    pair.user("echo 2 >users")
    assert (pair.sync(), pair.agent("cat users")) == ({}, "2")
    assert pair("diff", "--stat", "s", "a", "sub") == (
        "modified a (mode 644) | +1 -1\nmodified sub/b (mode 644) | +1 -1\n2 changes | +2 -2\n"
    )
    assert "a/a" not in pair.wick.output("diff", "b", cwd=pair.folder / "sub")
    pair("apply", "new/c", ".envrc")
    assert (pair.user("cat a new/c .envrc"), "withheld" in pair.messages) == (
        "0\nplanted\nplanted",
        False,
    )
    pair("apply")
    assert pair.user("cat a sub/b") == "1\n1"


def test_a_part_of_a_review_is_no_more_than_was_shown_and_causes_no_conflict(pair):
    plant(pair.folder, {"a": "0", "d/a": "1", "d/b": "2"})
    pair.start("--review").agent("printf 1 >a; rm -r d; printf 3 >d")
    pair.sync()
    pair("apply", "a", "d/a")
    assert survey(pair.folder) == {"a": "1", "d/b": "2"}
    pair.agent("printf 2 >a")
    pair.sync()
    pair("apply")
    assert survey(pair.folder) == {"a": "2", "d": "3"}
