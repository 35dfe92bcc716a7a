"""Wick installed in a folder of its own, which a test can upgrade in place."""

import shutil
import subprocess

from . import BUILD, ROOT
from .wick import Wick

LAST_RELEASE = BUILD / "tests/last-release"
PROGRAMS = [
    "wick",
    "wick-keeper",
    "wick-vmm",
    "wick-egress",
    "wick-fs",
    "wick-import",
    "wick-service",
]


def includes(new, old):
    """Whether two JSON values are equal, but for members that the new one's objects have gained."""
    if isinstance(old, dict):
        return all(name in new and includes(new[name], old[name]) for name in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == old


class Installed(Wick):
    def __init__(self, home, programs, build, prefix=()):
        super().__init__(home, prefix)
        self.programs = programs
        self.replace_files(build)

    def start(self, *arguments, **options):
        return super().start(*arguments, program=self.programs / "wick", **options)

    def replace_files(self, build):
        """Each by a rename, as dpkg does."""
        self.programs.mkdir(exist_ok=True)
        new = self.programs / "new"
        for name in PROGRAMS:
            if build != BUILD and not (build / name).exists():  # an earlier release has fewer
                continue
            shutil.copy2(build / name, new)
            new.replace(self.programs / name)
        new.symlink_to((build / "guest").resolve())
        new.replace(self.programs / "guest")

    def upgrade(self):
        """To the present build, as the package and `make install` do."""
        script = (ROOT / "packaging/debian/wick.preinst").read_text()
        script = script.replace("/usr/lib/wick", str(self.programs))
        subprocess.run(["sh", "-c", script, "preinst", "upgrade"], check=True)
        self.replace_files(BUILD)
