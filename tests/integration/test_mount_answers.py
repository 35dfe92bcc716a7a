"""What a keeper answers a file server, which it does not trust. No guest is needed."""

import os
import subprocess

import pytest
from harness import BUILD, TIMEOUT
from harness.pair import Pair
from harness.trees import plant
from harness.wick import Wick

pytestmark = pytest.mark.local
TOKEN_URL = "https://me:hunter2@example.org/a.git"


class Keeper(Pair):
    prefix = ()

    def ask(self, question, text="", file=None, mount=".:/src", exclude="", include=""):
        """Returns the answer's line, and the file that came with it."""
        command = [
            *self.prefix,
            BUILD / "tests/ask-about-mount",
            mount,
            exclude,
            include,
            question,
            text,
        ]
        output = subprocess.check_output(
            command + ([file] if file else []),
            cwd=self.folder,
            env=self.environment,
            timeout=TIMEOUT,
        )
        return tuple(output.decode().split("\n", 1))

    def guarded(self, **options):
        answer, listed = self.ask("guarded", **options)
        assert answer == "yes"
        return {entry[1:]: entry[0] for entry in listed.split("\0")[:-1]}

    def shown(self, **options):
        answer, copy = self.ask("copy", ".git/config", self.folder / ".git/config", **options)
        return copy if answer == "yes" else self.config

    def change(self, *changes, **options):
        """Each change is what follows `git config`."""
        (self.top / "lock").write_text(self.shown(**options))
        self.user("; ".join(f"git config -f ../lock {change}" for change in changes))
        return self.ask("change", ".git/config", self.top / "lock", **options)[0]

    @property
    def config(self):
        return (self.folder / ".git/config").read_text()


@pytest.fixture
def keeper(tmp_path):
    keeper = Keeper(Wick(tmp_path / "store"), tmp_path)
    keeper.user("git init -q --template=; git remote add origin https://example.org/a.git")
    return keeper


def test_only_the_content_that_git_has_is_tracked(keeper):
    keeper.user("""git init -q inner; for f in .env a.key b.key inner/.env; do echo $f >$f; done
        ln -s .env link.key; git add .env a.key link.key; git -C inner add .env; echo x >>a.key""")
    paths = [".env", "inner/.env", "a.key", "b.key", "link.key", "missing"]
    assert [path for path in paths if keeper.ask("tracked", path)[0] == "yes"] == paths[:2]
    keeper.user("mkdir sub; echo a >sub/.env; git add sub")
    assert keeper.ask("tracked", ".env", mount="./sub:/src:ro")[0] == "yes"


@pytest.mark.parametrize("question", ["tracked", "repository", "change"])
def test_no_path_leads_out_of_the_folder(keeper, question):
    keeper.user("git init -q ../outside; ln -s ../outside link; git init -q hidden")
    outside = keeper.top / "outside/.git/config"
    before = outside.read_text()
    for path in ("../outside/.git/config", str(outside), "a//config", "", "hidden/.git/config"):
        answer = keeper.ask(question, path, exclude="hidden")[0]
        assert answer.endswith(": it is not in the live folder")
    assert keeper.ask("change", "link/.git/config")[0].startswith("no: ")
    assert outside.read_text() == before


def test_a_plain_repository_needs_no_guarded_path(keeper):
    keeper.user("git init -q a/clone; git init -q --bare bare.git")
    assert keeper.guarded() == {}


def test_the_guarded_paths_are_those_that_names_do_not_give_away(keeper):
    keeper.user("""git config core.hooksPath Tools/Hooks; git init -q a/b
        git -C a/b config include.path ../shared; ln -s ../../check a/b/.git/hooks/pre-commit
        mkdir -p deep/.vscode; ln -s ../env deep/.envrc; ln -s ../../tasks deep/.vscode/tasks.json
        git config --global core.fsmonitor ./watch; git init -q left; ln -s x left/.envrc""")
    guarded = keeper.guarded(exclude="left")
    paths = ["tools/hooks", "a/b/shared", "a/b/check", "env", "tasks", "watch", "a/b/watch"]
    assert {guarded.get(path) for path in paths} == {"p"}
    assert {guarded.get(path) for path in ("tools", "a", "a/b")} == {"d"}
    assert not [path for path in guarded if ".git" in path or path.startswith("left")]


def test_a_folder_too_deep_to_search_is_guarded_whole(keeper):
    keeper.user(f"mkdir -p {'d/' * 520}")
    assert [path.count("d") for path, kind in keeper.guarded().items() if kind == "p"] == [512]
    keeper.user("rm -r d")


def test_modes_hide_nothing_from_a_keeper_without_privileges(keeper):
    keeper.user("""git config core.hooksPath hooks; mkdir .git/hooks a; ln -s ../env a/.envrc
        ln -s ../../check .git/hooks/pre-commit""")
    before = keeper.guarded()
    closed = ".git/config .git/hooks .git a"
    keeper.user(f"chmod 0 {closed}")
    if os.geteuid() == 0:
        keeper.prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    assert keeper.guarded() == before
    assert {"hooks", "check", "env"} <= before.keys()
    keeper.user("chmod 700 a .git .git/hooks")


