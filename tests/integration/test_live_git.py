"""A guest's real Git in a live folder, and what the keeper's guard makes of it."""

import pytest
from harness.pair import NAME, WITH_GIT, GuestPair
from harness.trees import plant

pytestmark = pytest.mark.x86_64
TOKEN_URL = "https://me:hunter2@example.org/a.git"


class LivePair(GuestPair):
    def start(self, *options):
        self("create", "--name", NAME, "--image", WITH_GIT, "-v.:/src", "-w/src", *options)
        return self

    def refusal(self, script):
        """What Wick says after a script that must fail."""
        done = self.wick("exec", NAME, "sh", "-ec", script)
        assert done.returncode != 0, done
        return "\n".join(line for line in done.stderr.decode().split("\n") if line[:6] == "wick: ")


@pytest.fixture
def live(wick, create, tmp_path):
    return LivePair(wick, tmp_path)


def test_a_repository_is_made_pushed_cloned_and_removed(live):
    live.start().agent("""git init -q --bare /tmp/a.git
        git daemon --detach --listen=127.0.0.1 --export-all --enable=receive-pack --base-path=/tmp
        git init -q -b main; git config user.name Guest; git config user.email guest@example.org
        echo 1 >file; git add file; git commit -qm First
        git remote add origin git://127.0.0.1/a.git; git push -qu origin main
        git clone -q -b main git://127.0.0.1/a.git clone""")
    assert live.user("git log --format='%an %s' @{upstream}; git fsck") == "Guest First"
    assert live.user("git -C clone status -sb") == "## main...origin/main"
    told = "the sandbox has set remote.origin.url to git://127.0.0.1/a.git in {}/.git/config"
    messages = [line["message"] for line in live.wick.audit("--event=mount", NAME)]
    assert {told.format(live.folder), told.format(live.folder / "clone")} <= {*messages}
    live.agent("rm -r clone")
    assert live.user("git status --porcelain") == ""


def test_a_remote_is_not_repointed_and_no_flood_hides_a_new_one(live):
    live.user("git init -q; git remote add origin https://example.org/a.git")
    assert "remote.origin.url from before" in live.start().refusal("rm .git/config")
    flood = "ln -s /a $(mktemp -u link.XXXXXX)"
    told = live.refusal(f"""flood() {{ for n in $(seq $1); do ! {flood}; done; }}
        flood 210; git remote add other https://example.org/b.git; flood 40; false""")
    assert "has set remote.other.url" in told
    assert "'wick audit' has more" in told
    assert "has set remote.other.url" in str(live.wick.audit("--event=mount", NAME))


def test_credentials_stay_out_and_programs_are_refused(live):
    plant(live.folder, {".env": "untracked", "test.key": "tracked", "tools/hooks/": ""})
    live.user(f"""git init -q; git remote add origin {TOKEN_URL}; git add test.key
        git config --global core.hooksPath tools/hooks""")
    seen = live.start().agent("git config user.name Guest; git remote get-url origin; cat *.key")
    assert seen.split() == ["https://example.org/a.git", "tracked"]
    assert live.agent("ls -A").split() == [".git", "test.key", "tools"]
    assert live.user("git config user.name; git remote get-url origin") == f"Guest\n{TOKEN_URL}"

    config = (live.folder / ".git/config").read_text()
    assert "core.fsmonitor is not among" in live.refusal("git config core.fsmonitor ./a")
    assert "Git would run it" in live.refusal("echo >tools/hooks/pre-commit")
    assert "Git would run it" in live.refusal("mv tools other")
    assert "run files" in live.refusal("mkdir -p a/tools/hooks; git init -q a")
    assert (live.folder / ".git/config").read_text() == config
    first = live.wick.audit("--event=mount", NAME)[-4]
    assert first["path"] == "/src"
    assert "core.fsmonitor" in first["message"]


def test_hooks_cannot_be_planted_before_the_guard_knows_of_them(live):
    live.user("git config --global core.hooksPath hooks; git init -q")
    live.start()
    plant_hook = "mkdir -p a/hooks; echo >a/hooks/pre-commit"
    assert "Git would run it" in live.refusal(f"mkdir -p a/.git; {plant_hook}")

    live.user("git config --global --unset core.hooksPath; git config core.hooksPath own")
    assert "Git would run it" in live.refusal("mkdir -p b/own; echo >b/own/pre-commit; mv .git b")


def test_a_single_file_that_git_would_run_cannot_be_written(live):
    plant(live.folder, {"hooks/pre-commit": "mine", "notes": ""})
    live.user("git init -q; git config core.hooksPath hooks")
    mounts = ["-v./hooks/pre-commit:/hook", "-v./notes:/notes"]
    live("run", *mounts, "sh", "-c", "echo planted | tee /hook >/notes; true")
    assert "mount it with ':ro'" in live.messages
    assert live.user("cat hooks/pre-commit notes") == "mineplanted"


def test_a_flood_of_refusals_is_bounded_and_made_printable(wick, create, here):
    flooder = create(f"-v{here}:/src")
    script = "for n in $(seq 300); do true >/src/$(printf '\\033')$n.code-workspace; done"
    errors = wick("exec", flooder.id, "sh", "-c", f"({script}) 2>/dev/null").stderr.decode()
    assert f"create {here}/?300.code-workspace" in errors
    assert errors.count("\n") <= 33
    assert 200 <= len(wick.audit("--event=mount", flooder.id)) < 220


def test_a_file_with_a_secrets_value_cannot_be_read(wick, create, here):
    plant(here, {"plain": "text"})
    with (here / "sparse").open("wb") as file:
        file.seek(2**38)
        file.write(b"the secret's value")
    environment = wick.environment | {"TOKEN": "the secret's value"}
    options = [f"-v{here}:/src", "--allow=api.test", "--secret=TOKEN@api.test"]
    script = "cat /src/plain; tail -c 18 /src/sparse"
    assert wick("run", *options, "sh", "-c", script, env=environment).stdout == b"text"
