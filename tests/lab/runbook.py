"""Runs the rolling restart in docs/runbooks.md, word for word, on the lab."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.lab.host import ROOT
from tests.lab.lab import COMMAND

# Stands in for ssh: it names the host and port in its output, and waits to be told that the restart is under way.
FAKE_SSH = '#!/bin/sh\necho "ssh to $1 $PROXYDECK_NODE_PORT"\nread -r done < "$0.fifo"\n'


def rolling_restart(lab, *options, show=lambda line: None):
    """Returns the names of the nodes in the order in which they were restarted. `show` gets each line of output."""
    (script,) = re.findall(r"```sh\n(proxydeck restart .*?)\n```", (ROOT / "docs" / "runbooks.md").read_text())
    nodes, restarted = {f"ssh to {node.host} {node.port}": node for node in lab.nodes}, []
    with tempfile.TemporaryDirectory() as folder:
        (ssh := Path(folder, "ssh")).write_text(FAKE_SSH)
        ssh.chmod(0o755)
        os.mkfifo(fifo := Path(folder, "ssh.fifo"))
        env = {**os.environ, **lab.env, "PATH": os.pathsep.join([folder, str(COMMAND.parent), os.defpath])}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(
            ["sh", "-c", f'exec {script} "$@"', "sh", *options], env=env, text=True, **pipes
        ) as shell:
            output = []
            try:
                for line in shell.stdout:
                    output.append(line)
                    show(line)
                    if line.startswith("ssh to "):
                        node = nodes[line.strip()]
                        node.stop()
                        node.start(wait=False)
                        restarted.append(node.name)
                        fifo.write_text("\n")
            except BaseException:
                shell.terminate()
                raise
    assert shell.returncode == 0, "".join(output)
    return restarted
