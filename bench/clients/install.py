"""Install and build the clients in a cache folder. Each function returns the command that starts one."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

SOURCES = Path(__file__).parent
Command = list[str | Path]


class InstallError(Exception):
    pass


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "proxydeck-bench")


def need(*programs: str) -> None:
    if absent := [program for program in programs if not shutil.which(program)]:
        raise InstallError(f"Install {' and '.join(absent)}, which could not be found on PATH.")


def build(folder: Path, sources: list[str], *steps: Command) -> Path:
    """Copy the sources to the folder and run the steps there, unless that has been done with the same sources."""
    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / "built"
    recipe = repr([steps, [(SOURCES / name).read_bytes() for name in sources]])
    with open(folder / "lock", "w") as lock:
        # Another copy of the benchmark may be building the same client.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == recipe:
            return folder
        print(f"Building in {folder}.", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        for name in sources:
            shutil.copyfile(SOURCES / name, folder / name)
        for step in steps:
            result = subprocess.run(step, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if result.returncode:
                raise InstallError(f"`{' '.join(map(str, step))}` failed:\n{result.stdout}{result.stderr}")
        stamp.write_text(recipe)
    return folder


def _sysbench(_: Path) -> Command:
    need("sysbench")
    return [sys.executable, SOURCES / "oltp.py"]


def _java(driver: str, cache: Path) -> Command:
    need("java", "javac", "mvn")
    folder = build(
        cache / "java",
        ["pom.xml", "Hikari.java"],
        ["rm", "-rf", "lib"],
        ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=lib"],
        ["javac", "-cp", "lib/*", "Hikari.java"],
    )
    return ["java", "-cp", f"{folder}:{folder}/lib/*", "Hikari", driver]


def _python(script: str, cache: Path) -> Command:
    folder = build(
        cache / "python",
        ["requirements.txt"],
        [os.path.realpath(sys.executable), "-m", "venv", "--clear", "venv"],
        ["venv/bin/python", "-m", "pip", "install", "-r", "requirements.txt"],
    )
    return [folder / "venv/bin/python", SOURCES / script]


def _node(cache: Path) -> Command:
    need("node", "npm")
    folder = build(cache / "node", ["package.json", "pool.js"], ["npm", "install", "--no-audit", "--no-fund"])
    return ["node", folder / "pool.js"]


def _php(_: Path) -> Command:
    need("php")
    if "pdo_mysql" not in subprocess.run(["php", "-m"], capture_output=True, text=True).stdout.split():
        raise InstallError("Install PHP's pdo_mysql extension, which `php -m` does not list.")
    return ["php", SOURCES / "requests.php"]


def _go(cache: Path) -> Command:
    need("go")
    steps = ["go", "mod", "tidy"], ["go", "build", "-buildvcs=false", "-o", "pool"]
    return [build(cache / "go", ["go.mod", "pool.go"], *steps) / "pool"]


INSTALLERS: dict[str, Callable[[Path], Command]] = {
    "sysbench": _sysbench,
    "hikari-mysql": partial(_java, "mysql"),
    "hikari-mariadb": partial(_java, "mariadb"),
    "django": partial(_python, "with_django.py"),
    "sqlalchemy": partial(_python, "with_sqlalchemy.py"),
    "node": _node,
    "php": _php,
    "go": _go,
}
