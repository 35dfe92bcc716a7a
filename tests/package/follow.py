"""Runs on the emulated host: follows a script in another root, with a stand-in for the internet.

follow.py ROOT SCRIPT
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.outside import FAR, Outside

with contextlib.closing(Outside(Path(tempfile.mkdtemp()))) as outside:
    outside.names["example.com"] = [FAR]
    enter = Path(__file__).with_name("enter")
    done = subprocess.run([*outside.host.prefix, enter, sys.argv[1], "sh", "-exc", sys.argv[2]])
    print("asked for", *(request.headers["Host"] for request in outside.requests))
sys.exit(done.returncode)
