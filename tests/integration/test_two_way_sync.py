"""A sync sends the host's changes too, merges lines, and keeps credentials out."""

import re

import pytest
from harness.trees import mode, plant, survey
from test_workspace import git, run


def test_the_hosts_changes_are_sent(pair):
    plant(pair.folder, dict.fromkeys(["edited", "gone", "was-file", "was-folder/a", "old/a"], "0"))
    pair.start().agent("printf guest >old/own")
    pair.user("""printf 1 >edited; chmod 700 edited; rm -r gone was-* old; ln -s /etc link
        mkdir was-file; printf 2 >was-file/a; printf 3 >was-folder""")
    assert pair.sync() == {"old/own": "added"}
    assert {"edited", "gone", "link"} < set(pair.sent)
    look = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cat edited was-*/a was-folder"
    assert pair.agent(look) == pair.user(look)
    assert (pair.sync(), pair.sent) == ({}, [])


def test_edits_to_different_lines_merge_on_both_sides(pair):
    pair.user("seq 30 >a")
    pair.start()
    for turn in (1, 2):
        pair.user(f"sed -i '{turn}c user' a")
        pair.agent(f"sed -i '2{turn}c agent' a; chmod 755 a")
        assert (pair.sync(), pair.sent) == ({"a": "modified"}, ["a"])
    assert pair.user("grep -v [0-9] a").split() == ["user", "user", "agent", "agent"]
    assert (pair.agent("cat a"), mode(pair.folder / "a")) == (pair.user("cat a"), 0o755)


@pytest.mark.parametrize("start", ["", "\\0"], ids=["text", "binary"])
def test_a_conflict_is_told_once_has_one_copy_and_ends_when_that_is_deleted(pair, start):
    pair.user(f"printf '{start}0' >a")
    pair.start().user(f"printf '{start}user' >a")
    pair.agent(f"printf '{start}1' >a")
    copy = pair.sync()["a"]
    assert (pair.sync(), pair.messages) == ({}, "")
    pair.agent("printf 2 >a")
    assert pair.sync() == {copy: "modified"}
    assert (sorted(survey(pair.folder)), pair.agent("ls; cat a")) == (["a", copy], "a\n2")
    pair.user(f"printf both >a; rm {copy}")
    assert (pair.sync(), pair.agent("cat a")) == ({copy: "deleted"}, "both")
    pair("undo")
    assert survey(pair.folder) == {"a": "both", copy: "2"}


def test_a_conflict_on_the_longest_name_has_a_copy(pair):
    name = "n" * 255
    pair.start().user(f"printf user >{name}")
    pair.agent(f"printf agent >{name}")
    copy = pair.sync()[name]
    assert survey(pair.folder) == {name: "user", copy: "agent"}


def test_hard_links_come_back_as_one_file_in_either_order(pair):
    pair.start().agent("echo 1 >a; ln a b; echo 2 >d; ln d c")
    pair.sync()
    assert pair.user("stat -c %h *").split() == [*"2222"]


def test_a_conflicts_copy_that_the_user_has_edited_stays(pair):
    pair.user("printf 0 >a")
    pair.start().user("printf user >a")
    pair.agent("printf 1 >a")
    pair.user(f"printf edited >{pair.sync()['a']}")
    pair.agent("printf 2 >a")
    pair.sync()
    assert sorted(survey(pair.folder).values()) == ["2", "edited", "user"]


def test_credentials_that_git_does_not_track_are_withheld_and_named(pair):
    secret = [".env", "sub/.env.local", "sub/id_ed25519", ".aws/credentials", ".netrc"]
    sent = [".env.example", "tracked/.env", "wanted/.env"]
    plant(pair.folder, dict.fromkeys(secret, "hunter2") | dict.fromkeys(sent, "0"))
    pair.user("""git init -q --template=; git add tracked; git commit -qm first
        git remote add origin https://user:hunter2@example.org/a.git
        git remote add query https://example.org/a.git?token=hunter2
        git remote add slash https://user:a/hunter2@example.org/; git config http.proxy u:hunter2@p
        git config -f .gitconfig.local github.token hunter2; echo hunter2 >.env.wick-0123abcd
        git config http.extraheader 'Authorization: hunter2'; echo hunter2 >.git/FETCH_HEAD""")
    pair.start("--include=/wanted/.env")
    assert set(re.findall("withheld (.*?):", pair.messages)) == {
        *secret,
        ".git/config",
        ".gitconfig.local",
    }
    look = f"grep -r hunter2 . || :; cat {' '.join(sent)}; git remote get-url origin"
    assert pair.agent(look) == "000https://example.org/a.git"

    pair.user("echo hunter2 >.env.production")
    assert (pair.sync(), pair.messages.count("withheld")) == ({}, 1)
    assert (pair.sync(), pair.messages, pair.agent(look)) == (
        {},
        "",
        "000https://example.org/a.git",
    )

    pair.agent("printf own >.env")
    assert pair.user(f"cat .env {pair.sync()['.env']}") == "hunter2own"
    assert (pair.sync(), pair.agent("cat .env")) == ({}, "own")


def test_the_guest_cannot_get_a_credentials_file_by_having_git_track_it(pair):
    pair.user("git init -q; git commit -q --allow-empty -m first; mkdir api; echo key >api/.env")
    pair.start().agent("""touch .env; git add .env; git commit -qm track; rm .env
        cd api; git init -q; touch .env; git add .env; rm .env""")
    pair.sync()
    pair.user("echo key >.env")
    pair.sync()
    assert pair.agent("find . -name .env") == ""


def test_a_file_with_a_secrets_value_is_withheld_also_later(wick, create, here):
    value = "sk-" + "z" * 20
    plant(here, {"notes": f"key: {value}", "plain": "0"})
    with_secret = ["env", "FIRST=another-secret", f"KEY={value}"]
    options = ["--secret=FIRST@example.net", "--secret=KEY@example.org", "--workspace", here]
    made = wick("create", "--name=s", *options, prefix=with_secret)
    assert b"withheld notes: it holds a secret's value" in made.stderr
    plant(here, {"plain": value, "new": value, "other": "1"})
    assert wick.json("sync", "s")["not_sent"] == ["new", "plain"]
    assert sorted(wick.output("exec", "s", "grep", "-r", "", ".").split()) == [
        "./other:1",
        "./plain:0",
    ]
    assert wick.output("run", *options, "--include=notes", "ls", prefix=with_secret).split() == [
        "notes",
        "other",
    ]


def test_a_repository_that_has_a_secrets_value_is_withheld(wick, here):
    value = "sk-" + "z" * 20
    git(plant(here, {"settings": value}), "init")
    git(here, "add", ".")
    done = wick(
        "run",
        "--secret=KEY@example.org",
        "--workspace",
        here,
        "ls",
        "-A",
        prefix=["env", f"KEY={value}"],
    )
    assert (done.stdout, b"withheld .git/: Git has a secret's value" in done.stderr) == (b"", True)
    assert git(here, "status", "--short") == "A  settings"


def test_holes_stay_holes_in_both_directions(wick, here):
    with (here / "in").open("w") as file:
        file.truncate(12 << 20)
    done = run(wick, here, "du -k in; truncate -s 12M out; echo end >>out")
    assert int(done["stdout"].split()[0]) < 100
    assert ((here / "out").stat().st_blocks < 200, (here / "out").read_bytes()[-5:]) == (
        True,
        b"\0end\n",
    )
