"""The package as users get it, installed outside the checkout. TEST_PYTHONS lists the interpreters to try."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.lab.host import ROOT
from tests.lab.lab import environment

PYTHONS = os.environ.get("TEST_PYTHONS", sys.executable).split()
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# Taken before the tests hide the home folder, where pip's settings and cache are.
PIP_ENVIRONMENT = dict(os.environ)

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Both are of the last commit, so a file that was never added is missed here as it would be by users."""
    folder, url = tmp_path_factory.mktemp("wheel"), f"git+{ROOT.as_uri()}"
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, url], check=True, env=PIP_ENVIRONMENT)
    return {"wheel": next(folder.glob("proxydeck-*.whl")), "git": url}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
@pytest.mark.parametrize("python", PYTHONS, ids=os.path.basename)
def test_an_installed_copy_runs_the_demo_and_a_live_status(lab, sources, python, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
    pip, command = [*PIP, "--python", venv / "bin" / "python"], venv / "bin" / "proxydeck"
    here = {"cwd": tmp_path, "env": environment(lab.env), "capture_output": True, "text": True}
    for source in sources.values():
        subprocess.run([*pip, "install", "--no-compile", source], check=True, env=PIP_ENVIRONMENT)
        status = subprocess.run([command, "status", "--format", "json"], **here)
        assert json.loads(status.stdout)["clusters"][0]["writers"] == [str(lab.nodes[0])], status.stderr
        watch = [sys.executable, ROOT / "bench" / "ttybench.py", "--marker", "WRITER", "--duration", "0"]
        demo = subprocess.run([*watch, "--", command, "demo"], **here)
        assert json.loads(demo.stdout)["ok"], demo.stdout
        subprocess.run([*pip, "uninstall", "--yes", "proxydeck"], check=True, env=PIP_ENVIRONMENT)
        assert not command.exists()