def test_a_source_that_git_runs_cannot_be_written(keeper):
    plant(keeper.folder, {"hooks/pre-commit": "", "notes": ""})
    keeper.user("git config core.hooksPath hooks")
    for source in ("./hooks", "./hooks/pre-commit"):
        answer = keeper.ask("guarded", mount=f"{source}:/src")[0]
        assert answer.startswith(f"no: write {keeper.folder / source}: Git ")
        assert "':ro'" in answer
    assert keeper.guarded(mount="./notes:/notes") == {}


def test_a_new_repository_may_not_make_hooks_of_existing_files(keeper):
    plant(keeper.folder, {"armed/hooks/pre-commit": "", "plain/": ""})
    assert keeper.ask("repository", "armed/.git")[0] == "yes"
    keeper.user("git config --global core.hooksPath hooks")
    assert "would have it run files" in keeper.ask("repository", "armed/.git")[0]
    assert keeper.ask("repository", "plain/.git")[0] == "yes"


@pytest.mark.parametrize(
    "setting",
    [
        f"remote.origin.url {TOKEN_URL}",
        "remote.origin.url https://example.org/a?key=hunter2",
        f"url.{TOKEN_URL}.insteadOf a",
        "http.https://example.org.extraHeader 'Authorization: hunter2'",
        "http.proxy me:hunter2@proxy",
        "sendemail.smtpPass hunter2",
        "GitHub.Token hunter2",
    ],
)
def test_a_copy_lacks_the_credentials_and_a_change_keeps_them(keeper, setting):
    assert keeper.ask("copy", ".git/config", keeper.folder / ".git/config") == ("no", "")
    keeper.user(f"git config {setting}; echo '# mine' >>.git/config; chmod 600 .git/config")
    before = keeper.config
    assert "hunter2" not in keeper.shown()
    assert 'bare = "false"' in keeper.shown()
    assert keeper.shown(include=".git/config") == before
    assert keeper.change("user.name Guest") == "yes"
    assert keeper.config == before + "[user]\n\tname = Guest\n"
    assert (keeper.folder / ".git/config").stat().st_mode & 0o777 == 0o600
    assert "credentials" in keeper.ask("change", ".git/config")[0]


def test_a_config_that_cannot_be_checked_is_shown_empty_and_is_not_taken(keeper):
    plant(keeper.top, {"broken": "token [", "huge": "#" * (2**20 + 1)})
    os.mkfifo(keeper.top / "fifo")
    before = keeper.config
    for file in (keeper.top / name for name in ("broken", "huge", "fifo")):
        assert keeper.ask("copy", ".git/config", file) == ("yes", "")
        assert keeper.ask("change", ".git/config", file)[0].startswith("no: ")
    assert keeper.config == before


def test_harmless_changes_are_made(keeper):
    changes = [
        "user.name '-Zoë \"Z\" # ;'",
        "remote.a.url git@example.org:a/b.git",
        "remote.b.url ssh://git@example.org:22/~a/b",
        "remote.c.url git://127.0.0.1/c",
        "--add remote.origin.fetch +refs/pull/*/head:refs/remotes/origin/pr/*",
        "branch.fix/é.remote a",
        "branch.fix/é.merge refs/heads/fix/é",
        "--unset core.filemode",
    ]
    assert keeper.change(*changes) == "yes"
    listed = "git config -lf {} | sort".format
    assert keeper.user(listed(".git/config")) == keeper.user(listed("../lock"))


URLS = ["ext::sh", "a::b", "/tmp/a", "../a", "a", "./a:b", "file:///a", "fd://1", "-oX:a", "a:-b"]
URLS += ["ssh://-oProxyCommand=a/b", "ssh://a@-b/c", "ssh://%2doa/b", "'https://a/$(b)'", TOKEN_URL]
HARMFUL = [f"-- remote.new.url {url}" for url in URLS] + [
    "core.fsmonitor ./a",
    "core.hooksPath a",
    "core.worktree ..",
    "core.bare true",
    "--unset core.bare",
    "include.path a",
    "alias.a b",
    "credential.helper a",
    "extensions.worktreeConfig true",
    "remote.origin.url https://example.org/b.git",
    "--add remote.origin.url https://example.org/b.git",
    "--remove-section remote.origin",
    "remote.origin.pushurl https://example.org/b.git",
    "remote.origin.uploadpack a",
    "remote.origin.promisor true",
    "remote.origin.fetch +refs/*:refs/*",
    "remote.origin.fetch +refs/heads/a:refs/remotes/../heads/a",
    "remote.https://example.org/a.url https://example.org/b",
    "branch.main.remote not-a-remote",
    "user.name \"$(printf 'a\\033[2J')\"",
    "--unset commit.gpgSign",
]


def test_other_changes_are_refused_whole(keeper):
    keeper.user("git config commit.gpgSign true")
    before = keeper.config
    for change in HARMFUL:
        assert keeper.change("user.email a@b", change).endswith("on the host"), change
    assert "over 64" in keeper.change(*(f"advice.a{n} false" for n in range(65)))
    assert keeper.config == before
    assert "read-only" in keeper.change("user.name A", mount=".:/src:ro")


def test_only_a_harmless_config_can_be_deleted(keeper):
    keeper.user("git config core.hooksPath hooks")
    assert "core.hookspath" in keeper.ask("change", ".git/config")[0]
    keeper.user("git config --unset core.hooksPath")
    assert "remote.origin.url" in keeper.ask("change", ".git/config")[0]
    keeper.user("git remote remove origin")
    assert keeper.ask("change", ".git/config")[0] == "yes"
    assert not (keeper.folder / ".git/config").exists()
