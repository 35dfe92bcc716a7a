"""A user and an agent who do random things to one repository, and what must hold meanwhile."""

import random
import re

from .wick import data_runs

FILES = ["a", "b", "c", "d/e", "d/f", "g/h/i"]
BRANCHES = ["main", "main", "one", "two"]
MARK = r"edit-[0-9]*\."
FIRST_COMMIT = f"""git init -q --template=; mkdir -p d g/h
    for name in {" ".join(FILES)}; do seq 30 >$name; done; git add .; git commit -qm first"""
# The commit that holds what a sandbox has not committed is replaced at will, and so is left out.
LOOK = f"""git fsck --strict --no-dangling --no-progress 2>&1 | grep -v '^notice' || :; echo =
    grep -rho '{MARK}' . --exclude-dir=.git || :; echo =
    stashes=$(git stash list --format=%H); git rev-list --committer=User --all $stashes; echo =
    git rev-list --committer=User HEAD --branches --tags $stashes; echo =
    git rev-list --committer=User --exclude='wick-*' --branches; echo =
    git log --all $stashes -m -p --format= | grep -o '{MARK}' || :; echo =
    git diff HEAD | grep '^-' | grep -o '{MARK}' || :; echo =
    git rev-parse HEAD; echo =
    git symbolic-ref -q HEAD || :; ls .git | grep -i 'lock\\|rebase-\\|^merge_head' || :"""


class View:
    """What one side has."""

    def __init__(self, shell):
        parts = [set(part.split()) for part in re.split("(?m)^=$", shell(LOOK))]
        complaints, self.in_files, self.commits, self.own_commits, self.of_branches = parts[:5]
        self.in_commits, self.reverted, (self.head,), self.state = parts[5:]
        assert not complaints


class RandomWork:
    def __init__(self, pair, seed):
        self.pair, self.random, self.count = pair, random.Random(seed), 0
        pair.user(FIRST_COMMIT)
        pair.start()
        self.shells = {"user": pair.user, "agent": pair.agent}
        self.views = {side: View(shell) for side, shell in self.shells.items()}
        self.given_up = set()  # edits that a side has itself taken out of its files
        self.had = {side: set(view.commits) for side, view in self.views.items()}

    def edit(self):
        name, mark = self.random.choice(FILES), f"edit-{self.count}."
        how = f"{self.random.randint(1, 30)}{self.random.choice('aac')} {mark}"
        return f"""mkdir -p $(dirname {name}); [ -s {name} ] || echo {mark} >{name}
            sed -i '{how}' {name}"""

    def choose(self):
        branch, name = self.random.choice(BRANCHES), self.random.choice(FILES)
        others = "git for-each-ref --format='%(refname)' refs/heads refs/remotes"
        nth = f"$({others} | awk '{{ all[NR] = $0 }} END {{ print all[{self.count} % NR + 1] }}')"
        add = "git add -A -- . ':!*.wick-*'"
        commit = f"{add}; git commit -qm {self.count}"
        scripts = {
            self.edit(): 12,
            f"{self.edit()}; {commit}": 6,
            commit: 4,
            f"git add {name}": 1,
            f"rm {name}": 1,
            f"git mv {name} {self.random.choice(FILES)}": 1,
            f"chmod +x {name}": 0.5,
            f"git switch -q {branch} || git switch -qc {branch}": 2,
            "git switch -q --detach": 0.3,
            f"git rebase -q {nth} || git rebase --abort": 1.5,
            f"git rebase -q {nth}": 0.5,
            f"git merge -q {nth} || git merge --abort": 1.5,
            f"git merge -q {nth}": 0.5,
            f"{add}; git rebase --continue || git merge --continue": 1,
            f"git commit -q --amend -m {self.count}": 0.7,
            "git reset -q --hard HEAD~": 0.3,
            "git stash -q": 0.7,
            "git stash pop -q": 0.7,
            f"git tag t{self.count % 4}": 0.5,
            "git status": 1,
            "git gc -q": 0.4,
            "find . -name '*.wick-*' -prune -exec rm -r {} +": 1,
        }
        return self.random.choices(list(scripts), list(scripts.values()))[0]

    def work(self, side):
        """Git may refuse a step, as it would for a person."""
        script = self.choose()
        print(f"{side}: {script}")
        self.shells[side](f"({script}) >/dev/null 2>&1 || :")
        before, self.views[side] = self.views[side], View(self.shells[side])
        self.given_up |= before.in_files - self.views[side].in_files
        self.given_up |= self.views[side].reverted
        self.had[side] |= self.views[side].commits

    def in_journals(self):
        paths = self.pair.wick.home.glob("journals/*/*")
        content = b"".join(run for path in paths for run in data_runs(path))
        return set(re.findall(MARK, content.decode(errors="replace")))

    def sync(self):
        print("sync")
        self.pair.sync()
        print(self.pair.messages)
        user, agent = self.views["user"], self.views["agent"]
        self.views = {side: View(shell) for side, shell in self.shells.items()}
        users, agents = self.views["user"], self.views["agent"]

        # The checkout stays where it is, or goes forward with its files.
        assert (users.state, agents.state) == (user.state, agent.state)
        self.pair.user(f"git merge-base --is-ancestor {user.head} {users.head}")
        assert not (users.reverted | agents.reverted) - self.given_up

        # Commits cross once. A side may then drop them.
        assert not user.commits - users.commits
        assert not agent.own_commits - users.commits - self.had["user"]
        assert not agent.own_commits - agents.commits - self.had["user"]
        assert not users.of_branches - agents.commits - self.had["agent"]
        for side, view in self.views.items():
            self.had[side] |= view.commits

        # The journal alone may have only what someone has deleted.
        missing = (user.in_files | agent.in_files) - users.in_files - users.in_commits
        assert not missing - self.given_up
        assert not (missing & user.in_files) - self.in_journals()
        assert not agent.in_files - agents.in_files - self.given_up

    def run(self, steps):
        for self.count in range(steps):
            side = self.random.choices(["user", "agent", None], [4, 5, 3])[0]
            if side:
                self.work(side)
                continue
            self.sync()
            if self.random.random() < 0.3:
                assert (self.pair.sync(), self.pair.sent) == ({}, []), self.pair.messages
