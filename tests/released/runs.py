"""Runs of the command, reduced to what a script relies on: the exit code, JSON keys with their types, TSV columns."""

import json
import shlex
import subprocess
from pathlib import Path

from tests.lab.lab import environment

SAMPLES = Path(__file__).parents[1] / "samples"
FOLDER = SAMPLES / "released"
SURFACE, STORED = FOLDER / "31da5e7.json", FOLDER / "stored"
# These connect to nothing.
OFFLINE = (
    "status --check --format json --from crash.rec.gz --at 25s",
    "status --format tsv --from crash.rec.gz",
    "hostgroups --format json --from crash.rec.gz",
    "hostgroups --format tsv --from crash.rec.gz",
    "log --format json --from crash.rec.gz --at 25s",
    "log --format tsv --from crash.rec.gz --at 25s",
    "log --changes --format json --from crash.rec.gz",
    "log --changes --format tsv --from crash.rec.gz",
    "sessions --format json --from misconfigured.rec.gz",
    "sessions --format tsv --from misconfigured.rec.gz",
    "rules --format json --from misconfigured.rec.gz",
    "rules --format tsv --from misconfigured.rec.gz",
    "rules --explain 'SELECT 1' --client-user app --format json --from locks.rec.gz",
    "locks --format json --from locks.rec.gz --at 25s",
    "locks --format tsv --from locks.rec.gz --at 25s",
    "queries --format json --from locks.rec.gz",
    "queries --format tsv --from locks.rec.gz",
    "status --format nagios --from locks.rec.gz --at 25s",
    "diff --exit-code --format json --from misconfigured.rec.gz",
    "diff --format tsv --from misconfigured.rec.gz",
    "doctor --format json --from misconfigured.rec.gz",
    "doctor --format tsv --from misconfigured.rec.gz",
    "promote db1 --dry-run --format json --from crash.rec.gz --at 25s",
    "keep-writer --dry-run --format tsv --from crash.rec.gz --at 25s",
    "promote nobody --dry-run --from crash.rec.gz",
    "history --format json",
    "history --format tsv",
    "config --no-defaults --format json",
    "demo --list --format json",
    "status --no-such-option",
)
# These run in this order, on a healthy lab.
LIVE = (
    "status --check --format json",
    "rules --digests --errors --format json",
    "promote db2 --format json",
    "promote db2 --yes --format json",
    "wait db2 --until writer --format json",
    "wait db1 --until drained --timeout 0 --format tsv",
    "status --password=wrong",
)


def prepare(lab):
    """The sandbox has no traffic, so it is given one digest and one error to list."""
    lab.sql(
        "INSERT INTO stats_mysql_query_digest (hostgroup, digest, digest_text, count_star, sum_time) "
        "VALUES (101, '0x1', 'SELECT 1', 4, 2000000)",
        "INSERT INTO stats_mysql_errors (hostgroup, hostname, port, errno, last_error) "
        "VALUES (100, 'db1', 3306, 1213, 'Deadlock found')",
    )


def keys(value, path=""):
    """Each key's path and type, such as `clusters[].nodes[].weight: number`. A key that holds null has no type."""
    if isinstance(value, dict):
        # A key with a colon in it is a server's address, which differs from run to run.
        return {key for name, item in value.items() for key in keys(item, f"{path}.{'*' if ':' in name else name}")}
    if isinstance(value, list):
        return {f"{path}: list", *(key for item in value for key in keys(item, f"{path}[]"))}
    kind = {bool: "boolean", int: "number", float: "number", str: "text"}.get(type(value))
    return {path, f"{path}: {kind}"} if kind else {path}


def observe(command, line, state, env=None):
    """`state` is a folder for the journal. It starts with the sample entry."""
    journal = state / "proxydeck" / "journal"
    journal.mkdir(parents=True, exist_ok=True)
    for sample in (SAMPLES / "journal-v1").iterdir():
        (journal / sample.name).write_bytes(sample.read_bytes())
    result = subprocess.run(
        [command, *shlex.split(line)],
        cwd=FOLDER,
        env=environment({"XDG_STATE_HOME": str(state), **(env or {})}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return {
        "exit": result.returncode,
        "keys": sorted(keys(json.loads(result.stdout))) if "--format json" in line else [],
        "columns": result.stdout.partition("\n")[0].split("\t") if "--format tsv" in line else [],
    }
