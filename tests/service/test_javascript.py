import os
import subprocess

import pytest
from harness import BUILD
from rig import HERE, PATIENCE


@pytest.mark.parametrize("part", ["sandbox", "network", "template", "interpreter"])
def test_the_javascript_sdks(request, service, upstream, part):
    if part == "network":
        service.start("--allow", "host.wick.internal")
    if part == "interpreter":
        request.getfixturevalue("interpreter_template")
    variables = os.environ | {"NODE_PATH": str(BUILD / "venv/sdk/node_modules")}
    command = ["node", HERE / "client.cjs", part, str(upstream[0])]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout == "done\n", done.stderr
