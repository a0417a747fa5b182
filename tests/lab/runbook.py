"""Runs the rolling restart in docs/runbooks.md, word for word, on the lab."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.lab.host import ROOT
from tests.lab.lab import COMMAND

# Stands in for ssh: it names the host on standard output, and waits to be told that the restart is under way.
FAKE_SSH = '#!/bin/sh\necho "restart $1"\nread -r done\n'


def rolling_restart(lab):
    """Returns the names of the nodes in the order in which they were restarted."""
    (script,) = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", (ROOT / "docs" / "runbooks.md").read_text(), re.DOTALL)
    nodes, restarted = {node.host: node for node in lab.nodes}, []
    with tempfile.TemporaryDirectory() as folder:
        (ssh := Path(folder, "ssh")).write_text(FAKE_SSH)
        ssh.chmod(0o755)
        env = {**os.environ, **lab.env, "PATH": os.pathsep.join([folder, str(COMMAND.parent), os.defpath])}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["sh", "-c", script, "sh", *reversed(nodes)], env=env, text=True, **pipes) as shell:
            output = []
            for line in shell.stdout:
                output.append(line)
                if line.startswith("restart "):
                    node = nodes[line.split()[1]]
                    node.stop()
                    node.start(wait=False)
                    restarted.append(node.name)
                    print(file=shell.stdin, flush=True)
    assert shell.returncode == 0, "".join(output)
    return restarted
